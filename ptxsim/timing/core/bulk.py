"""Bulk copies on their way. Each reads its source and writes its destination when it gets there.

An SM's copy engine takes them in order.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Final

from librt.vecs import vec
from mypy_extensions import i64

from ptxsim.timing.core.copies import CopyQueue
from ptxsim.timing.core.effects import Effect
from ptxsim.timing.core.events import Event
from ptxsim.timing.core.flights import Flight
from ptxsim.timing.core.lines import count
from ptxsim.timing.core.requests import GlobalEffect
from ptxsim.timing.core.tiles import TileRead, TileWrite
from ptxsim.timing.core.warp import Warp

if TYPE_CHECKING:
    from ptxsim.timing.core.sm import SM

_LINES_AT_A_TIME: Final = 8


class Groups:
    """One warp's copies to global memory. Each has read its source some time before its writes land."""

    def __init__(self) -> None:
        self.reads = CopyQueue()
        self.writes = CopyQueue()


class Journey(Event):
    """One copy. Until it ends, its warp's block keeps its place on the SM."""

    flight: Flight

    def begin(self, sm: SM, issued: Flight, now: int) -> None:
        self.flight = Flight(issued.warp, issued.step, now)
        issued.warp.flights += 1
        self.set_off(sm, now)

    def set_off(self, sm: SM, now: int) -> None:
        raise NotImplementedError


class Arrival(Event):
    """The end of a journey."""

    def __init__(self, warp: Warp, land: Callable[[int], None]) -> None:
        self._warp = warp
        self._land = land

    def fire(self, now: int) -> None:
        land = self._land
        land(now)
        self._warp.block.sm.land(self._warp, now)


class Hop(Journey):
    """From shared memory, or from registers, to the shared memory of a block in the cluster."""

    def __init__(
        self,
        sectors: int,
        to_start: int,
        to_cross: int,
        read: Callable[[], None],
        land: Callable[[int], None],
    ) -> None:
        self._sectors = sectors
        self._to_start = to_start
        self._to_cross = to_cross
        self._read = read
        self._land = land

    def set_off(self, sm: SM, now: int) -> None:
        start = sm.cluster_link.reserve(now + self._to_start, self._sectors)
        sm.calendar.add(start, self)
        sm.calendar.add(sm.cluster_link.free_at() + self._to_cross, Arrival(self.flight.warp, self._land))

    def fire(self, now: int) -> None:
        read = self._read
        read()


class Stream(Journey):
    """To or from global memory. `sectors` has those of each line, and it fires for every few of them."""

    def __init__(self, sectors: list[int], latency: int) -> None:
        self._sectors = sectors
        self.latency = latency
        self._starts: list[int] = []
        self._sent = 0

    def set_off(self, sm: SM, now: int) -> None:
        sectors = self._sectors
        for first in range(0, max(len(sectors), 1), _LINES_AT_A_TIME):
            units = sum([count(each) for each in sectors[first : first + _LINES_AT_A_TIME]])
            self._starts.append(sm.copy_engine.reserve(now, units) + self.latency)
        sm.calendar.add(self._starts[0], self)

    def fire(self, now: int) -> None:
        sm, effect = self.flight.warp.block.sm, self.effect()
        first = self._sent * _LINES_AT_A_TIME
        for row in range(first, min(first + _LINES_AT_A_TIME, len(self._sectors))):
            effect.start(sm, self.flight, row, now)
        self._sent += 1
        if self._sent < len(self._starts):
            sm.calendar.add(self._starts[self._sent], self)
        else:
            self.all_sent(now)

    def effect(self) -> GlobalEffect:
        raise NotImplementedError

    def all_sent(self, now: int) -> None:
        raise NotImplementedError


class Fetch(Stream):
    def __init__(self, gather: TileRead, latency: int, land: Callable[[int], None]) -> None:
        super().__init__(gather.sectors, latency)
        self._gather = gather
        self._land = land

    def effect(self) -> GlobalEffect:
        return self._gather

    def all_sent(self, now: int) -> None:
        self.flight.sequel = Arrival(self.flight.warp, self._land)
        self.flight.finished(now)


class Flush(Stream):
    """`read` takes the bytes from shared memory, and gives the effect that writes them."""

    def __init__(
        self, sectors: list[int], latency: int, groups: Groups, read: Callable[[], TileWrite]
    ) -> None:
        super().__init__(sectors, latency)
        self._groups = groups
        self._number = groups.reads.issue()
        groups.writes.issue()
        self._read = read
        self._effect: GlobalEffect | None = None
        self._outstanding = len(sectors) + 1

    def effect(self) -> GlobalEffect:
        if self._effect is None:
            read = self._read
            self._effect = read()
            self._effect.on_arrival = self._one_less
        return self._effect

    def all_sent(self, now: int) -> None:
        self._groups.reads.landed(self._number, now)
        self._effect = None
        self._one_less(0, 0)

    def _one_less(self, row: int, line: int) -> None:
        self._outstanding -= 1
        if not self._outstanding:
            calendar = self.flight.warp.block.sm.calendar
            calendar.add(calendar.now + self.latency, Arrival(self.flight.warp, self._acknowledge))

    def _acknowledge(self, now: int) -> None:
        self._groups.writes.landed(self._number, now)


class StartCopies(Effect):
    def __init__(self, lanes: vec[i64], plan: Callable[[int], list[Journey]]) -> None:
        super().__init__(lanes)
        self._plan = plan

    def start(self, sm: SM, flight: Flight, row: int, now: int) -> None:
        plan = self._plan
        for journey in plan(row):
            journey.begin(sm, flight, now)


class CommitGroup(Effect):
    def __init__(self, lanes: vec[i64], groups: list[Groups]) -> None:
        super().__init__(lanes)
        self._groups = groups

    def start(self, sm: SM, flight: Flight, row: int, now: int) -> None:
        self._groups[row].reads.commit()
        self._groups[row].writes.commit()


class WaitForGroups(Effect):
    def __init__(self, lanes: vec[i64], queues: list[CopyQueue], spared: int) -> None:
        super().__init__(lanes)
        self._queues = queues
        self._spared = spared

    def start(self, sm: SM, flight: Flight, row: int, now: int) -> None:
        self._queues[row].wait(flight.warp, self._spared, now)
