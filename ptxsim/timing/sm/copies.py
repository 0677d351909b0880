"""Asynchronous copies to shared memory. Their data is there when they land, and no sooner."""

from __future__ import annotations

from typing import final

from mypy_extensions import i64

from ptxsim.timing.core.coalescer import NOTHING, AccessPattern
from ptxsim.timing.core.copy_queue import BulkGroups, CopyQueue
from ptxsim.timing.core.event_queue import Event
from ptxsim.timing.core.in_flight import InFlight
from ptxsim.timing.core.mover import Mover
from ptxsim.timing.core.stalls import LONG_SCOREBOARD
from ptxsim.timing.core.warp import Warp
from ptxsim.timing.memory.requests import Read


def bulk_groups_of(warp: Warp) -> BulkGroups:
    if warp.bulk_groups is None:
        warp.bulk_groups = BulkGroups()
    return warp.bulk_groups


def queue_of(warp: Warp) -> CopyQueue:
    if warp.copies is None:
        warp.copies = CopyQueue()
    return warp.copies


@final
class Landing(Event):
    """The end of one copy instruction. It writes `words`, which L2 held at issue, then corrections."""

    def __init__(self, flight: InFlight) -> None:
        self._warp = flight.warp
        self._transfer = flight.op.landing
        self._queue = queue_of(flight.warp)
        self._number = self._queue.issue()
        self.pattern: AccessPattern = NOTHING
        self.address: i64 = 0
        self.words = b""
        self.corrections: list[tuple[int, bytes]] = []  # lanes, and the words that a cache served them

    def fire(self, now: int) -> None:
        warp, pattern = self._warp, self.pattern
        mover = warp.sm.mover
        mover.move(self._transfer, warp.address, self.address, pattern, self.words, pattern.lanes, False)
        for lanes, words in self.corrections:
            mover.move(self._transfer, warp.address, self.address, pattern, words, lanes, False)
        self._queue.landed(self._number, now)
        warp.sm.land(warp, now)


def landing_of(flight: InFlight) -> Landing:
    landing = flight.sequel
    if not isinstance(landing, Landing):
        landing = flight.sequel = Landing(flight)
    return landing


@final
class CopyRead(Read):
    def correct(self, flight: InFlight, mover: Mover, address: i64, lanes: i64) -> None:
        mover.move(flight.op.transfer, flight.warp.address, address, self.pattern, self.used, lanes, False)
        landing_of(flight).corrections.append((lanes, mover.found()))


class Resumption(Event):
    """Holds a warp until it fires."""

    def __init__(self, warp: Warp) -> None:
        self._warp = warp
        warp.hold(LONG_SCOREBOARD)

    def fire(self, now: int) -> None:
        self._warp.release(now)
