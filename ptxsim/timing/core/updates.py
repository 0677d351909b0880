"""What a batch's stores or atomics do to the bytes of shared or global memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final, final

from librt.strings import BytesWriter, read_u32_le, write_f32_le, write_f64_le
from librt.vecs import append, vec
from mypy_extensions import i64

from ptxsim.timing.core.footprints import ABSENT, Placement

_LEAST_SINGLE: Final = 2.0**-126
_MOST_SINGLE: Final = 2.0**127


class Update:
    def __init__(self, placement: Placement) -> None:
        self.placement = placement

    def perform(self, row: i64, lanes: i64, memory: bytearray, shift: i64) -> bytes:
        """Act for some lanes of a row, at their offsets plus `shift`, and return what they found."""
        raise NotImplementedError


@final
class Write(Update):
    """`data` has the bytes of each lane that takes part, row by row."""

    def __init__(self, placement: Placement, data: bytes) -> None:
        super().__init__(placement)
        self._data = data

    def perform(self, row: i64, lanes: i64, memory: bytearray, shift: i64) -> bytes:
        footprint, data = self.placement.footprints[row], self._data
        size = footprint.size
        source = self.placement.firsts[row] * size
        if footprint.is_dense and lanes == footprint.lanes:
            length = footprint.end - footprint.start
            memory[footprint.start + shift : footprint.end + shift] = data[source : source + length]
            return b""
        for offset in footprint.offsets:
            if lanes & 1:
                for byte in range(size):
                    memory[offset + shift + byte] = data[source + byte]
            if offset != ABSENT:
                source += size
            lanes >>= 1
        return b""


@final
class Add(Update):
    """The commonest atomic, on 32-bit integers. Through NumPy, each row would cost twenty times as much."""

    def __init__(self, placement: Placement, terms: bytes, is_wanted: bool) -> None:
        super().__init__(placement)
        self._terms = terms
        self._is_wanted = is_wanted

    def perform(self, row: i64, lanes: i64, memory: bytearray, shift: i64) -> bytes:
        found, source = BytesWriter(), self.placement.firsts[row] * 4
        for offset in self.placement.footprints[row].offsets:
            if lanes & 1:
                at, end = offset + shift, offset + shift + 4
                for byte in range(at, end if self._is_wanted else at):
                    found.append(memory[byte])
                carry: i64 = int(read_u32_le(self._terms, source))
                while carry and at < end:
                    carry += memory[at]
                    memory[at] = carry & 0xFF
                    at, carry = at + 1, carry >> 8
            if offset != ABSENT:
                source += 4
            lanes >>= 1
        return found.getvalue()


@final
class FloatAdd(Update):
    """Of f32 or f64, as `terms` are. From the first unusual number on, the lanes are left to `exact`.

    A sum of two f32 that is rounded to f64 first comes out the same.
    """

    def __init__(self, exact: Update, terms: memoryview, is_wanted: bool) -> None:
        super().__init__(exact.placement)
        self._exact = exact
        self._terms: Any = terms  # its items are floats
        self._is_wanted = is_wanted

    def perform(self, row: i64, lanes: i64, memory: bytearray, shift: i64) -> bytes:
        footprint, number = self.placement.footprints[row], self.placement.firsts[row]
        is_single = footprint.size == 4
        cells: Any = memoryview(memory).cast("f") if is_single else memoryview(memory).cast("d")
        found, lane = BytesWriter(), i64(0)
        for offset in footprint.offsets:
            if lanes >> lane & 1:
                place = (offset + shift) // footprint.size
                old: float = cells[place]
                term: float = self._terms[number]
                if not (_is_usual(old) and _is_usual(term) and _is_usual(old + term)):
                    return found.getvalue() + self._exact.perform(row, lanes >> lane << lane, memory, shift)
                cells[place] = old + term
                if self._is_wanted and is_single:
                    write_f32_le(found, old)
                elif self._is_wanted:
                    write_f64_le(found, old)
            if offset != ABSENT:
                number += 1
            lane += 1
        return found.getvalue()


def _is_usual(value: float) -> bool:
    return value == 0 or _LEAST_SINGLE <= abs(value) <= _MOST_SINGLE


@final
class Delegated(Update):
    """`apply` takes the memory, the lanes' places in it, and their numbers among all that take part."""

    def __init__(self, placement: Placement, apply: Callable[[bytearray, object, object], bytes]) -> None:
        super().__init__(placement)
        self._apply = apply

    def perform(self, row: i64, lanes: i64, memory: bytearray, shift: i64) -> bytes:
        places, numbers, number = vec[i64](), vec[i64](), self.placement.firsts[row]
        for offset in self.placement.footprints[row].offsets:
            if lanes & 1:
                places, numbers = append(places, offset + shift), append(numbers, number)
            if offset != ABSENT:
                number += 1
            lanes >>= 1
        apply = self._apply
        return apply(memory, places, numbers)
