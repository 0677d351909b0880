"""What instructions do inside the SM when they issue.

An effect belongs to one instruction of one batch, and has a row for each of the batch's warps.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Final, final

from librt.vecs import vec
from mypy_extensions import i64

from ptxsim.timing.core.flights import Flight
from ptxsim.timing.core.footprints import ABSENT, Footprint, Placement
from ptxsim.timing.core.stalls import BANK_CONFLICTS, BARRIER, SLEEPING
from ptxsim.timing.core.tags import CONSTANT_LINE_BYTES
from ptxsim.timing.core.updates import Update

if TYPE_CHECKING:
    from ptxsim.timing.core.sm import SM

_LONGEST_SLEEP_NS: Final = 1_000_000
_CYCLES_PER_CONFLICT: Final = 2


class Effect:
    """By itself it only says which lanes take part, which is all that a fence needs."""

    def __init__(self, lanes: vec[i64]) -> None:
        self.lanes = lanes

    def start(self, sm: SM, flight: Flight, row: int, now: int) -> None:
        pass


@final
class Notice(Effect):
    """Tells an observer that a row has issued. It takes no time."""

    def __init__(self, lanes: vec[i64], tell: Callable[[int], None], first: int) -> None:
        super().__init__(lanes)
        self._tell = tell
        self._first = first

    def start(self, sm: SM, flight: Flight, row: int, now: int) -> None:
        tell = self._tell
        tell(self._first + row)


def _use_banks(sm: SM, flight: Flight, footprint: Footprint, wavefronts: i64, now: i64) -> i64:
    """Pass through the banks of shared memory, and return the conflicts."""
    start = sm.data_stage.reserve(now, wavefronts)
    flight.finishes_at(start + sm.shared_latency + _CYCLES_PER_CONFLICT * (wavefronts - 1))
    conflicts = max(wavefronts - footprint.fewest_wavefronts() * flight.step.width, 0)
    if conflicts:
        sm.gpu.tally[flight.step.tally_at + BANK_CONFLICTS] += conflicts
    return conflicts


@final
class SharedLoad(Effect):
    def __init__(self, lanes: vec[i64], placement: Placement, shift: i64, memory: bytearray) -> None:
        super().__init__(lanes)
        self._placement = placement
        self._shift = shift  # from the placement to the bytes that it reads
        self._memory = memory

    def start(self, sm: SM, flight: Flight, row: int, now: int) -> None:
        footprint, base = self._placement.footprints[row], self._placement.bases[row] + self._shift
        if flight.step.slots:
            sm.counters.shared_load_wavefronts += footprint.shared_wavefronts()
            sm.counters.shared_load_conflicts += _use_banks(
                sm, flight, footprint, footprint.shared_wavefronts(), now
            )
            flight.finishes_at(
                sm.return_bus.reserve(now, footprint.size * flight.step.width) + sm.shared_latency
            )
        inbox = flight.step.inbox
        if inbox is not None:
            span = bytes(self._memory[base + footprint.start : base + footprint.end])
            out = inbox.open(flight.warp.slot, footprint.lanes)
            footprint.gather(footprint.lanes, span, -footprint.start, out)


@final
class SharedUpdate(Effect):
    """A store or an atomic."""

    def __init__(self, lanes: vec[i64], update: Update, memory: bytearray, is_atomic: bool) -> None:
        super().__init__(lanes)
        self._update = update
        self._memory = memory
        self._is_atomic = is_atomic

    def start(self, sm: SM, flight: Flight, row: int, now: int) -> None:
        placement = self._update.placement
        footprint = placement.footprints[row]
        wavefronts = footprint.rounds() if self._is_atomic else footprint.shared_wavefronts()
        sm.counters.shared_store_wavefronts += wavefronts
        sm.counters.shared_store_conflicts += _use_banks(sm, flight, footprint, wavefronts, now)
        if self._is_atomic:  # each round reads, and then writes
            sm.data_stage.reserve(now, wavefronts)
        found = self._update.perform(row, footprint.lanes, self._memory, placement.bases[row])
        flight.deliver(footprint.lanes, found)


@final
class ConstantLoad(Effect):
    """The constant cache serves one address at a time. Constants never change, so values need no timing."""

    def __init__(self, lanes: vec[i64], placement: Placement, address: i64) -> None:
        super().__init__(lanes)
        self._placement = placement
        self._address = address

    def start(self, sm: SM, flight: Flight, row: int, now: int) -> None:
        step, base = flight.step, self._address + self._placement.bases[row]
        addresses = {base + offset for offset in self._placement.footprints[row].offsets if offset != ABSENT}
        replays = (len(addresses) - 1) * step.interval
        sm.counters.constant_requests += len(addresses)
        flight.warp.scheduler.occupy(step.pipe, now + replays)
        for line in sorted({address // CONSTANT_LINE_BYTES for address in addresses}):
            flight.finishes_at(sm.constants.fetch(line, now) + step.latency + replays)


@final
class Reading(Effect):
    def __init__(self, lanes: vec[i64], quantity: str) -> None:
        super().__init__(lanes)
        self._quantity = quantity

    def start(self, sm: SM, flight: Flight, row: int, now: int) -> None:
        warp, lanes = flight.warp, int(self.lanes[row])
        readings: dict[str, int] = {
            "clock": now,
            "nanoseconds": now * 1000 // sm.gpu.clock_mhz,
            "sm": sm.number,
            "warp": warp.block.place * len(warp.block.warps) + warp.number,
            "votes": warp.votes,
        }
        flight.deliver(lanes, readings[self._quantity].to_bytes(8, "little") * lanes.bit_count())


@final
class Sleep(Effect):
    def __init__(self, lanes: vec[i64], nanoseconds: list[int]) -> None:
        super().__init__(lanes)
        self._nanoseconds = nanoseconds

    def start(self, sm: SM, flight: Flight, row: int, now: int) -> None:
        cycles = min(self._nanoseconds[row], _LONGEST_SLEEP_NS) * sm.gpu.clock_mhz // 1000
        flight.warp.delay(now + cycles, SLEEPING)


@final
class BarrierArrival(Effect):
    def __init__(
        self, op: object, lanes: vec[i64], names: vec[i64], expected: vec[i64], votes: vec[i64], waits: bool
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
            warp.hold(BARRIER)
        complete = warp.block.barriers.arrive(
            warp.number, self._names[row], self._expected[row], self._votes[row], self._waits
        )
        sm.barrier_unit.reserve(now, 1)
        sm.open_barriers(warp.block, complete, sm.barrier_unit.free_at())
