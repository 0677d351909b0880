"""The registers of a set of warps."""

from typing import Final, final

import numpy as np

from ptxsim.functional.lanes import WARP_SIZE, blend
from ptxsim.ptx.types import Array, DType

_UNWRITTEN: Final[dict[DType, Array]] = {np.dtype(c): np.zeros(1, c) for c in ("?", "u1", "u2", "u4", "u8")}
_ROWS: Final = {1 << bits: np.dtype((np.void, 1 << bits)) for bits in range(9)}  # by their bytes


@final
class RegisterFile:
    """Holds each register in the smallest shape that fits, and copies arrays only on write.

    `slots` picks warps, and ascends; None means all of them, in order.
    """

    def __init__(self, dtypes: list[DType], warps: int) -> None:
        self.dtypes = dtypes
        self._warps = warps
        self._values: list[Array] = [_UNWRITTEN[dtype] for dtype in dtypes]
        self._unshared: set[int] = set()

    def read(self, register: int, slots: Array | None) -> Array:
        value = self._values[register]
        if value.ndim == 1:
            return value
        if slots is None:
            self._unshared.discard(register)
            return value
        return value.take(slots, 0)

    def write(self, register: int, slots: Array | None, value: Array, only: Array | None) -> None:
        """Set a register in the lanes that `only` flags, or in all of them."""
        current = self._values[register]
        if value.ndim == 1 and current.ndim == 1:
            # Lanes that never wrote a register have no claim on what it holds.
            if current is _UNWRITTEN[current.dtype]:
                self._values[register] = value.copy()
                return
            if current.tobytes() == value.tobytes():
                return
        if only is not None:
            value = blend(only, value, self.read(register, slots))
        if slots is None:
            self._values[register] = value
            self._unshared.discard(register)
            return
        if register not in self._unshared or value.shape[-1] > current.shape[-1]:
            width = WARP_SIZE if WARP_SIZE in (value.shape[-1], current.shape[-1]) else 1
            whole: Array = np.empty((self._warps, width), current.dtype)
            whole[...] = current
            self._values[register] = current = whole
            self._unshared.add(register)
        _set_rows(current, slots, value)


def _set_rows(whole: Array, slots: Array, rows: Array) -> None:
    """Indexing by an array is slow, so this avoids it where it can."""
    first, last = slots.item(0), slots.item(-1)
    if last - first + 1 == len(slots):
        whole[first : last + 1] = rows
    elif rows.shape == (len(slots), whole.shape[1]) and rows.flags.c_contiguous:
        row = _ROWS[whole.strides[0]]
        whole.view(row).put(slots, rows.view(row))
    else:
        whole[slots] = rows
