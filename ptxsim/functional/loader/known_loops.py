"""Loops of one block whose turns are known, and which ptxas always writes out whole."""

import operator
from collections.abc import Callable, Iterator
from copy import copy
from typing import NamedTuple

from ptxsim.functional.isa.comparison import INTEGER_TESTS
from ptxsim.functional.loader.selection import form_of
from ptxsim.functional.state.simt import fall_through
from ptxsim.ir.blocks import predecessors, steering_ops
from ptxsim.ir.control import Block, FallThrough, Jump
from ptxsim.ir.memory_ops import Load, Store
from ptxsim.ir.operands import Constant, Register, Source, meaning
from ptxsim.ir.ops import Compute, Op, Origin, only_counted

# In ops, over all turns. ptxas 13.0 goes further for some loops, but was never seen to stop short of these.
_ROOM, _ROOM_FOR_A_SHORT_BODY = 200, 1000
_SHORT_BODY = 13
_WEIGHTS = {"sfu": 4}
_CHEAP = ("none", "move", "int", "int_multiply", "fp16", "fp32", "fp64", "convert", "sfu", "memory")
_ARITHMETIC: dict[str, Callable[..., int]] = {"mov": operator.pos, "add": operator.add, "sub": operator.sub}

Known = dict[int, int]  # the bits in some registers


class KnownLoop(NamedTuple):
    before: Block
    body: Block
    turns: int

    def write_out(self) -> None:
        *ops, branch = self.body.ops
        end = FallThrough(Origin(branch.instruction, None, "none"), meaning(fall_through))
        end.is_counted = branch.is_counted
        self.body.ops = [copy(op) for _ in range(self.turns) for op in (*ops, only_counted(branch))][:-1]
        self.body.end_with(end, self.body.terminator.next)


def known_loops(entry: Block, blocks: list[Block]) -> Iterator[KnownLoop]:
    heads = [block for block in blocks if block is not entry and _is_plain_loop(block)]
    ways_in = predecessors(blocks) if heads else {}
    for head in heads:
        before, *others = (block for block in ways_in[head] if block is not head)
        if not others and (turns := _turns(before, head)):
            yield KnownLoop(before, head, turns)


def _is_plain_loop(block: Block) -> bool:
    branch = block.terminator
    if type(branch) is not Jump or branch.jumps != [block] or not branch.guard:
        return False
    return all(
        type(op) in (Compute, Load, Store) and op.cost in _CHEAP and not op.instruction.forbids_unrolling
        for op in block.ops[:-1]
    )


def _turns(before: Block, head: Block) -> int:
    """0 if they are unknown, or too many."""
    *body, branch = head.ops
    size = sum(_WEIGHTS.get(op.cost, 1) for op in head.ops)
    deciding = steering_ops(body, [branch])
    counting, known = [op for op in body if op in deciding], Known()
    _evaluate(before.ops, known)
    for turn in range(1, (_ROOM_FOR_A_SHORT_BODY if size <= _SHORT_BODY else _ROOM) // size + 1):
        _evaluate(counting, known)
        assert branch.guard
        if (flag := known.get(branch.guard.registers[0])) is None:
            break
        if flag != isinstance(branch.guard, Register):  # or else it is negated
            return turn
    return 0


def _evaluate(ops: list[Op], known: Known) -> None:
    for op in ops:
        result = _result(op, known) if op.is_pure and op.is_counted and not op.guard else None
        for register in op.writes:
            if result is None:
                known.pop(register, None)
            else:
                known[register] = result


def _result(op: Op, known: Known) -> int | None:
    values = [_value(source, known) for source in op.sources]
    if None in values or not isinstance(op.target, Register):
        return None
    form = form_of(op.instruction.name)
    if form.opcode == "setp" and not form.logic:
        return int(INTEGER_TESTS[form.test](*values))
    if form.opcode in _ARITHMETIC and not form.sat:
        return _ARITHMETIC[form.opcode](*values) % (1 << op.target.type.bits)
    return None


def _value(source: Source, known: Known) -> int | None:
    if not isinstance(source, Register | Constant) or source.type.is_float or source.type.count > 1:
        return None
    bits = source.bits if isinstance(source, Constant) else known.get(source.index)
    if bits is None:
        return None
    width = source.type.bits
    bits %= 1 << width
    return bits - (bits >> width - 1 << width) * source.type.is_signed
