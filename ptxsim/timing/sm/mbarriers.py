"""mbarriers. A warp that tries one too early is suspended until its phase ends, so waiting is cheap."""

from __future__ import annotations

from collections import deque
from typing import Final, final

from mypy_extensions import i64

from ptxsim.timing.core.coalescer import ABSENT, AccessPattern
from ptxsim.timing.core.event_queue import Event, EventQueue, Inert
from ptxsim.timing.core.execution import Execution
from ptxsim.timing.core.in_flight import InFlight
from ptxsim.timing.core.stalls import SLEEPING

# Cycles after which try_wait gives up. Sooner if the warp has other lanes, since it may be waiting for them;
# and sooner while no wait succeeds, since it takes many turns to show that a launch hangs.
_TIME_LIMIT: Final = 8000
_SHORT_TIME_LIMIT: Final = 500
_TICK: Final = 32


@final
class Mbarriers(Inert):
    """Those of all blocks, by their addresses in the host's memory.

    It ticks while any test is suspended. An alarm for each could not be cancelled, and would prolong the
    launch.
    """

    def __init__(self, events: EventQueue, executor: Execution) -> None:
        self._events = events
        self._executor = executor
        self._suspended: dict[int, list[SuspendedTest]] = {}
        self._by_time_limit: dict[int, deque[SuspendedTest]] = {}  # the first to give up first
        self._is_ticking = False
        self._is_stalled = False

    def suspend(self, test: SuspendedTest, is_whole_warp: bool) -> None:
        limit = _TIME_LIMIT if is_whole_warp and not self._is_stalled else _SHORT_TIME_LIMIT
        self._suspended.setdefault(test.address, []).append(test)
        self._by_time_limit.setdefault(limit, deque()).append(test)
        if not self._is_ticking:
            self._is_ticking = True
            self._events.add(self._events.now + _TICK, self)

    def fire(self, now: int) -> None:
        self._is_ticking = False
        for limit, queue in self._by_time_limit.items():
            while queue and (queue[0].has_resumed or queue[0].since + limit <= now):
                test = queue.popleft()
                if not test.has_resumed:
                    self._suspended[test.address].remove(test)
                    self._is_stalled = self._is_stalled or limit == _TIME_LIMIT
                    test.resume(now)
            self._is_ticking = self._is_ticking or len(queue) > 0
        if self._is_ticking:
            self._events.add(now + _TICK, self)

    def note_updates(self, pattern: AccessPattern, base: i64, seen_at: i64) -> None:
        previous: i64 = ABSENT
        for offset in pattern.offsets:
            if offset not in (ABSENT, previous):
                self.note_update(base + offset, seen_at)
                previous = offset

    def note_update(self, address: i64, seen_at: i64) -> None:
        """If its phase has ended, the suspended tests notice that at `seen_at`."""
        tests = self._suspended.get(address)
        if not tests or tests[0].parity == self._executor.phase_parity(address):
            return
        del self._suspended[address]
        self._is_stalled = False
        for test in tests:
            test.resume(seen_at)
            if self._executor.is_logging:  # not at once, since the LSU may be reading the log
                self._events.add(self._events.now, test)


@final
class SuspendedTest(Event):
    """A try_wait whose lanes all await one phase. It fires to log that the phase has ended."""

    def __init__(
        self, executor: Execution, flight: InFlight, pattern: AccessPattern, base: i64, parity: i64
    ) -> None:
        self._executor = executor
        self._flight = flight
        self._pattern = pattern
        self._base = base
        self.address = base + pattern.start
        self.parity = parity
        self.since = flight.issued_at
        self.has_resumed = False
        flight.expect_reply()
        flight.warp.hold(SLEEPING)

    def resume(self, cycle: i64) -> None:
        """Read the mbarrier again."""
        flight, pattern = self._flight, self._pattern
        warp, op, sm = flight.warp, flight.op, flight.warp.sm
        self.has_resumed = True
        if len(op.serves):
            sm.mover.move(op.transfer, warp.address, self._base, pattern, b"", pattern.lanes, True)
        flight.served()
        warp.release(cycle + 1)
        flight.finished(cycle + sm.shared_latency)

    def fire(self, now: int) -> None:
        warp, pc = self._flight.warp, self._flight.op.last_pc
        self._executor.log_woken(pc, warp.slot, self._pattern.lanes, self.address, self.parity)


@final
class ArrivalAfterCopies(Event):
    """It fires when the warp's earlier asynchronous copies have landed."""

    def __init__(
        self, mbarriers: Mbarriers, flight: InFlight, pattern: AccessPattern, base: i64, changes: bytes
    ) -> None:
        self._mbarriers = mbarriers
        self._warp = flight.warp
        self._transfer = flight.op.transfer
        self._pattern = pattern
        self._base = base
        self._changes = changes

    def fire(self, now: int) -> None:
        warp, pattern, sm = self._warp, self._pattern, self._warp.sm
        sm.mover.move(self._transfer, warp.address, self._base, pattern, self._changes, pattern.lanes, False)
        self._mbarriers.note_updates(pattern, self._base, now)
