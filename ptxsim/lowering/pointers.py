"""Which parameters each access's address comes from, so that a launch can tell that two never meet."""

from ptxsim.functional.decoding.program import Program
from ptxsim.ir.blocks import distinct_blocks
from ptxsim.ir.memory_ops import Load, MemoryOp, Store
from ptxsim.ir.operands import Constant
from ptxsim.ir.ops import Op, readers_of

Pointers = dict[Op, frozenset[int]]  # the offsets of the parameters

_UNKNOWN = -1
_MAKES_AN_INDEX = ("mul.", "shl.", "cvt.")


def pointers_of(program: Program) -> Pointers:
    """Of the stores and the non-coherent loads, where that is known. Empty unless there are both."""
    ops = [op for block in distinct_blocks(program.blocks) for op in block.ops]
    loads: list[MemoryOp] = [op for op in ops if type(op) is Load and op.is_non_coherent]
    stores: list[MemoryOp] = [op for op in ops if type(op) is Store and op.space in ("global", "generic")]
    if not loads or not stores or program.calls:
        return {}
    roots = _roots(ops, {index for index, held in enumerate(program.registers) if held.size == 8})
    found = {op: frozenset(_union(roots, op.address.registers)) for op in loads + stores}
    return {op: offsets for op, offsets in found.items() if offsets and _UNKNOWN not in offsets}


def pairs_taken_apart(program: Program) -> set[tuple[int, int]]:
    """The parameters that must point into different buffers, for loads to be hoisted above stores."""
    pointers = program.analysis(pointers_of)
    read = {offsets for op, offsets in pointers.items() if isinstance(op, Load)}
    written = {offsets for op, offsets in pointers.items() if isinstance(op, Store)}
    return {
        (a, b) for each in read for other in written if each.isdisjoint(other) for a in each for b in other
    }


def _union(roots: dict[int, set[int]], registers: tuple[int, ...]) -> set[int]:
    return {root for register in registers for root in roots.get(register, ())}


def _roots(ops: list[Op], wide: set[int]) -> dict[int, set[int]]:
    roots: dict[int, set[int]] = {}
    pending = [op for op in ops[::-1] if not wide.isdisjoint(op.writes)]
    readers = readers_of(pending)
    while pending:
        op = pending.pop()
        own = _of_result(op, roots)
        for register in op.writes & wide:
            if not own <= roots.setdefault(register, set()):
                roots[register] |= own
                pending += readers.get(register, [])
    return roots


def _of_result(op: Op, roots: dict[int, set[int]]) -> set[int]:
    if type(op) is Load and op.space == "param" and isinstance(op.address, Constant) and op.size == 8:
        return {op.address.bits}
    name = op.instruction.name
    if not op.is_pure or (name.startswith("mov.") and len(op.reads) > 1):
        return {_UNKNOWN}
    sources = [] if name.startswith(_MAKES_AN_INDEX) else op.sources[2 * name.startswith("mad.") :]
    return _union(roots, tuple([register for source in sources for register in source.registers]))
