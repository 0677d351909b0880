"""The registers of a set of warps."""

import numpy as np

from ptxsim.functional.lanes import WARP_SIZE
from ptxsim.ptx.types import Array, DType

_UNWRITTEN = {np.dtype(code): np.zeros(1, code) for code in ("?", "u1", "u2", "u4", "u8")}


class RegisterFile:
    """Holds each register in the smallest shape that fits, and copies arrays only on write.

    `slots` picks warps; None means all of them, in order.
    """

    def __init__(self, dtypes: list[DType], warps: int) -> None:
        self._warps = warps
        self._values = [_UNWRITTEN[dtype] for dtype in dtypes]
        self._unshared: set[int] = set()

    def read(self, register: int, slots: Array | None) -> Array:
        value = self._values[register]
        if value.ndim == 1:
            return value
        if slots is None:
            self._unshared.discard(register)
            return value
        return value.take(slots, axis=0)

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
            value = np.where(only, value, self.read(register, slots))
        if slots is None:
            self._values[register] = value
            self._unshared.discard(register)
            return
        if register not in self._unshared or value.shape[-1] > current.shape[-1]:
            width = WARP_SIZE if WARP_SIZE in (value.shape[-1], current.shape[-1]) else 1
            self._values[register] = np.broadcast_to(current, (self._warps, width)).copy()
            self._unshared.add(register)
        self._values[register][slots] = value
