"""Runs what tracing.py has recorded: NumPy's integer operations, on rows."""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from ptxsim.functional.batch import Batch
from ptxsim.functional.lone.rows import Row
from ptxsim.functional.ops import Op, Origin
from ptxsim.ptx.syntax import Instruction
from ptxsim.ptx.types import Array

ADD: Final = 0
SUBTRACT: Final = 1
MULTIPLY: Final = 2
AND: Final = 3
OR: Final = 4
XOR: Final = 5
LESS: Final = 6
EQUAL: Final = 7
SHIFT_LEFT: Final = 8
SHIFT_RIGHT: Final = 9


class Step:
    def result(self, batch: Batch, rows: vec[Row]) -> Row:
        """`rows` has the results of the earlier steps."""
        raise NotImplementedError


@final
class Fixed(Step):
    def __init__(self, row: Row) -> None:
        self._row = row

    def result(self, batch: Batch, rows: vec[Row]) -> Row:
        return self._row


@final
class Read(Step):
    def __init__(self, register: int) -> None:
        self._register = register

    def result(self, batch: Batch, rows: vec[Row]) -> Row:
        return batch.row(self._register)


@final
class Operation(Step):
    """Combines the results of two steps, and wraps each number to an integer type."""

    def __init__(self, kind: i64, left: i64, right: i64, bits: i64, is_signed: bool) -> None:
        self._kind = kind
        self._left = left
        self._right = right
        self._is_signed = is_signed
        self._top_bit = bits - 1
        self._below_top: i64 = ~(-1 << self._top_bit)
        self._from_top: i64 = ~self._below_top if is_signed or bits == 64 else 1 << self._top_bit

    def result(self, batch: Batch, rows: vec[Row]) -> Row:
        left, right = rows[self._left], rows[self._right]
        these, those = left.numbers, right.numbers
        kind, top_bit, below_top, from_top = self._kind, self._top_bit, self._below_top, self._from_top
        width: i64 = max(len(these), len(those))
        numbers = vec[i64](capacity=width)
        for lane in range(width):
            a, b = these[lane & len(these) - 1], those[lane & len(those) - 1]
            if kind == ADD:
                number = a + b
            elif kind == MULTIPLY:
                number = a * b
            else:
                number = self._rarer(a, b)
            # The one place where an i64 may overflow: this keeps the same bits whether it wrapped or not.
            numbers = append(numbers, number & below_top | -(number >> top_bit & 1) & from_top)
        return Row(numbers, left.has_warp_axis or right.has_warp_axis)

    def _rarer(self, a: i64, b: i64) -> i64:
        kind = self._kind
        if kind == SUBTRACT:
            return a - b
        if kind == AND:
            return a & b
        if kind == OR:
            return a | b
        if kind == XOR:
            return a ^ b
        if kind == LESS:
            return 1 if a < b else 0
        if kind == EQUAL:
            return 1 if a == b else 0
        if not 0 <= b < 64:
            return a >> 63 if kind == SHIFT_RIGHT and self._is_signed else 0
        if kind == SHIFT_LEFT:
            return a << b
        return a >> b if self._is_signed or not b else a >> b & ~(-1 << 64 - b)


@final
class Replay(Op):
    """Stands for several ops. `results` has, for each register that they leave, the step that gives it."""

    def __init__(self, first: Instruction, steps: list[Step], results: dict[int, int]) -> None:
        super().__init__(Origin(first, None, "none"))
        self._steps = vec[Step](steps)
        self._results = list(results.items())

    def perform(self, batch: Batch, only: Array | None) -> None:
        rows = vec[Row](capacity=len(self._steps))
        for step in self._steps:
            rows = append(rows, step.result(batch, rows))
        for register, place in self._results:
            batch.set(register, rows[place])
