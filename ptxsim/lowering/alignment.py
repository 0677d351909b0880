"""Finds a power of two that divides every value of a register, even one that a loop carries."""

from collections.abc import Mapping

from ptxsim.ir.operands import Constant, Register, Source
from ptxsim.ir.ops import Op, readers_of

WIDEST = 16  # no more is of any use


def alignments(ops: list[Op], given: Mapping[int, int]) -> dict[int, int]:
    """It hopes for the best of each register that is written, and lowers that until every write agrees."""
    found = {register: WIDEST for op in ops for register in op.writes}
    found.update(given)
    readers, pending = readers_of(ops), ops[::-1]
    while pending:
        op = pending.pop()
        own = _of_result(op, found)
        for register in op.writes:
            if own < found[register]:
                found[register] = own
                pending += readers.get(register, [])
    return found


def _of_source(source: Source, found: Mapping[int, int]) -> int:
    if isinstance(source, Constant):
        return min(source.bits & -source.bits or WIDEST, WIDEST)
    return found.get(source.index, 1) if isinstance(source, Register) else 1


def _of_result(op: Op, found: Mapping[int, int]) -> int:
    name = op.instruction.name
    if not op.is_pure or not op.sources or ".f" in name or ".hi" in name:
        return 1
    opcode, of = name.partition(".")[0], [_of_source(source, found) for source in op.sources]
    if opcode in ("mov", "cvt", "add", "sub", "or", "xor"):
        return min(of)
    if opcode == "and":
        return max(of)
    if opcode in ("mul", "mad") and len(of) > 1:
        return min([of[0] * of[1], *of[2:], WIDEST])
    if opcode == "shl" and isinstance(shift := op.sources[-1], Constant):
        return min(of[0] << min(shift.bits, 4), WIDEST)
    return 1
