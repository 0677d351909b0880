"""Where the lanes' addresses lie in one buffer: whether they fit, and how to move their words."""

from typing import Final, cast, final

import numpy as np
from librt.strings import read_u32_le
from librt.vecs import append, vec
from mypy_extensions import i64

from ptxsim.functional.lanes import ALL_LANES, WARP_SIZE, all_of
from ptxsim.functional.lone.rows import NUMBER_BYTES, Row
from ptxsim.functional.memory import Buffer
from ptxsim.functional.operands import raw_dtype
from ptxsim.ptx.types import Array

_OFFSET: Final = np.dtype(np.int64)
_SHIFTS: Final = {1 << bits: np.array(bits, _OFFSET) for bits in range(1, 8)}  # NumPy is slower with an int
_LANES_WORTH_RUNS: Final = 8192
_LANES_WORTH_REDUCING: Final = 128
_RUN_LENGTHS: Final = (32, 16, 8)

# 64-bit numbers, with the bytes from one warp to the next and from one lane to the next (0 if they agree)
Packed = tuple[bytes, int, int]


@final
class Window:
    """The addresses that a lane may use in a space, and where they lie in its buffer."""

    def __init__(
        self,
        space: str,
        buffer: Buffer,
        first_address: int | Array,
        limit: int | Array,
        origin: Array | None = None,
    ) -> None:
        self.space = space
        self.buffer = buffer
        self.first_address = first_address
        self.limit = limit
        self.origin = origin
        self.is_remote = False

    def relative(self, address: Array) -> Array:
        """Unsigned, so an address below the window lies far above it."""
        first = self.first_address
        return address if isinstance(first, int) and not first else address - first

    def offsets(self, relative: Array) -> Array:
        offsets = relative.view(_OFFSET) if relative.itemsize == 8 else relative.astype(_OFFSET)
        return offsets if self.origin is None else offsets + self.origin


def packed_offsets(offsets: Array) -> Packed:
    row_step = offsets.shape[-1] * NUMBER_BYTES if offsets.ndim == 2 and len(offsets) > 1 else 0
    return offsets.tobytes(), row_step, NUMBER_BYTES if offsets.shape[-1] > 1 else 0


def _all_bits(words: Array) -> int:
    if words.size > _LANES_WORTH_REDUCING:
        return int(np.bitwise_or.reduce(words, None))
    halves: bytes = words.tobytes()
    even: i64 = 0
    odd: i64 = 0
    for at in range(0, len(halves), 4):
        if at & 4:
            odd |= i64(read_u32_le(halves, at))
        else:
            even |= i64(read_u32_le(halves, at))
    return int(even | odd) if words.itemsize == 4 else int(odd) << 32 | int(even)


class Reach:
    """Any addresses. What it finds out serves every op that adds a constant `displacement` to them."""

    _overhang = 0  # of the last lane, beyond `relative`

    def __init__(self, window: Window, relative: Array) -> None:
        self.window = window
        self._relative = relative
        self._all_bits = _all_bits(relative)
        self._highest: int | None = None
        self._offsets = window.offsets(relative)
        self._indices: dict[int, Array] = {}

    def fits(self, size: int, displacement: int = 0) -> bool:
        if (self._all_bits | displacement) % size:
            return False
        relative, limit = self._relative, self.window.limit
        if not isinstance(limit, int):
            return not displacement and all_of(relative | size - 1 < limit)
        if displacement < 0:
            if relative.item(relative.argmin()) < -displacement:
                return False
            displacement = 0
        last = limit - size - displacement - self._overhang
        if self._all_bits <= last:
            return True
        if self._highest is None:
            self._highest = relative.item(relative.argmax())
        return self._highest <= last

    def offsets(self) -> Array:
        return self._offsets

    def packed_offsets(self, displacement: int) -> Packed:
        return packed_offsets(self.offsets() + displacement if displacement else self.offsets())

    def indices(self, size: int) -> Array:
        indices = self._indices.get(size)
        if indices is None:
            indices = self._indices[size] = self.offsets() >> _SHIFTS[size] if size > 1 else self.offsets()
        return indices

    def read(self, size: int, displacement: int) -> Array:
        return _gather(self.window.buffer, size, self.indices(size), displacement)

    def write_every_lane(self, size: int, displacement: int, words: Array) -> bool:
        """False if it knows no better way than word by word."""
        return False


class Runs(Reach):
    """The usual case: runs of lanes have the same word or consecutive ones, and move in one piece."""

    def __init__(self, window: Window, address: Array, length: int, step: int) -> None:
        super().__init__(window, window.relative(np.ascontiguousarray(address[:, ::length])))
        self._address = address
        self._length = length
        self._step = step
        self._overhang = (length - 1) * step
        self._lane_offsets: Array | None = None

    def fits(self, size: int, displacement: int = 0) -> bool:
        return not self._step % size and super().fits(size, displacement)

    def offsets(self) -> Array:
        if self._lane_offsets is None:
            self._lane_offsets = self.window.offsets(self.window.relative(self._address))
        return self._lane_offsets

    def read(self, size: int, displacement: int) -> Array:
        if self._step == size:
            runs: Array = self._every_run()[self._starts(displacement)]
            return runs.view(raw_dtype(size)).reshape(-1, WARP_SIZE)
        if self._step:
            return super().read(size, displacement)
        words = _gather(self.window.buffer, size, self._offsets // size, displacement)
        return words if self._length == WARP_SIZE else words.repeat(self._length, 1)

    def write_every_lane(self, size: int, displacement: int, words: Array) -> bool:
        if self._step == size:
            runs = self._every_run()
            runs[self._starts(displacement)] = words.view(runs.dtype)
        return self._step == size

    def _starts(self, displacement: int) -> Array:
        return (self._offsets + displacement if displacement else self._offsets).ravel()

    def _every_run(self) -> Array:
        """A view of the buffer with a run at each byte."""
        buffer, size = self.window.buffer, self._length * self._step
        return np.ndarray(buffer.size - size + 1, raw_dtype(size), buffer.data, 0, (1,))


@final
class RowReach(Reach):
    """A lone warp's addresses, in a window with one limit. The lanes beyond `kept` go to its start."""

    def __init__(self, window: Window, address: Row, kept: i64) -> None:
        self.window = window
        self._limit: i64 = cast(int, window.limit)
        origin: i64 = 0 if window.origin is None else window.origin.item()
        first: i64 = cast(int, window.first_address)
        numbers = address.numbers
        width: i64 = len(numbers) if kept == ALL_LANES else WARP_SIZE
        offsets = vec[i64](capacity=width)
        all_bits: i64 = 0
        lowest, highest = self._limit, i64(0)
        for lane in range(width):
            number = numbers[lane & len(numbers) - 1] if kept >> lane & 1 else first
            relative = min(number - first, self._limit) if number >= first else self._limit
            all_bits, lowest, highest = all_bits | relative, min(lowest, relative), max(highest, relative)
            offsets = append(offsets, origin + relative)
        self._all_bits, self._lowest, self._highest = all_bits, lowest, highest
        self._row = Row(offsets, address.has_warp_axis or kept != ALL_LANES or window.origin is not None)

    def fits(self, size: int, displacement: int = 0) -> bool:
        is_inside = self._lowest + displacement >= 0
        is_inside = is_inside and cast(int, self._highest) + max(displacement, 0) + size <= self._limit
        return is_inside and not (self._all_bits | displacement) % size

    def offsets(self) -> Array:
        return self._row.to_array()

    def packed_offsets(self, displacement: int) -> Packed:
        return self._row.to_bytes(displacement), 0, NUMBER_BYTES if len(self._row.numbers) > 1 else 0

    def indices(self, size: int) -> Array:
        return self._row.to_array(0, size.bit_length() - 1)

    def read(self, size: int, displacement: int) -> Array:
        indices = self._row.to_array(displacement, size.bit_length() - 1)
        words: Array = self.window.buffer.words(raw_dtype(size))[indices]
        return words


def _gather(buffer: Buffer, size: int, indices: Array, displacement: int) -> Array:
    words = buffer.words(raw_dtype(size))
    if displacement > 0:
        words = words[displacement // size :]
    elif displacement:
        indices = indices + displacement // size
    return words.take(indices, None, None, "wrap")  # no index wraps, but that mode is the quickest


def reach_of(window: Window, address: Array, size: int) -> Reach:
    if address.size >= _LANES_WORTH_RUNS and (runs := _as_runs(window, address, size)):
        return runs
    return Reach(window, window.relative(address))


def _as_runs(window: Window, address: Array, size: int) -> Runs | None:
    """The first warp suggests a pattern, and all must follow it."""
    if address.shape[-1] != WARP_SIZE or window.space == "local" or np.ndim(window.first_address):
        return None
    first = address[0].tolist()
    step = first[1] - first[0]
    length = next((n for n in _RUN_LENGTHS if first[n - 1] - first[0] == (n - 1) * step), None)
    if not length or step not in (0, size):
        return None
    flat = address.ravel()
    follows = flat[1:] - flat[:-1] == step if step else flat[1:] == flat[:-1]
    follows[length - 1 :: length] = True
    return Runs(window, address, length, step) if all_of(follows) else None
