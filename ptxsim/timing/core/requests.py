"""Accesses to global and local memory, from the moment that they issue."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Final, final

from librt.strings import BytesWriter
from librt.vecs import vec
from mypy_extensions import i64

from ptxsim.timing.core.effects import Effect
from ptxsim.timing.core.events import ticks
from ptxsim.timing.core.flights import Flight
from ptxsim.timing.core.footprints import Footprint, Placement, lanes_of, sectors_of
from ptxsim.timing.core.lines import LINE_BITS, SECTOR_BYTES, count
from ptxsim.timing.core.policies import Policy
from ptxsim.timing.core.regions import Region
from ptxsim.timing.core.stalls import SECTORS_ASKED, SECTORS_NEEDED
from ptxsim.timing.core.updates import Update

if TYPE_CHECKING:
    from ptxsim.timing.core.sm import SM

WARP_BITS: Final = 6  # a warp is known by its block's number, above its own


class GlobalEffect(Effect):
    def __init__(
        self, op: object, lanes: vec[i64], region: Region, placement: Placement, policy: Policy
    ) -> None:
        super().__init__(lanes)
        self.op = op
        self.region = region
        self.placement = placement
        self.policy = policy
        self.on_arrival: Callable[[int, int], None] | None = None  # told the row and line that reach L2

    def first_line(self, row: i64) -> i64:
        """The line from which the row's footprint counts."""
        return self.region.first_line + (self.placement.bases[row] >> LINE_BITS)

    def start(self, sm: SM, flight: Flight, row: int, now: int) -> None:
        footprint, first_line = self.placement.footprints[row], self.first_line(row)
        parts = footprint.parts()
        cycle = sm.l1.look_up(footprint, len(parts) // 2, now)
        sectors: i64 = 0
        for index in range(0, len(parts), 2):
            part = parts[index + 1]
            self.start_part(sm, flight, row, first_line + parts[index], part, cycle)
            sectors += count(sectors_of(part))
        sm.gpu.tally[flight.step.tally_at + SECTORS_ASKED] += sectors
        needed = (footprint.threads * footprint.size + SECTOR_BYTES - 1) // SECTOR_BYTES
        sm.gpu.tally[flight.step.tally_at + SECTORS_NEEDED] += min(needed, sectors)
        self.conclude(sm, flight, footprint, now)

    def start_part(self, sm: SM, flight: Flight, row: i64, line: i64, part: i64, cycle: i64) -> None:
        raise NotImplementedError

    def conclude(self, sm: SM, flight: Flight, footprint: Footprint, now: i64) -> None:
        pass


class GlobalLoad(GlobalEffect):
    """Its lanes were given the buffer's bytes when it was computed. Only a changed line corrects them."""

    def start_part(self, sm: SM, flight: Flight, row: i64, line: i64, part: i64, cycle: i64) -> None:
        sm.l1.load(self, flight, row, line, sectors_of(part), cycle)

    def conclude(self, sm: SM, flight: Flight, footprint: Footprint, now: i64) -> None:
        sm.counters.load_requests += 1
        flight.finishes_at(sm.return_bus.reserve(now, footprint.size) + sm.l1.latency)

    def serve(self, flight: Flight, row: i64, line: i64, sectors: i64, data: bytes) -> None:
        if len(data):
            footprint, nth_line = self.placement.footprints[row], line - self.first_line(row)
            lanes, values = footprint.lanes_in(nth_line, sectors), BytesWriter()
            footprint.gather(lanes, data, -(nth_line << LINE_BITS), values)
            self.correct(flight, row, lanes, values.getvalue())

    def correct(self, flight: Flight, row: i64, lanes: i64, values: bytes) -> None:
        flight.deliver(lanes, values)


class GlobalWrite(GlobalEffect):
    def __init__(self, op: object, lanes: vec[i64], region: Region, update: Update, policy: Policy) -> None:
        super().__init__(op, lanes, region, update.placement, policy)
        self.update = update


@final
class GlobalStore(GlobalWrite):
    def start_part(self, sm: SM, flight: Flight, row: i64, line: i64, part: i64, cycle: i64) -> None:
        sm.l1.store(self, flight, row, line, part, cycle)

    def conclude(self, sm: SM, flight: Flight, footprint: Footprint, now: i64) -> None:
        sm.counters.store_requests += 1


@final
class AtomicCost:
    """The ticks for which one turn of an atomic keeps the SM's link, and a slice of L2."""

    def __init__(self, settings: Mapping[str, Any], is_integer_sum: bool) -> None:
        kind = "integer" if is_integer_sum else "other"
        self.in_sm = ticks(settings[f"atomic.{kind}_sm_cycles"])
        self.in_l2 = ticks(settings[f"atomic.{kind}_l2_cycles"])
        self.merges = is_integer_sum  # ptxas makes one of a whole warp's sums into one word


@final
class GlobalAtomic(GlobalWrite):
    """Lanes that share a word take turns."""

    def __init__(
        self, op: object, lanes: vec[i64], region: Region, update: Update, policy: Policy, cost: AtomicCost
    ) -> None:
        super().__init__(op, lanes, region, update, policy)
        self.cost = cost

    def start_part(self, sm: SM, flight: Flight, row: i64, line: i64, part: i64, cycle: i64) -> None:
        footprint = self.placement.footprints[row]
        is_merged = self.cost.merges and footprint.end - footprint.start == footprint.size
        turns: i64 = 1 if is_merged else footprint.most_on_one_word(lanes_of(part))
        sm.l1.atomic(self, flight, row, line, part, turns, cycle)


@final
class LocalAccess(GlobalLoad):
    """Nobody else can see local memory, so its values need no timing. It still competes for the caches."""

    def __init__(
        self, op: object, lanes: vec[i64], region: Region, placement: Placement, policy: Policy, writes: bool
    ) -> None:
        super().__init__(op, lanes, region, placement, policy)
        self._writes = writes

    def start_part(self, sm: SM, flight: Flight, row: i64, line: i64, part: i64, cycle: i64) -> None:
        sm.counters.local_sectors += count(sectors_of(part))
        if self._writes:
            sm.l1.spill(self, flight, row, line, sectors_of(part), cycle)
        else:
            sm.l1.load(self, flight, row, line, sectors_of(part), cycle)

    def conclude(self, sm: SM, flight: Flight, footprint: Footprint, now: i64) -> None:
        pass

    def serve(self, flight: Flight, row: i64, line: i64, sectors: i64, data: bytes) -> None:
        """Its lines hold none of its values."""


@final
class Request:
    """One warp's access, as those who watch the caches see it."""

    def __init__(self, effect: GlobalEffect, row: i64, sm: i64, issuer: i64, issued_at: i64) -> None:
        self.effect = effect
        self.row = row
        self.sm = sm
        self.block = issuer >> WARP_BITS
        self.warp = issuer & (1 << WARP_BITS) - 1
        self.issued_at = issued_at


def issuer_of(flight: Flight) -> i64:
    return flight.warp.block.number << WARP_BITS | flight.warp.number


def request_of(effect: GlobalEffect, flight: Flight, row: i64) -> Request:
    return Request(effect, row, flight.warp.block.sm.number, issuer_of(flight), flight.issued_at)
