"""L2, which is the point of coherence, and the DRAM behind it."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Final

from ptxsim.timing.core.counters import Counters
from ptxsim.timing.core.events import Link
from ptxsim.timing.core.lines import LINE_BYTES, SECTOR_BYTES, count

if TYPE_CHECKING:
    from ptxsim.timing.core.interconnect import WritePacket

_NOBODY: Final = -1
_SEVERAL: Final = -2


class Slice:
    def __init__(self, link: Link, channel: Link) -> None:
        self.link = link
        self.channel = channel
        self.cells: OrderedDict[int, Cell] = OrderedDict()  # the least recently used first


class Cell:
    """The current value of a line. Whether it lies in L2 or in DRAM changes only the time to reach it."""

    def __init__(self, line: int, data: bytes, home: Slice) -> None:
        self.line = line
        self.data = data
        self.is_changed = False
        self.home = home
        self.present = 0
        self.dirty = 0
        self.filled_at = 0
        self._reader = _NOBODY
        self.missed: dict[bytes, WritePacket] | None = None  # writes that an L1 may lack, by mask

    def note_reader(self, sm: int) -> None:
        self._reader = sm if self._reader in (_NOBODY, sm) else _SEVERAL

    def note_many_readers(self) -> None:
        self._reader = _SEVERAL

    def change(self, data: bytes, write: WritePacket) -> None:
        if self._reader != _NOBODY and self._reader != write.port.sm and data != self.data:
            if self.missed is None:
                self.missed = {}
            self.missed.pop(write.mask, None)
            self.missed[write.mask] = write
        self.data = data
        self.is_changed = True


class L2:
    """Each access returns the cycle in which its reply leaves."""

    def __init__(
        self, settings: Mapping[str, Any], counters: Counters, fetch: Callable[[int], bytes]
    ) -> None:
        self._counters = counters
        self._fetch = fetch
        self.cells: dict[int, Cell] = {}
        self.latency: int = settings["l2.latency"]
        self._dram_latency: int = settings["dram.latency"]
        self._atomic_cost: int = settings["l2.atomic_cost"]
        slices: int = settings["l2.slices"]
        channels: int = settings["dram.channels"]
        self._slice_lines: int = max(settings["l2.size"] // (slices * LINE_BYTES), 1)
        dram_bytes_per_cycle = settings["dram.gb_per_s"] * 1000 / settings["sm.clock_mhz"]
        links = [Link(dram_bytes_per_cycle / channels / SECTOR_BYTES) for _ in range(channels)]
        slice_rate = settings["l2.slice_bytes_per_cycle"] / SECTOR_BYTES
        self._slices = [Slice(Link(slice_rate), links[index % channels]) for index in range(slices)]

    def cell(self, line: int) -> Cell:
        cell = self.cells.get(line)
        if cell is None:
            # Fold in high bits, or power-of-two strides would crowd a few slices.
            hashed = line + (line >> 6) + (line >> 12) + (line >> 18) + 37 * (line >> 31)
            fetch = self._fetch
            cell = self.cells[line] = Cell(line, fetch(line), self._slices[hashed % len(self._slices)])
        return cell

    def clear(self) -> None:
        for cell in self.cells.values():
            cell.missed = None
        self.cells.clear()
        for each in self._slices:
            each.cells.clear()

    def read(self, cell: Cell, sectors: int, now: int) -> int:
        self._counters.l2_read_sectors += count(sectors)
        self._counters.l2_read_hits += count(sectors & cell.present)
        return self._bring_in(cell, sectors, cell.home.link.reserve(now, count(sectors)))

    def write(self, cell: Cell, sectors: int, now: int) -> int:
        """A write miss allocates without reading DRAM."""
        self._counters.l2_write_sectors += count(sectors)
        self._counters.l2_write_hits += count(sectors & cell.present)
        start = cell.home.link.reserve(now, count(sectors))
        start = max(start, self._touch(cell, start))
        cell.present |= sectors
        cell.dirty |= sectors
        return start + self.latency

    def update(self, cell: Cell, sectors: int, now: int) -> int:
        self._counters.l2_atomic_sectors += count(sectors)
        self._counters.l2_atomic_hits += count(sectors & cell.present)
        done = self._bring_in(cell, sectors, cell.home.link.reserve(now, count(sectors) * self._atomic_cost))
        cell.dirty |= sectors
        return done

    def stream(self, cell: Cell) -> None:
        """Make a line that was just used the next to be evicted."""
        cell.home.cells.move_to_end(cell.line, False)

    def _bring_in(self, cell: Cell, sectors: int, start: int) -> int:
        self._touch(cell, start)
        missing = count(sectors & ~cell.present)
        if missing:
            self._counters.dram_read_sectors += missing
            cell.filled_at = cell.home.channel.reserve(start, missing) + self._dram_latency
            cell.present |= sectors
        return max(start, cell.filled_at) + self.latency

    def _touch(self, cell: Cell, now: int) -> int:
        """Make the line the most recently used, and return when there is room for it."""
        home = cell.home
        if cell.present:
            home.cells.move_to_end(cell.line)
            return now
        home.cells[cell.line] = cell
        if len(home.cells) > self._slice_lines:
            victim: Cell = home.cells.popitem(False)[1]
            dirty = count(victim.dirty)
            victim.present = victim.dirty = 0
            if dirty:
                self._counters.dram_write_sectors += dirty
                return home.channel.reserve(now, dirty)
        return now
