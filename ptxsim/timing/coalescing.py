"""Groups a batch's global accesses into lines and sectors, and its shared ones into wavefronts."""

import numpy as np

from ptxsim.functional.lanes import WARP_SIZE, lowest_lane, spread, to_masks
from ptxsim.functional.spaces import Access
from ptxsim.ptx.types import Array
from ptxsim.timing.core.lines import LINE_BITS, LINE_BYTES, SECTOR_BITS, SECTORS
from ptxsim.timing.core.requests import Parts

_ROW_SHIFT = 40  # above any line's number within a buffer
_BANKS = 32


class Coalesced:
    """A part is what one warp touches in one line. Flat arrays list the active lanes, part by part."""

    def __init__(self, access: Access, warps: int) -> None:
        self._access = access
        offsets = spread(access.offsets, warps)
        keys = access.of_active_lanes(
            (offsets >> LINE_BITS) + (np.arange(warps) << _ROW_SHIFT)[:, None], warps
        )
        in_line = access.of_active_lanes(offsets.astype(np.uint8) & LINE_BYTES - 1, warps)
        self._order = None
        if (keys[1:] < keys[:-1]).any():
            self._order = keys.argsort(kind="stable")
            keys, in_line = keys[self._order], in_line[self._order]

        starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]]))
        self.bounds = np.append(starts, len(keys))  # of each part, in the flat arrays
        self.words = in_line // access.size  # of each lane, in its line
        keys = keys[starts]
        self._rows = keys >> _ROW_SHIFT
        self._firsts = self._rows.searchsorted(np.arange(warps + 1))
        lines = (keys & (1 << _ROW_SHIFT) - 1) + (access.buffer.base >> LINE_BITS)
        sectors = np.bitwise_or.reduceat(1 << (in_line >> SECTOR_BITS & SECTORS - 1), starts)
        self.parts = Parts(self._firsts.tolist(), lines.tolist(), sectors.tolist())

    def in_part_order(self, flat: Array) -> Array:
        return flat if self._order is None else flat[self._order]

    def _for_each_lane(self, of_part: Array) -> Array:
        return of_part.repeat(np.diff(self.bounds))

    def _picks(self, picks: Array) -> bytes:
        by_lane = np.empty(len(picks), np.uint32)
        by_lane[slice(None) if self._order is None else self._order] = picks
        return self._access.by_lane(by_lane).tobytes()

    def picks_from_lines(self) -> bytes:
        """Each lane's word, among the whole lines of its warp's parts."""
        nth_part = np.arange(len(self._rows)) - self._firsts[self._rows]
        return self._picks(self._for_each_lane(nth_part * (LINE_BYTES // self._access.size)) + self.words)

    def picks_from_replies(self) -> bytes:
        """Each lane's word, when each part replies with one word for each of its lanes."""
        return self._picks(
            np.arange(len(self.words)) - self._for_each_lane(self.bounds[self._firsts[self._rows]])
        )

    def as_lines(self, flat: Array) -> bytes:
        """A line for each part, holding the lanes' words, and zeros where no lane writes."""
        per_line = LINE_BYTES // flat.itemsize
        lines = np.zeros(len(self._rows) * per_line, flat.dtype)
        lines[self._for_each_lane(np.arange(0, len(lines), per_line)) + self.words] = flat
        return lines.tobytes()

    def masks(self) -> bytes:
        size = self._access.size
        return self.as_lines(np.frombuffer(b"\xff" * size, self._access.words().dtype))


def dense_offsets(access: Access, warps: int) -> Array:
    """Offsets in which each inactive lane repeats an active one, and so adds nothing."""
    offsets = spread(access.offsets, warps)
    if access.active is None:
        return offsets
    first = offsets[np.arange(warps), lowest_lane(to_masks(access.active))]
    return np.where(access.active, offsets, first[:, None])


def wavefronts(offsets: Array, size: int) -> Array:
    """The passes through the banks that each warp needs.

    Wide accesses go through 128 bytes' worth of lanes at a time.
    """
    groups = max(size // 4, 1)
    words = (offsets // max(size, 4)).astype(np.int32).reshape(-1, WARP_SIZE // groups)
    banks = _BANKS // groups
    words.sort(axis=1)
    cells = (words & banks - 1) + np.arange(0, words.size, banks, dtype=np.int32)[:, None]
    cells[:, 1:][words[:, 1:] == words[:, :-1]] = words.size
    passes = np.bincount(cells.ravel(), minlength=words.size + 1)[:-1].reshape(-1, banks).max(axis=1)
    if groups > 1:  # a group that repeats the first costs nothing
        by_group = words.reshape(len(offsets), groups, -1)
        passes.reshape(-1, groups)[:, 1:][(by_group[:, 1:] == by_group[:, :1]).all(axis=2)] = 0
    total: Array = passes.reshape(-1, groups).sum(axis=1)
    return total
