"""What instructions do inside the SM when they issue.

An effect belongs to one instruction of one batch, and has a row for each of the batch's warps.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Final

from ptxsim.timing.core.warp import Flight

if TYPE_CHECKING:
    from ptxsim.timing.core.sm import SM

PICKS_BYTES: Final = 32 * 4
_LONGEST_SLEEP_NS: Final = 1_000_000
_FIRST_WORD: Final = bytes(PICKS_BYTES)


class Effect:
    """By itself it only says which lanes take part, which is all that a fence needs."""

    def __init__(self, lanes: list[int]) -> None:
        self.lanes = lanes

    def start(self, sm: SM, flight: Flight, row: int, now: int) -> None:
        pass


class Notice(Effect):
    """Tells an observer that a row has issued. It takes no time."""

    def __init__(self, lanes: list[int], tell: Callable[[list[int]], None]) -> None:
        super().__init__(lanes)
        self._tell = tell

    def start(self, sm: SM, flight: Flight, row: int, now: int) -> None:
        tell = self._tell
        tell([row])


class Delivery(Effect):
    """An effect that hands bytes to the lanes."""

    def __init__(self, lanes: list[int], picks: bytes) -> None:
        super().__init__(lanes)
        self._picks = picks

    def deliver(self, flight: Flight, row: int, data: bytes) -> None:
        if flight.step.debt:
            picks = self._picks[row * PICKS_BYTES : (row + 1) * PICKS_BYTES]
            flight.step.inbox.add(flight.warp.slot, self.lanes[row], picks, data)


def _use_shared_memory(sm: SM, flight: Flight, wavefronts: int, now: int) -> None:
    start = sm.data_stage.reserve(now, wavefronts)
    flight.finishes_at(start + sm.shared_latency + 2 * (wavefronts - 1))


class SharedLoad(Delivery):
    """Takes a snapshot of the span of shared memory that the warp reads."""

    def __init__(
        self,
        lanes: list[int],
        picks: bytes,
        memory: memoryview,
        starts: list[int],
        ends: list[int],
        wavefronts: list[int],
    ) -> None:
        super().__init__(lanes, picks)
        self._memory = memory
        self._starts = starts
        self._ends = ends
        self._wavefronts = wavefronts

    def start(self, sm: SM, flight: Flight, row: int, now: int) -> None:
        sm.counters.shared_load_wavefronts += self._wavefronts[row]
        _use_shared_memory(sm, flight, self._wavefronts[row], now)
        self.deliver(flight, row, self._memory[self._starts[row] : self._ends[row]].tobytes())


class SharedUpdate(Delivery):
    """A store or an atomic. `perform` does it for one row, and returns what an atomic found."""

    def __init__(
        self, lanes: list[int], picks: bytes, perform: Callable[[int], bytes], wavefronts: list[int]
    ) -> None:
        super().__init__(lanes, picks)
        self._perform = perform
        self._wavefronts = wavefronts

    def start(self, sm: SM, flight: Flight, row: int, now: int) -> None:
        sm.counters.shared_store_wavefronts += self._wavefronts[row]
        _use_shared_memory(sm, flight, self._wavefronts[row], now)
        self.deliver(flight, row, self._perform(row))


class LocalAccess(Effect):
    """Nobody else can see local memory, so its value needs no timing. It is taken to hit in L1."""

    def __init__(self, lanes: list[int], wavefronts: int) -> None:
        super().__init__(lanes)
        self._wavefronts = wavefronts

    def start(self, sm: SM, flight: Flight, row: int, now: int) -> None:
        flight.finishes_at(sm.data_stage.reserve(now, self._wavefronts) + sm.l1.latency)


class Reading(Effect):
    def __init__(self, lanes: list[int], quantity: str) -> None:
        super().__init__(lanes)
        self._quantity = quantity

    def start(self, sm: SM, flight: Flight, row: int, now: int) -> None:
        warp = flight.warp
        readings = {
            "clock": now,
            "nanoseconds": now * 1000 // sm.gpu.clock_mhz,
            "sm": sm.number,
            "warp": warp.block.place * len(warp.block.warps) + warp.number,
            "votes": warp.votes,
        }
        if flight.step.debt:
            value = readings[self._quantity].to_bytes(8, "little")
            flight.step.inbox.add(warp.slot, self.lanes[row], _FIRST_WORD, value)


class Sleep(Effect):
    def __init__(self, lanes: list[int], nanoseconds: list[int]) -> None:
        super().__init__(lanes)
        self._nanoseconds = nanoseconds

    def start(self, sm: SM, flight: Flight, row: int, now: int) -> None:
        flight.warp.not_before = (
            now + min(self._nanoseconds[row], _LONGEST_SLEEP_NS) * sm.gpu.clock_mhz // 1000
        )


class BarrierArrival(Effect):
    def __init__(
        self,
        op: object,
        lanes: list[int],
        names: list[int],
        expected: list[int],
        votes: list[int],
        waits: bool,
    ) -> None:
        super().__init__(lanes)
        self._op = op
        self._names = names
        self._expected = expected
        self._votes = votes
        self._waits = waits

    def start(self, sm: SM, flight: Flight, row: int, now: int) -> None:
        warp = flight.warp
        if self._waits:
            warp.barrier = self._op
            warp.hold()
        complete = warp.block.barriers.arrive(
            warp.number, self._names[row], self._expected[row], self._votes[row], self._waits
        )
        sm.open_barriers(warp.block, complete, now)
