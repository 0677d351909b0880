"""One warp's value, as plain integers."""

from typing import Final, final

import numpy as np
from librt.strings import BytesWriter, read_i64_le, read_u16_le, read_u32_le, write_i64_le
from librt.vecs import append, vec
from mypy_extensions import i64

from ptxsim.functional.lanes import WARP_SIZE
from ptxsim.ptx.types import Array

NUMBER: Final = np.dtype(np.int64)
NUMBER_BYTES: Final = 8

# Only compiled loops beat NumPy. The results are the same either way.
ARE_USED = not __file__.endswith(".py")


@final
class Row:
    """32 numbers, or one that all lanes share. Those of 64 bits are held as signed, whatever their type."""

    def __init__(self, numbers: vec[i64], has_warp_axis: bool) -> None:
        self.numbers = numbers
        self.has_warp_axis = has_warp_axis  # as an array

    def of_first_lane(self, lanes: i64) -> i64:
        lane: i64 = 0
        while not lanes >> lane & 1:
            lane += 1
        return self.numbers[lane & len(self.numbers) - 1]

    def mask(self) -> i64:
        """The lanes in which a predicate holds."""
        mask: i64 = 0
        for lane in range(WARP_SIZE):
            mask |= self.numbers[lane & len(self.numbers) - 1] << lane
        return mask

    def to_bytes(self, addend: i64 = 0, shift: i64 = 0) -> bytes:
        """Of each number plus `addend`, shifted right."""
        out = BytesWriter()
        for number in self.numbers:
            write_i64_le(out, number + addend >> shift)
        return out.getvalue()

    def to_array(self, addend: i64 = 0, shift: i64 = 0) -> Array:
        width = len(self.numbers)
        return np.ndarray((1, width) if self.has_warp_axis else width, NUMBER, self.to_bytes(addend, shift))


def row_of(array: Array) -> Row:
    """The bits of at most 32 values, as unsigned numbers."""
    data: bytes = array.tobytes()
    size: i64 = array.itemsize
    numbers = vec[i64](capacity=WARP_SIZE)
    at: i64 = 0
    while at < len(data):
        if size == 4:
            numbers = append(numbers, i64(read_u32_le(data, at)))
        elif size == 8:
            numbers = append(numbers, read_i64_le(data, at))
        else:
            numbers = append(numbers, i64(read_u16_le(data, at)) if size == 2 else data[at])
        at += size
    return Row(numbers, array.ndim == 2)
