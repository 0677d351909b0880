"""The time that L2 and DRAM take. Where a line lies changes no value: regions.py has those.

L2 may have two halves. Each page has its home in one, and the other copies what its own SMs read.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Final, final

from librt.vecs import append, pop, vec
from mypy_extensions import i64

from ptxsim.timing.core.counters import Counters
from ptxsim.timing.core.dram import DRAM, interleaved, scattered
from ptxsim.timing.core.events import Link
from ptxsim.timing.core.lines import ALL_SECTORS, LINE_BYTES, SECTOR_BYTES, count
from ptxsim.timing.core.regions import PAGE_BITS, PAGE_LINES, Page

# A tag has the sectors that are present in its low bits, and then these.
_DIRTY_AT: Final = 4
_HELD: Final = 1 << 8
_USED: Final = 1 << 9
_FILLED_AT: Final = 10  # the cycle, counted over all launches
_STATE: Final = (1 << _FILLED_AT) - 1


@final
class _Half:
    """Its lines, in a ring that is swept for a victim. One that was used since the last sweep is spared."""

    def __init__(self, number: i64, capacity: i64) -> None:
        self.first_tag = number * PAGE_LINES
        self.capacity = capacity
        self.lines = vec[i64]()
        self.pages = vec[vec[i64]]()  # the tags of each line's page
        self.hand: i64 = 0
        self.streamed = vec[i64]()  # places in the ring that go first

    def victim(self) -> i64:
        if len(self.streamed):
            self.streamed, place = pop(self.streamed)
            return place
        while True:
            place = self.hand
            self.hand = (place + 1) % self.capacity
            tags, index = self.pages[place], self.first_tag + (self.lines[place] & PAGE_LINES - 1)
            if not tags[index] & _USED:
                return place
            tags[index] &= ~_USED

    def forget(self, first_line: i64, end_line: i64) -> None:
        lines, pages = vec[i64](), vec[vec[i64]]()
        for age in range(len(self.lines)):
            place = (self.hand + age) % len(self.lines)
            if not first_line <= self.lines[place] < end_line:
                lines, pages = append(lines, self.lines[place]), append(pages, self.pages[place])
        self.lines, self.pages, self.hand, self.streamed = lines, pages, 0, vec[i64]()


@final
class Contents:
    """Which lines L2 holds. It lasts from one launch to the next."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        halves = 2 if settings["l2.is_split"] else 1
        capacity = max(settings["l2.size"] // LINE_BYTES // halves, 1)
        self.halves = vec[_Half]([_Half(number, capacity) for number in range(halves)])
        self.cycles_before: i64 = 0

    def forget(self, first_line: int, end_line: int) -> None:
        for half in self.halves:
            half.forget(first_line, end_line)


@final
class L2:
    """Each access returns the cycle in which its reply leaves. `side` is the half nearest to the SM."""

    def __init__(self, settings: Mapping[str, Any], contents: Contents, counters: Counters) -> None:
        self._counters = counters
        self._halves = contents.halves
        self._epoch = contents.cycles_before
        self.sides: i64 = len(contents.halves)
        self.latency: i64 = settings["l2.latency"]
        self._far_latency: i64 = settings["l2.far_latency"]
        self._slices_in_half: i64 = max(settings["l2.slices"] // self.sides, 1)
        rate = settings["l2.slice_bytes_per_cycle"] / SECTOR_BYTES
        self._slices = vec[Link](
            [counters.link("slice", rate) for _ in range(self._slices_in_half * self.sides)]
        )
        self.sector_ticks: i64 = self._slices[0].unit
        rate = settings["l2.bridge_bytes_per_cycle"] / SECTOR_BYTES
        self._bridges = vec[Link]([counters.link("bridge", rate) for _ in range(2)])  # by destination
        self._dram = DRAM(settings, counters)

    def read(self, page: Page, line: i64, sectors: i64, side: i64, streams: bool, now: i64) -> i64:
        counters, home = self._counters, self._home(line)
        missing = sectors & ~page.tags[side * PAGE_LINES + (line & PAGE_LINES - 1)]
        at_home = page.tags[home * PAGE_LINES + (line & PAGE_LINES - 1)]
        counters.l2_read_sectors += count(sectors)
        counters.l2_read_hits += count(sectors & ~(missing & ~at_home))
        ready = self._slice(line, side).reserve(now, count(sectors))
        if side == home:
            return max(ready, self._bring_in(page, line, sectors, home, streams, now)) + self.latency

        index = self._hold(page, line, side, streams, now)
        if missing:
            there = self._slice(line, home).reserve(now, count(missing))
            there = max(there, self._bring_in(page, line, missing, home, streams, now))
            self._fill(page, index, missing, self._cross(side, missing, there, now))
        return max(ready, (page.tags[index] >> _FILLED_AT) - self._epoch) + self.latency

    def write(self, page: Page, line: i64, sectors: i64, side: i64, streams: bool, now: i64) -> i64:
        """A write miss allocates without reading DRAM."""
        home = self._home(line)
        index = self._hold(page, line, home, streams, now)
        self._counters.l2_write_sectors += count(sectors)
        self._counters.l2_write_hits += count(sectors & page.tags[index])
        page.tags[index] |= sectors
        ready = self._slice(line, home).reserve(now, count(sectors))
        ready = max(ready, (page.tags[index] >> _FILLED_AT) - self._epoch)
        return self._change(page, line, sectors, side, home, ready, now)

    def update(self, page: Page, line: i64, sectors: i64, side: i64, duration: i64, now: i64) -> i64:
        """An atomic runs at the line's home, and keeps its slice for `duration` ticks."""
        home = self._home(line)
        self._counters.l2_atomic_sectors += count(sectors)
        self._counters.l2_atomic_hits += count(
            sectors & page.tags[home * PAGE_LINES + (line & PAGE_LINES - 1)]
        )
        ready = self._slice(line, home).occupy(now, duration)
        ready = max(ready, self._bring_in(page, line, sectors, home, False, now))
        return self._change(page, line, sectors, side, home, ready, now)

    def _change(self, page: Page, line: i64, sectors: i64, side: i64, home: i64, ready: i64, now: i64) -> i64:
        page.tags[home * PAGE_LINES + (line & PAGE_LINES - 1)] |= sectors << _DIRTY_AT
        page.tags[(1 - home) * PAGE_LINES + (line & PAGE_LINES - 1)] &= ~sectors
        return (ready if side == home else self._cross(home, sectors, ready, now)) + self.latency

    def _home(self, line: i64) -> i64:
        return scattered(line >> PAGE_BITS) & self.sides - 1

    def _slice(self, line: i64, side: i64) -> Link:
        return self._slices[side * self._slices_in_half + interleaved(line, self._slices_in_half)]

    def _cross(self, towards: i64, sectors: i64, ready: i64, now: i64) -> i64:
        self._counters.l2_far_sectors += count(sectors)
        return max(ready, self._bridges[towards].reserve(now, count(sectors))) + self._far_latency

    def _bring_in(self, page: Page, line: i64, sectors: i64, home: i64, streams: bool, now: i64) -> i64:
        index = self._hold(page, line, home, streams, now)
        missing = sectors & ~page.tags[index]
        if missing:
            self._fill(page, index, missing, self._dram.read(line, count(missing), now))
        return (page.tags[index] >> _FILLED_AT) - self._epoch

    def _fill(self, page: Page, index: i64, sectors: i64, cycle: i64) -> None:
        tag = page.tags[index]
        page.tags[index] = max(tag >> _FILLED_AT, cycle + self._epoch) << _FILLED_AT | tag & _STATE | sectors

    def _hold(self, page: Page, line: i64, side: i64, streams: bool, now: i64) -> i64:
        """Give a line a place in one half, and return the index of its tag."""
        half = self._halves[side]
        index = half.first_tag + (line & PAGE_LINES - 1)
        if page.tags[index] & _HELD:
            page.tags[index] |= 0 if streams else _USED
            return index
        page.tags[index] = _HELD
        place: i64 = len(half.lines)
        if place < half.capacity:
            half.lines, half.pages = append(half.lines, line), append(half.pages, page.tags)
        else:
            place = half.victim()
            self._fill(page, index, 0, self._evict(half, place, now))
            half.lines[place], half.pages[place] = line, page.tags
        if streams:
            half.streamed = append(half.streamed, place)
        return index

    def _evict(self, half: _Half, place: i64, now: i64) -> i64:
        """Return when the place is free."""
        line, tags = half.lines[place], half.pages[place]
        index = half.first_tag + (line & PAGE_LINES - 1)
        dirty = count(tags[index] >> _DIRTY_AT & ALL_SECTORS)
        tags[index] = 0
        return self._dram.write(line, dirty, now) if dirty else now
