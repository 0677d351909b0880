"""An SM's L1: sectored, write-through, and not coherent. It serves its own bytes, however old.

The rules that it follows are in docs/memory-model.md.
"""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64

from ptxsim.timing.core.coalescer import AccessPattern
from ptxsim.timing.core.event_queue import Inert
from ptxsim.timing.core.in_flight import InFlight
from ptxsim.timing.core.lines import ALL_SECTORS, blend_sectors, count
from ptxsim.timing.core.links import FRACTION_BITS, ticks
from ptxsim.timing.core.machine_ops import MachineOp
from ptxsim.timing.core.stalls import LONG_SCOREBOARD, SECTORS_HIT
from ptxsim.timing.core.warp import Multiprocessor, Warp
from ptxsim.timing.memory.cache_events import GROUP, OWN, Cause, StaleHit, Tap
from ptxsim.timing.memory.cache_line import CacheLine
from ptxsim.timing.memory.group import GroupCache, RelayedMSHR
from ptxsim.timing.memory.hierarchy import Hierarchy
from ptxsim.timing.memory.interconnect import Port
from ptxsim.timing.memory.mshr import MSHR
from ptxsim.timing.memory.packets import AtomicPacket, SpillPacket, StorePacket, WritePacket, as_of
from ptxsim.timing.memory.requests import LocalAccess, Read, Request, Write
from ptxsim.timing.memory.tag_array import TagArray

_LINES_AT_ONCE: Final = 2  # so an access that straddles two costs no more
_FEWEST_STORES: Final = 16  # that are kept before those that have arrived are swept out


@final
class L1:
    """Fully associative."""

    def __init__(self, memory: Hierarchy, sm: Multiprocessor, group: GroupCache | None) -> None:
        grid = memory.grid
        self._grid: Final = grid
        settings = grid.settings
        self._memory: Final = memory
        self._counters: Final = grid.counters
        self._capacity: i64 = memory.l1_lines
        self._lines = TagArray()
        self.latency: i64 = settings.l1.latency
        self._data_stage: Final = sm.data_stage
        self._tag_ticks = ticks(1 / settings.l1.tags_per_cycle)
        self._most_merges: i64 = settings.l1.merges
        self._tap: Final[Tap | None] = memory.tap
        self._stores: list[StorePacket] = []  # every one that has yet to arrive, and some that have
        self._stores_room: i64 = _FEWEST_STORES
        self._relays: dict[int, Warp] = {}  # by line, the last whose wide acq_rel atomic is in flight
        self.group: Final[GroupCache | None] = group
        self.port: Final = Port(memory, sm, None if group is None else group.last_arrival)

    def held(self, line: int, sector: int) -> bytes:
        """The line that a sector is served from; empty if there is none."""
        copy = self._lines.get(line)
        while copy is not None and not copy.held >> sector & 1:
            copy = copy.earlier
        if copy is None or copy.data is None or copy.back_at > self.port.events.now:
            return b""
        return copy.read.region.spelled_out(line, copy.data)

    def invalidate(self) -> None:
        """Misses in flight still serve the loads that wait for them, and no others."""
        if self._lines.count:
            self._lines = TagArray()
        if self.group is not None:
            self.group.invalidate()

    def close(self) -> None:
        self.invalidate()
        self._stores.clear()
        self._relays.clear()

    def acquire(self, warp: Warp, op: object, lanes: i64) -> None:
        """Invalidate, and tell the tap what is lost."""
        tap, group = self._tap, self.group
        if self._relays:
            self._relays = {line: other for line, other in self._relays.items() if other is not warp}
        if tap is None:
            self.invalidate()
            return
        lost = [(OWN, line, copy.cancel()) for line in tap.lines if (copy := self._lines.get(line))]
        if group is not None:
            lost += [(GROUP, line, group.claimed(line)) for line in tap.lines]
        self.invalidate()
        tell, cause = tap.tell, Cause(op, self.port.sm, warp.block.number, warp.number, lanes, None)
        for level, line, sectors in lost:
            tell("invalidation", level, line, sectors, cause)

    def preload(self, nobody: Read, line: i64) -> None:
        self._plant(nobody, line, ALL_SECTORS)
        nobody.region.readers.note(line, self.port.cache)

    def look_up(self, pattern: AccessPattern, lines: i64, now: i64) -> i64:
        """Pass a warp's access through the tags and the banks, and return when it has passed."""
        stage = self._data_stage
        duration = max(
            pattern.wavefronts() * stage.unit, stage.unit + (lines - _LINES_AT_ONCE) * self._tag_ticks
        )
        self._counters.l1_wavefronts += pattern.wavefronts()
        return stage.occupy(now, duration) + max((duration >> FRACTION_BITS) - 1, 0)

    def load(self, request: Read, flight: InFlight, line: i64, sectors: i64, cycle: i64) -> None:
        policy, missing = request.policy, sectors
        latest = self._lines.get(line)
        if latest is not None and policy.may_hit:
            latest.is_used = not policy.streams
            missing = self._serve_from(latest, request, flight, sectors)
        self._see("load miss", line, missing, request)
        if latest is not None and (policy.drops or (missing and policy.allocates)):
            self._drop(latest, sectors if policy.drops else missing, request)
        flight.finishes_at(cycle + self.latency)
        self._grid.pc_counters[flight.op.counters_at + SECTORS_HIT] += count(sectors & ~missing)
        if not isinstance(request, LocalAccess):
            self._counters.load_sectors += count(sectors)
            self._counters.load_sector_hits += count(sectors & ~missing)
        if not missing:
            return

        if self.group is None:
            miss = MSHR(self.port, request, flight, line, missing)
            if policy.allocates:
                self._install(miss.copy, missing, latest)
            self.port.send_load(miss, cycle)
            flight.performed_at = max(flight.performed_at, miss.arrives_at)
        else:
            relayed = RelayedMSHR(self.port, request, flight, line, missing)
            if policy.allocates:
                self._install(relayed.copy, missing, latest)
            self.group.load(relayed, flight, policy.below or policy, cycle)

    def store(self, request: Write, flight: InFlight, line: i64, part: i64, cycle: i64) -> None:
        packet = StorePacket(self.port, request, flight, line, part)
        latest = self._lines.get(line)
        copy = None if request.policy.drops else latest
        while copy is not None:
            if copy.held & packet.sectors:
                copy.absorb(packet)
                self._counters.store_sector_hits += count(copy.held & packet.sectors)
            copy = copy.earlier
        self._counters.store_sectors += count(packet.sectors)
        if len(self._stores) >= self._stores_room:
            self._stores = [store for store in self._stores if not store.has_arrived]
            self._stores_room = 2 * len(self._stores) + _FEWEST_STORES
        self._stores.append(packet)
        self._pass_on(packet, latest if request.policy.drops else None)
        self.port.send_store(packet, count(packet.sectors), cycle)
        flight.performed_at = max(flight.performed_at, packet.arrives_at)

    def atomic(self, request: Write, flight: InFlight, line: i64, part: i64, turns: i64, cycle: i64) -> None:
        op = flight.op
        packet = AtomicPacket(self.port, request, flight, line, part, turns * op.atomic_in_l2)
        sectors, least_ticks = count(packet.sectors), turns * op.atomic_in_sm
        self.drop_copies(packet)
        if op.drains and op.invalidates:
            self._relays[line] = flight.warp
            self.port.send_relay(packet, sectors, least_ticks, op.is_system_wide, cycle)
        else:
            self.port.send_write(packet, sectors, least_ticks, cycle)
        flight.performed_at = max(flight.performed_at, packet.arrives_at)

    def follows_relay(self, request: Request) -> bool:
        """Whether it may read what an `acq_rel` atomic wrote, before that one has emptied the L1."""
        if not self._relays:
            return False
        parts = request.pattern.parts()
        return any(request.first_line + parts[index] in self._relays for index in range(0, len(parts), 2))

    def spill(self, request: LocalAccess, line: i64, sectors: i64, cycle: i64) -> None:
        """Unlike a global store, a local one allocates."""
        latest = self._lines.get(line)
        missing = sectors if latest is None else sectors & ~latest.claimed()
        if missing:
            self._plant(request, line, missing)
        self.port.send_write(SpillPacket(self.port, request, line, sectors), count(sectors), 0, cycle)

    def drop_copies(self, packet: WritePacket) -> None:
        """Pass a write by, dropping what it outdates."""
        self._pass_on(packet, self._lines.get(packet.line))

    def _pass_on(self, packet: WritePacket, to_drop: CacheLine | None) -> None:
        if self._tap is not None:
            self._tap.see(packet.event(), OWN, packet.line, packet.sectors, packet.request)
        if to_drop is not None:
            self._drop(to_drop, packet.sectors, packet.request)
        if self.group is not None:
            self.group.drop(packet.line, packet.sectors, packet.request)

    def _serve_from(self, latest: CacheLine, request: Read, flight: InFlight, sectors: i64) -> i64:
        """Serve what is here or on its way, and return the sectors that are left."""
        copy: CacheLine | None = latest
        while copy is not None and sectors:
            found, is_back = copy.held & sectors, copy.back_at <= flight.issued_at
            if found and (is_back or copy.merges < self._most_merges):
                sectors &= ~found
                if not is_back:
                    copy.merges += 1
                copy.serve(request, flight, found, self.latency)
                if request.region.is_written:
                    self._notice_staleness(copy, found, request, flight)
                self._see("load hit" if is_back else "load merge", copy.line, found, request)
            copy = copy.earlier
        return sectors

    def _plant(self, request: Read, line: i64, sectors: i64) -> None:
        copy = CacheLine(request, line)
        copy.data, copy.back_at = request.region.snapshot(line), 0
        self._install(copy, sectors, self._lines.get(line))

    def _install(self, copy: CacheLine, sectors: i64, latest: CacheLine | None) -> None:
        copy.held = sectors
        if latest is not None:
            copy.is_used, copy.earlier = latest.is_used, latest.still_held()
        elif self._lines.count >= self._capacity:
            victim = self._lines.evict()
            if self._tap is not None:
                self._tap.see("eviction", OWN, victim.line, victim.cancel(), copy.read)
        self._lines.put(copy, copy.read.policy.streams)

    def _drop(self, latest: CacheLine, sectors: i64, request: Request) -> None:
        dropped = sectors & latest.claimed()
        copy: CacheLine | None = latest
        while copy is not None:
            copy.held &= ~sectors
            copy = copy.earlier
        self._see("drop", latest.line, dropped, request)

    def _see(self, event: str, line: i64, sectors: i64, request: Request) -> None:
        if self._tap is not None:
            self._tap.see(event, OWN, line, sectors, request)

    def _notice_staleness(self, copy: CacheLine, sectors: i64, request: Read, flight: InFlight) -> None:
        region, line = request.region, copy.line
        missed = region.missed(line)
        if not (missed or region.has_outside_writes) or copy.data is None:
            return
        seen, current = region.spelled_out(line, copy.data), region.value(line)
        if blend_sectors(seen, current, sectors) == seen:
            return
        if self.port.lookahead:
            current, missed = as_of(request.issued_at, current, missed)
        for store in self._stores:  # the SM's own stores are never stale
            if store.line == line and not store.has_arrived:
                current = store.over(current)
        current = blend_sectors(seen, current, sectors)
        if current != seen:
            syncs, loaded_by = flight.warp.block.syncs, copy.loaders()
            self._memory.on_stale_hit(StaleHit(request, syncs, OWN, line, seen, current, missed, loaded_by))


@final
class Acquisition(Inert):
    """An acquire has its value: only now may later accesses issue, into an empty L1."""

    def __init__(self, l1: L1, warp: Warp, op: MachineOp, lanes: i64) -> None:
        self._l1: Final = l1
        self._warp: Final = warp
        self._op: Final = op
        self._lanes = lanes
        warp.hold(op.stall_reason if op.stall else LONG_SCOREBOARD)

    def fire(self, now: int) -> None:
        warp = self._warp
        self._l1.acquire(warp, self._op.ir_op, self._lanes)
        warp.release(now)
        warp.sm.land(warp, now)
