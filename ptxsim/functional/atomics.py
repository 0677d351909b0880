"""Applies many atomic operations, one after another, without a Python loop over them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import isqrt

import numpy as np

from ptxsim.ptx.types import Array, DType

_GUESS_WINDOW = 2048


def _unchanged(start: Array, *operands: Array) -> Array:
    return np.repeat(start, len(operands[0]))


@dataclass(frozen=True)
class AtomicRule:
    """How an atomic changes one element of memory.

    `guess` predicts the old values that a run of operations on one element will see. A wrong
    guess costs time only. `ufunc` is the same as `update`, where NumPy has it exactly.
    """

    dtype: DType
    update: Callable[..., Array]
    guess: Callable[..., Array] = _unchanged
    ufunc: np.ufunc | None = None
    is_sum: bool = False

    def apply(
        self, memory: Array, indices: Array, operands: Sequence[Array], is_wanted: bool
    ) -> Array | None:
        """Update words of `memory` in the order given, and return what each operation found."""
        cells = memory.view(self.dtype)
        values = [operand.view(self.dtype) for operand in operands]
        if (elements := memory.itemsize // self.dtype.itemsize) > 1:
            indices = (indices[:, None] * elements + np.arange(elements)).ravel()
        if self.ufunc and not is_wanted:
            self.ufunc.at(cells, indices, *values)
            return None
        return self._in_order(cells, indices, values).view(memory.dtype)

    def _in_order(self, cells: Array, indices: Array, values: list[Array]) -> Array:
        if len(indices) == 1 or (indices[1:] > indices[:-1]).all():
            found: Array = cells[indices]
            cells[indices] = self.update(found, *values)
            return found

        found = np.empty(len(indices), self.dtype)
        order = indices.argsort(kind="stable")
        _, starts, counts = np.unique(indices[order], return_index=True, return_counts=True)
        is_long = counts > isqrt(len(indices))
        for start, count in zip(starts[is_long].tolist(), counts[is_long].tolist(), strict=True):
            self._long_run(cells, indices[order[start]], order[start : start + count], values, found)

        # The short runs advance together, one operation each per round.
        starts, ends = starts[~is_long], (starts + counts)[~is_long]
        while len(starts):
            turn = order[starts]
            found[turn] = old = cells[indices[turn]]
            cells[indices[turn]] = self.update(old, *[value[turn] for value in values])
            going_on = starts + 1 < ends
            starts, ends = starts[going_on] + 1, ends[going_on]
        return found

    def _long_run(self, cells: Array, cell: int, run: Array, values: list[Array], found: Array) -> None:
        bits = f"V{self.dtype.itemsize}"
        while len(run):
            operands = [value[run[:_GUESS_WINDOW]] for value in values]
            old = self.guess(cells[cell : cell + 1], *operands)
            new = self.update(old, *operands)
            misses = np.flatnonzero(new[:-1].view(bits) != old[1:].view(bits))
            right = int(misses[0]) + 1 if len(misses) else len(old)
            found[run[:right]] = old[:right]
            cells[cell : cell + 1] = new[right - 1 : right]
            run = run[right:]
