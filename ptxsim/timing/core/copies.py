"""Asynchronous copies to shared memory. Their data is there when they land, and no sooner.

Groups are counted by warp, as on hardware, which can only make a thread wait longer than it must.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from ptxsim.timing.core.effects import Effect
from ptxsim.timing.core.events import Event
from ptxsim.timing.core.policies import Policy
from ptxsim.timing.core.requests import GlobalLoad, Parts
from ptxsim.timing.core.warp import Flight, Warp

if TYPE_CHECKING:
    from ptxsim.timing.core.sm import SM

Land = Callable[[int, bytes], None]  # writes one row, given the lines that it read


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
        self.writes: list[tuple[Land, int, bytes]] = []

    def fire(self, now: int) -> None:
        for land, row, lines in self.writes:
            land(row, lines)
        self._queue.landed(self._number, now)
        self._warp.block.sm.land(self._warp)


def _landing_of(flight: Flight) -> Landing:
    landing = flight.sequel
    if not isinstance(landing, Landing):
        landing = flight.sequel = Landing(flight.warp)
    return landing


class Copy(GlobalLoad):
    def __init__(self, lanes: list[int], parts: Parts, access: object, policy: Policy, land: Land) -> None:
        super().__init__(lanes, b"", parts, access, policy)
        self._land = land

    def start(self, sm: SM, flight: Flight, row: int, now: int) -> None:
        _landing_of(flight)
        super().start(sm, flight, row, now)

    def deliver(self, flight: Flight, row: int, data: bytes) -> None:
        _landing_of(flight).writes.append((self._land, row, data))


class KnownCopy(Effect):
    """A copy of zeros or of constants, which reads no cache."""

    def __init__(self, lanes: list[int], land: Land) -> None:
        super().__init__(lanes)
        self._land = land

    def start(self, sm: SM, flight: Flight, row: int, now: int) -> None:
        flight.finishes_at(now + sm.l1.latency)
        _landing_of(flight).writes.append((self._land, row, b""))


class Commit(Effect):
    def start(self, sm: SM, flight: Flight, row: int, now: int) -> None:
        queue_of(flight.warp).commit()


class _Resume(Event):
    def __init__(self, warp: Warp) -> None:
        self._warp = warp
        warp.hold()

    def fire(self, now: int) -> None:
        self._warp.release(now)


class WaitForCopies(Effect):
    def __init__(self, lanes: list[int], spared: list[int]) -> None:
        super().__init__(lanes)
        self._spared = spared

    def start(self, sm: SM, flight: Flight, row: int, now: int) -> None:
        queue_of(flight.warp).wait(flight.warp, self._spared[row], now)


class _Update(Event):
    def __init__(self, perform: Callable[[int], bytes], row: int) -> None:
        self._perform = perform
        self._row = row

    def fire(self, now: int) -> None:
        perform = self._perform
        perform(self._row)


class AfterCopies(Effect):
    """Updates shared memory once every copy that the warp has issued so far has landed."""

    def __init__(self, lanes: list[int], perform: Callable[[int], bytes]) -> None:
        super().__init__(lanes)
        self._perform = perform

    def start(self, sm: SM, flight: Flight, row: int, now: int) -> None:
        queue = queue_of(flight.warp)
        queue.when_landed(queue.issued, _Update(self._perform, row), now)
