"""Asynchronous copies to shared memory. Their data is there when they land, and no sooner.

Groups are counted by warp, as on hardware, which can only make a thread wait longer than it must.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from librt.vecs import vec
from mypy_extensions import i64

from ptxsim.timing.core.effects import Effect
from ptxsim.timing.core.events import Event
from ptxsim.timing.core.flights import Flight
from ptxsim.timing.core.footprints import Placement
from ptxsim.timing.core.lines import LANES
from ptxsim.timing.core.policies import Policy
from ptxsim.timing.core.regions import Region
from ptxsim.timing.core.requests import GlobalLoad
from ptxsim.timing.core.stalls import LONG_SCOREBOARD
from ptxsim.timing.core.updates import Update
from ptxsim.timing.core.warp import Warp

if TYPE_CHECKING:
    from ptxsim.timing.core.sm import SM


class _SharedWrite(Event):
    """An update of shared memory by one row, at a later time."""

    def __init__(self, update: Update, memory: bytearray, row: i64) -> None:
        self._update = update
        self._memory = memory
        self._row = row

    def fire(self, now: int) -> None:
        placement, row = self._update.placement, self._row
        self._update.perform(row, placement.footprints[row].lanes, self._memory, placement.bases[row])


class _Correction(Event):
    """What some lanes found in a line that has changed since the launch."""

    def __init__(self, placement: Placement, memory: bytearray, row: i64, lanes: i64, values: bytes) -> None:
        footprint = placement.footprints[row]
        self._places = [
            placement.bases[row] + footprint.offsets[lane] for lane in range(LANES) if lanes >> lane & 1
        ]
        self._size = footprint.size
        self._memory = memory
        self._values = values

    def fire(self, now: int) -> None:
        size = self._size
        for index, place in enumerate(self._places):
            self._memory[place : place + size] = self._values[index * size : (index + 1) * size]


class CopyQueue:
    """The copies of one warp, numbered in order of issue."""

    def __init__(self) -> None:
        self.issued = 0
        self.in_flight: list[int] = []
        self.commits: list[int] = []  # how many had been issued at each
        self._watchers: list[tuple[int, Event]] = []

    def issue(self) -> int:
        self.in_flight.append(self.issued)
        self.issued += 1
        return self.issued - 1

    def commit(self) -> None:
        self.commits.append(self.issued)

    def wait(self, warp: Warp, spared: int, now: int) -> None:
        """Hold a warp until all committed groups but the latest `spared` have landed."""
        due = len(self.commits) - spared
        if due > 0:
            self.when_landed(self.commits[due - 1], _Resume(warp), now)
            self.commits = self.commits[due:]

    def when_landed(self, count: int, event: Event, now: int) -> None:
        """Fire an event once the first `count` copies have all landed."""
        if self.in_flight and self.in_flight[0] < count:
            self._watchers.append((count, event))
        else:
            event.fire(now)

    def landed(self, number: int, now: int) -> None:
        self.in_flight.remove(number)
        watchers, self._watchers = self._watchers, []
        for count, event in watchers:
            self.when_landed(count, event, now)


def queue_of(warp: Warp) -> CopyQueue:
    if warp.copies is None:
        warp.copies = CopyQueue()
    return warp.copies


class Landing(Event):
    """The end of one copy instruction, which may have several effects."""

    def __init__(self, warp: Warp) -> None:
        self._warp = warp
        self._queue = queue_of(warp)
        self._number = self._queue.issue()
        self.writes: list[Event] = []

    def fire(self, now: int) -> None:
        for write in self.writes:
            write.fire(now)
        self._queue.landed(self._number, now)
        self._warp.block.sm.land(self._warp, now)


def _landing_of(flight: Flight) -> Landing:
    landing = flight.sequel
    if not isinstance(landing, Landing):
        landing = flight.sequel = Landing(flight.warp)
    return landing


class Copy(GlobalLoad):
    """`write` puts the source's bytes, as they were at the launch, in shared memory."""

    def __init__(
        self,
        op: object,
        lanes: vec[i64],
        region: Region,
        placement: Placement,
        policy: Policy,
        write: Update,
        memory: bytearray,
    ) -> None:
        super().__init__(op, lanes, region, placement, policy)
        self._write = write
        self._memory = memory

    def start(self, sm: SM, flight: Flight, row: int, now: int) -> None:
        _landing_of(flight).writes.append(_SharedWrite(self._write, self._memory, row))
        super().start(sm, flight, row, now)

    def correct(self, flight: Flight, row: i64, lanes: i64, values: bytes) -> None:
        _landing_of(flight).writes.append(
            _Correction(self._write.placement, self._memory, row, lanes, values)
        )


class KnownCopy(Effect):
    """A copy of zeros or of constants, which reads no cache."""

    def __init__(self, lanes: vec[i64], write: Update, memory: bytearray) -> None:
        super().__init__(lanes)
        self._write = write
        self._memory = memory

    def start(self, sm: SM, flight: Flight, row: int, now: int) -> None:
        flight.finishes_at(now + sm.l1.latency)
        _landing_of(flight).writes.append(_SharedWrite(self._write, self._memory, row))


class Commit(Effect):
    def start(self, sm: SM, flight: Flight, row: int, now: int) -> None:
        queue_of(flight.warp).commit()


class _Resume(Event):
    def __init__(self, warp: Warp) -> None:
        self._warp = warp
        warp.hold(LONG_SCOREBOARD)

    def fire(self, now: int) -> None:
        self._warp.release(now)


class WaitForCopies(Effect):
    def __init__(self, lanes: vec[i64], spared: list[int]) -> None:
        super().__init__(lanes)
        self._spared = spared

    def start(self, sm: SM, flight: Flight, row: int, now: int) -> None:
        queue_of(flight.warp).wait(flight.warp, self._spared[row], now)
