"""The time that L2 and DRAM take. Where a line lies changes no value: regions.py has those.

L2 may have two halves. Each page has its home in one, and the other copies what its own SMs read.
"""

from __future__ import annotations

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from ptxsim.config.settings import Settings
from ptxsim.timing.core.counters import Counters
from ptxsim.timing.core.lines import ALL_SECTORS, PAGE_BITS, SECTOR_BYTES, count
from ptxsim.timing.core.links import Link
from ptxsim.timing.memory.absentees import Absentees
from ptxsim.timing.memory.dram import DRAM, interleaved, scattered
from ptxsim.timing.memory.l2_contents import DIRTY_AT, FILLED_AT, HELD, USED, Contents, Tags, tag_index

_STATE: Final = (1 << FILLED_AT) - 1


@final
class L2:
    """Each access returns the cycle in which its reply leaves. `side` is the half nearest to the SM."""

    def __init__(self, settings: Settings, contents: Contents, counters: Counters) -> None:
        self._counters: Final = counters
        self._halves: Final = contents.halves
        self._epoch = contents.cycles_before
        self.sides: i64 = contents.sides
        self.latency: i64 = settings.l2.latency
        self._far_latency: i64 = settings.l2.far_latency
        self._slices_in_half: i64 = max(settings.l2.slices // self.sides, 1)
        rate = settings.l2.slice_bytes_per_cycle / SECTOR_BYTES
        self._slices = vec[Link](
            [counters.link("slice", number, rate) for number in range(self._slices_in_half * self.sides)]
        )
        self.sector_ticks: i64 = self._slices[0].unit
        rate = settings.l2.bridge_bytes_per_cycle / SECTOR_BYTES
        self._bridges = vec[Link]([counters.link("bridge", destination, rate) for destination in range(2)])
        self._dram: Final = DRAM(settings, counters)
        self.absentees: Absentees | None = None  # to be set before the start

    def read(self, tags: Tags, line: i64, sectors: i64, side: i64, streams: bool, now: i64) -> i64:
        counters, home, page = self._counters, self._home(line), tags.page(line)
        index = tag_index(line, side)
        missing = sectors & ~page[index]
        in_dram, absentees = count(missing & ~page[tag_index(line, home)]), self.absentees
        ready = self._slice(line, side).reserve(now, count(sectors))
        counters.l2_read_sectors += count(sectors)
        if in_dram and absentees is not None and absentees.have_brought(tags, line, in_dram):
            counters.l2_read_hits += count(sectors)
            return ready + self.latency
        counters.l2_read_hits += count(sectors) - in_dram
        if side == home:
            return max(ready, self._bring_in(tags, line, sectors, home, streams, now)) + self.latency

        self._hold(tags, line, side, streams, now)
        if missing:
            there = self._slice(line, home).reserve(now, count(missing))
            there = max(there, self._bring_in(tags, line, missing, home, streams, now))
            self._fill(page, index, missing, self._cross(side, missing, there, now))
        return max(ready, self._filled_at(page[index])) + self.latency

    def write(self, tags: Tags, line: i64, sectors: i64, side: i64, streams: bool, now: i64) -> i64:
        """A write miss allocates without reading DRAM."""
        home = self._home(line)
        page, index = self._hold(tags, line, home, streams, now), tag_index(line, home)
        self._counters.l2_write_sectors += count(sectors)
        self._counters.l2_write_hits += count(sectors & page[index])
        page[index] |= sectors
        ready = max(self._slice(line, home).reserve(now, count(sectors)), self._filled_at(page[index]))
        return self._change(tags, line, sectors, side, ready, now)

    def update(self, tags: Tags, line: i64, sectors: i64, side: i64, duration: i64, now: i64) -> i64:
        """An atomic runs at the line's home, and keeps its slice for `duration` ticks."""
        home, page = self._home(line), tags.page(line)
        self._counters.l2_atomic_sectors += count(sectors)
        self._counters.l2_atomic_hits += count(sectors & page[tag_index(line, home)])
        ready = self._slice(line, home).occupy(now, duration)
        ready = max(ready, self._bring_in(tags, line, sectors, home, False, now))
        return self._change(tags, line, sectors, side, ready, now)

    def _change(self, tags: Tags, line: i64, sectors: i64, side: i64, ready: i64, now: i64) -> i64:
        home, page = self._home(line), tags.page(line)
        if not page[tag_index(line, home)] >> DIRTY_AT & ALL_SECTORS:
            ready = max(ready, self._halves[home].note_dirty(tags, line, self._dram, now))
        page[tag_index(line, home)] |= sectors << DIRTY_AT
        if self.sides > 1:
            page[tag_index(line, 1 - home)] &= ~sectors
        return (ready if side == home else self._cross(home, sectors, ready, now)) + self.latency

    def _home(self, line: i64) -> i64:
        return scattered(line >> PAGE_BITS) & self.sides - 1

    def _slice(self, line: i64, side: i64) -> Link:
        return self._slices[side * self._slices_in_half + interleaved(line, self._slices_in_half)]

    def _cross(self, towards: i64, sectors: i64, ready: i64, now: i64) -> i64:
        self._counters.l2_far_sectors += count(sectors)
        return max(ready, self._bridges[towards].reserve(now, count(sectors))) + self._far_latency

    def _bring_in(self, tags: Tags, line: i64, sectors: i64, home: i64, streams: bool, now: i64) -> i64:
        page, index = self._hold(tags, line, home, streams, now), tag_index(line, home)
        missing = sectors & ~page[index]
        if missing:
            self._fill(page, index, missing, self._dram.read(line, count(missing), now))
        return self._filled_at(page[index])

    def _fill(self, page: vec[i64], index: i64, sectors: i64, cycle: i64) -> None:
        tag = page[index]
        page[index] = max(tag >> FILLED_AT, cycle + self._epoch) << FILLED_AT | tag & _STATE | sectors

    def _filled_at(self, tag: i64) -> i64:
        return (tag >> FILLED_AT) - self._epoch

    def _hold(self, tags: Tags, line: i64, side: i64, streams: bool, now: i64) -> vec[i64]:
        """Give a line a place in one half, and return the tags of its page."""
        page, index = tags.page(line), tag_index(line, side)
        if page[index] & HELD:
            page[index] |= 0 if streams else USED
            return page
        tags.hold(line, side)
        half = self._halves[side]
        place: i64 = len(half.lines)
        if place < half.capacity:
            half.lines, half.tags = append(half.lines, line), append(half.tags, tags)
        else:
            place = half.victim()
            self._fill(page, index, 0, self._evict(half.tags[place], half.lines[place], side, now))
            half.lines[place], half.tags[place] = line, tags
        if streams:
            half.streamed = append(half.streamed, place)
        return page

    def _evict(self, tags: Tags, line: i64, side: i64, now: i64) -> i64:
        """Return when its place is free."""
        dirty = count(tags.release(line, side) >> DIRTY_AT & ALL_SECTORS)
        return self._dram.write(line, dirty, now) if dirty else now
