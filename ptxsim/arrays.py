"""Buffers that stay on the device, and arrays as bits."""

from math import prod
from typing import Any

import numpy as np

from ptxsim.errors import Error
from ptxsim.functional.memory import BYTE, Buffer
from ptxsim.ptx.types import Array, DType


def bytes_of(array: Array, what: str) -> Array:
    """The bytes of a contiguous array, shared with it."""
    if array.dtype.hasobject or array.dtype.kind in "UT":
        raise Error(f"{what} holds Python objects or text, which a GPU cannot read")
    if not array.dtype.isnative:
        raise Error(f"{what} is big-endian; convert it with .astype() first")
    return np.asarray(array).reshape(-1).view(BYTE)


def unequal(a: Array, b: Array) -> Array:
    """The flat indices at which their bits differ, so that a NaN equals itself and -0 differs from 0."""
    bits = f"u{a.itemsize}" if a.itemsize in (1, 2, 4, 8) else f"V{a.itemsize}"
    return np.flatnonzero(a.ravel().view(bits) != b.ravel().view(bits))


class DeviceArray:
    """A buffer on the device. Its memory is freed when nothing refers to it any more."""

    def __init__(self, buffer: Buffer, offset: int, shape: tuple[int, ...], dtype: DType) -> None:
        self._buffer = buffer
        self._span = slice(offset, offset + prod(shape) * dtype.itemsize)
        self.shape = shape
        self.dtype = dtype

    @property
    def ptr(self) -> int:
        return int(self._buffer.base + self._span.start)

    def get(self) -> Array:
        return self._buffer.data[self._span].view(self.dtype).reshape(self.shape).copy()

    def set(self, values: Any) -> None:
        """Replace the contents. Compilers declare most variables as bytes, and those take any type."""
        is_typed = isinstance(values, np.ndarray | np.generic)
        if is_typed and values.dtype != self.dtype and self.dtype != BYTE:
            raise Error(f"{self._buffer.name} holds {self.dtype}, not {values.dtype}")
        try:
            array = np.ascontiguousarray(values, None if is_typed else self.dtype)
        except (TypeError, ValueError, OverflowError) as error:
            raise Error(f"{self._buffer.name} holds {self.dtype}: {error}") from None
        data, place = bytes_of(array, "the new value"), self._buffer.data[self._span]
        if len(data) != len(place):
            raise Error(f"{self._buffer.name} has {len(place)} bytes, and the new value has {len(data)}")
        place[:] = data

    def __repr__(self) -> str:
        return f"<DeviceArray {self._buffer.name}: {self.dtype} {self.shape} at {self.ptr:#x}>"
