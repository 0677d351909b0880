"""Copies of ops and blocks, so that the program that checks and tools see stays as it was written."""

from collections.abc import Mapping, Sequence
from typing import Any

from ptxsim.ir.blocks import distinct_blocks
from ptxsim.ir.control import Block, Terminator
from ptxsim.ir.memory_ops import MemoryOp
from ptxsim.ir.operands import Derived, Displaced, Quadword, Register, Sources, Targets
from ptxsim.ir.ops import Op, Origin, only_counted


def _shallow(original: Any) -> Any:
    """Several times quicker than `copy`."""
    twin = object.__new__(type(original))
    vars(twin).update(vars(original))
    return twin


def cloned(op: Op) -> Any:
    clone = _shallow(op)
    clone.written = op.written or op
    return clone


def cloned_blocks(blocks: list[Block]) -> dict[Block, Block]:
    """By the block that each stands for. A loop's head and its twin become one."""
    by_end: dict[Op, Block] = {block.terminator: Block() for block in distinct_blocks(blocks)}
    clones = {block: by_end[block.terminator] for block in blocks}
    for block in distinct_blocks(blocks):
        clone, end = clones[block], cloned(block.terminator)
        clone.ops, clone.live_before = [cloned(op) for op in block.ops[:-1]], block.live_before
        end.jumps = [clones[target] for target in end.jumps]
        clone.end_with(end, clones.get(end.next, end.next))
    return clones


def origin_like(op: Op, cost: str, guard: Any = None) -> Origin:
    return Origin(op.instruction, guard, cost)


def standing_for(written: Op, op: Any) -> Any:
    op.written, op.is_scaffolding = written.written or written, not op.is_counted
    return op


def skipped(branch: Terminator) -> Op:
    """What is left of a branch that is no longer made."""
    nothing: Op = standing_for(branch, only_counted(branch))
    return nothing


def with_registers(op: Op, reading: Mapping[int, int], writing: Mapping[int, int]) -> Any:
    """A clone of a computation, a load or a store that names other registers."""
    clone = cloned(op)
    clone.guard = op.guard and renamed(op.guard, reading)
    clone.sources, clone.target = _all_renamed(op.sources, reading), renamed(op.target, writing)
    clone.reads = {reading.get(register, register) for register in op.reads}
    clone.writes = {writing.get(register, register) for register in op.writes}
    if isinstance(op, MemoryOp):
        clone.address, clone.data = clone.sources[0], clone.sources[1:]
    return clone


def _all_renamed(operands: Sequence[Any], names: Mapping[int, int]) -> list[Any]:
    return [renamed(operand, names) for operand in operands]


def renamed(operand: Any, names: Mapping[int, int]) -> Any:
    if not any(register in names for register in operand.registers):
        return operand
    if isinstance(operand, Register):
        return Register(names[operand.index], operand.held, operand.type)
    if isinstance(operand, Displaced):
        return Displaced(renamed(operand.base, names), operand.displacement)
    if isinstance(operand, Derived):
        return Derived(operand.function, *_all_renamed(operand.inputs, names))
    if isinstance(operand, Quadword):
        return Quadword(*[names.get(register, register) for register in operand.registers])
    assert isinstance(operand, Sources | Targets)
    return type(operand)(_all_renamed(operand.items, names))
