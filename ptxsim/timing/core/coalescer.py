"""The shapes of warps' accesses: which lines they touch, and how they conflict in the banks.

Most warps of a launch repeat a few shapes, so each is worked out once.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final, final

from librt.strings import BytesWriter, read_i64_le, write_i64_le
from librt.vecs import append, vec
from mypy_extensions import i64

from ptxsim.timing.core.lines import (
    ALL_LANES,
    LANES,
    LINE_BITS,
    LINE_BYTES,
    SECTOR_BITS,
    SECTORS,
    count_lanes,
)

ABSENT: Final = -1
_BANKS: Final = 32
BANK_BYTES: Final = 4
_REMEMBERED: Final = 1024
_BEYOND_MEMORY: Final = 1 << 60
_DIGEST_MASK: Final = (1 << 48) - 1
_SECTORS_AT: Final = LANES  # of a part's bits, above those of its lanes


@final
class AccessPattern:
    """Where each lane of a warp accesses `size` bytes, counted from the start of a line."""

    def __init__(self, lanes: i64, size: i64, offsets: vec[i64]) -> None:
        self.lanes = lanes
        self.first_lane = count_lanes((lanes & -lanes) - 1) & LANES - 1
        self.size = size
        self.offsets = offsets  # ABSENT in the other lanes
        start: i64 = ABSENT
        end: i64 = 0
        threads: i64 = 0
        is_dense = True
        for offset in offsets:
            if offset != ABSENT:
                is_dense = is_dense and (not threads or offset == end)
                start = min(start, offset) if threads else offset
                end = max(end, offset + size)
                threads += 1
        self.start = start
        self.end = end
        self.threads = threads
        self.is_dense = is_dense  # the lanes' bytes follow each other
        self._wavefronts: i64 = 0
        self._shared_wavefronts: i64 = 0
        self._rounds: i64 = 0
        self._parts = vec[i64]()
        self._packed = b""

    def wavefronts(self) -> i64:
        if not self._wavefronts:
            self._wavefronts = _wavefronts(self.offsets, self.size, True)
        return self._wavefronts

    def shared_wavefronts(self) -> i64:
        """In shared memory, lanes of a wide access that only repeat the first ones cost nothing."""
        if not self._shared_wavefronts:
            self._shared_wavefronts = _wavefronts(_without_repeats(self.offsets, self.size), self.size, True)
        return self._shared_wavefronts

    def fewest_wavefronts(self) -> i64:
        """What a whole warp would take with no bank conflict."""
        return max(self.size // BANK_BYTES, 1)

    def rounds(self) -> i64:
        """The wavefronts of an atomic, whose lanes cannot share a word."""
        if not self._rounds:
            self._rounds = _wavefronts(self.offsets, self.size, False)
        return self._rounds

    def parts(self) -> vec[i64]:
        """Two numbers for each line that it touches: the line, and bits for `lanes_of` and `sectors_of`."""
        if not len(self._parts):
            self._parts = _coalesce(self.offsets)
        return self._parts

    def most_on_one_word(self, lanes: i64) -> i64:
        if self.is_dense or not lanes & lanes - 1:
            return 1
        most: i64 = 0
        for lane in range(i64(LANES)):
            sharers: i64 = 0
            if lanes >> lane & 1:
                for offset in self.offsets:
                    sharers += i64(offset == self.offsets[lane])
            most = max(most, sharers)
        return most

    def lanes_in(self, line: i64, sectors: i64) -> i64:
        lanes: i64 = 0
        for lane in range(i64(LANES)):
            offset = self.offsets[lane]
            if offset >> LINE_BITS == line and sectors >> (offset >> SECTOR_BITS & SECTORS - 1) & 1:
                lanes |= i64(1) << lane
        return lanes

    def packed(self) -> bytes:
        """Its offsets, for native code."""
        if not len(self._packed):
            packed = BytesWriter()
            for offset in self.offsets:
                write_i64_le(packed, offset)
            self._packed = packed.getvalue()
        return self._packed


def part_of(lanes: i64, sectors: i64) -> i64:
    return lanes | sectors << _SECTORS_AT


def lanes_of(part: i64) -> i64:
    return part & ALL_LANES


def sectors_of(part: i64) -> i64:
    return part >> _SECTORS_AT


def _coalesce(offsets: vec[i64]) -> vec[i64]:
    parts = vec[i64]()
    for lane in range(i64(LANES)):
        offset = offsets[lane]
        if offset == ABSENT:
            continue
        index: i64 = len(parts) - 2
        while index >= 0 and parts[index] != offset >> LINE_BITS:
            index -= 2
        if index < 0:
            index = len(parts)
            parts = append(append(parts, offset >> LINE_BITS), 0)
        parts[index + 1] |= part_of(i64(1) << lane, i64(1) << (offset >> SECTOR_BITS & SECTORS - 1))
    return parts


def _without_repeats(offsets: vec[i64], size: i64) -> vec[i64]:
    group = _BANKS * BANK_BYTES // max(size, BANK_BYTES)
    if group == LANES:
        return offsets
    for lane in range(group, LANES):
        if offsets[lane] != offsets[lane % group]:
            return offsets
    return vec[i64]([offsets[lane] if lane < group else ABSENT for lane in range(LANES)])


def _wavefronts(offsets: vec[i64], size: i64, shares_words: bool) -> i64:
    """The passes through the banks. Wide accesses go 128 bytes' worth of lanes at a time."""
    word_bits: i64 = 2
    while size > 1 << word_bits:
        word_bits += 1
    group = max(_BANKS * BANK_BYTES >> word_bits, 1)  # lanes, and banks of that width
    latest = vec[i64]([ABSENT] * (2 * LANES))  # by bank, a lane; then by lane, the one before in its bank
    total: i64 = 0
    first: i64 = 0
    while first < LANES:
        passes: i64 = 0
        for lane in range(first, first + group):
            if offsets[lane] == ABSENT:
                continue
            place = offsets[lane] >> word_bits
            depth: i64 = 1
            other = latest[place & group - 1]
            while other >= first and not (shares_words and offsets[other] >> word_bits == place):
                depth += 1
                other = latest[LANES + other]
            if other < first:
                latest[LANES + lane] = latest[place & group - 1]
                latest[place & group - 1] = lane
                passes = max(passes, depth)
        total += passes
        first += group
    return total


NOTHING: Final = AccessPattern(0, 1, vec[i64]([ABSENT] * LANES))


@final
class Coalescer:
    """`differ_alike` is functional/memory/service.py's."""

    def __init__(self, differ_alike: Callable[..., Any]) -> None:
        self._differ_alike: Final = differ_alike
        self._known = vec[AccessPattern]([NOTHING] * _REMEMBERED)
        self._relative = vec[i64]([ABSENT] * LANES)
        self.base: i64 = 0  # the offset of the line from which the pattern last found counts

    def find(self, likely: AccessPattern, lanes: i64, size: i64, offsets: bytes, at: i64) -> AccessPattern:
        """`offsets` has a 64-bit number for each lane, from `at` on."""
        self.base = self._base_if_alike(likely, lanes, size, offsets, at)
        if self.base >= 0:
            return likely
        self.base = base = _lowest(lanes, offsets, at) & -LINE_BYTES
        relative, digest = self._relative, lanes + size
        for lane in range(i64(LANES)):
            offset = read_i64_le(offsets, at + 8 * lane) - base if lanes >> lane & 1 else i64(ABSENT)
            relative[lane], digest = offset, digest * 33 + offset & _DIGEST_MASK
        entry = (digest ^ digest >> 10 ^ digest >> 20) & _REMEMBERED - 1
        if self._base_if_alike(self._known[entry], lanes, size, offsets, at) < 0:
            self._known[entry] = AccessPattern(lanes, size, relative[:])
        return self._known[entry]

    def _base_if_alike(self, known: AccessPattern, lanes: i64, size: i64, offsets: bytes, at: i64) -> i64:
        """The offset of the line from which an access has a known pattern; negative if there is none."""
        if known.lanes != lanes or known.size != size:
            return ABSENT
        base = read_i64_le(offsets, at + 8 * known.first_lane) - known.offsets[known.first_lane]
        differ_alike = self._differ_alike
        if base & LINE_BYTES - 1 or not differ_alike(known.packed(), offsets, at):
            return ABSENT
        return base


def _lowest(lanes: i64, offsets: bytes, at: i64) -> i64:
    lowest: i64 = _BEYOND_MEMORY
    for lane in range(i64(LANES)):
        if lanes >> lane & 1:
            lowest = min(lowest, read_i64_le(offsets, at + 8 * lane))
    return lowest
