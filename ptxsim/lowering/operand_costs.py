"""The instructions that get an op's operands ready, and those of them that ops share."""

from ptxsim.ir.ops import Op, readers_of
from ptxsim.lowering.graph import LoweredOp, Value

NO_CONSTANT_OPERANDS_SINCE = 90  # ptxas then loads a pointer before it adds an index to it
_FOR_A_RECIPROCAL = 9  # instructions, of those of an integer division
_LOWER_WORD = 0xFFFFFFFF


class OperandCosts:
    def __init__(self, architecture: int) -> None:
        self._has_constant_operands = architecture < NO_CONSTANT_OPERANDS_SINCE
        self._written_in_loop: set[int] | None = None
        self._divisors: set[Value] = set()
        self._doubles: set[Value] = set()  # constants that the loop has put in registers
        self._zeroed = 0  # registers, for guarded ops to merge with

    def begin_run(self, written_in_loop: set[int] | None) -> None:
        if written_in_loop is not self._written_in_loop:
            self._doubles = set()
        self._written_in_loop, self._divisors = written_in_loop, set()

    def charge(self, item: LoweredOp) -> None:
        """For arithmetic, once it has been folded."""
        if item.cost == "int_divide" and item.count > _FOR_A_RECIPROCAL and not item.branches:
            self._share_reciprocal(item)
        elif item.cost in ("fp32", "fp64"):
            self._load_constants(item)
        elif item.cost == "int_multiply" and not self._has_constant_operands:
            item.constants = [value for value in item.inputs if value.parts == () and value.words == 2]

    def charge_for_merging(self, item: LoweredOp, kept: list[Value]) -> None:
        """A constant has to be moved to where a guarded op may leave it. CS2R clears two registers."""
        for value in [value for value in kept if value.parts == ()]:
            self._zeroed += value.bits == 0
            item.count += value.bits != 0 or self._zeroed % 2

    def _share_reciprocal(self, item: LoweredOp) -> None:
        """Divisions by one number share the first part of their sequence, which may also leave a loop."""
        divisor, changing = set(item.inputs[1:2]), self._written_in_loop
        if divisor & self._divisors or (changing and changing.isdisjoint(item.op.sources[1].registers)):
            item.count -= _FOR_A_RECIPROCAL
        self._divisors |= divisor

    def _load_constants(self, item: LoweredOp) -> None:
        """An instruction has room for one constant of 32 bits. A longer one may be in the constant bank."""
        item.constants = [value for value in item.inputs if value.parts == () and value.bits != 0][1:]
        if item.cost == "fp64" and not (self._has_constant_operands or item.is_hoisted):
            doubles = {value for value in item.inputs if (value.bits or 0) & _LOWER_WORD}
            item.count += 2 * len(doubles - self._doubles)
            self._doubles |= doubles


def lone_negations(ops: list[Op]) -> set[Op]:
    """Of integers. Only sums and products can negate an operand for nothing."""
    negations = [op for op in ops if op.instruction.name == "neg.s32"]
    readers = readers_of(ops) if negations else {}
    return {
        negation
        for negation in negations
        for register in negation.writes
        for reader in readers.get(register, [])
        if not reader.instruction.name.startswith(("add.", "sub.", "mul.", "mad."))
    }
