"""A cache that a group of SMs shares, between their own caches and L2, as RDNA's L1 is.

It only ever holds what L2 once held: writes pass it by and drop its copy. It is looked up when an access
issues, and the whole group's packets for one line reach L2 in that order.
"""

from __future__ import annotations

from collections import OrderedDict

from mypy_extensions import i64

from ptxsim.timing.core.event_queue import NEVER, Inert
from ptxsim.timing.core.in_flight import InFlight
from ptxsim.timing.core.lines import ALL_SECTORS, SECTORS, blend_sectors, count
from ptxsim.timing.core.policies import Policy
from ptxsim.timing.core.sync_history import SyncHistory
from ptxsim.timing.memory.cache_events import GROUP, StaleHit
from ptxsim.timing.memory.hierarchy import Hierarchy
from ptxsim.timing.memory.interconnect import Port
from ptxsim.timing.memory.mshr import MSHR
from ptxsim.timing.memory.packets import Packet
from ptxsim.timing.memory.regions import SEVERAL, Region
from ptxsim.timing.memory.requests import Read, Request


class Supply:
    """One read of L2. Sectors refer to it from when it is sent, so a late one can overwrite nothing."""

    def __init__(self, request: Request | None, data: bytes) -> None:
        self.request = request
        self.data = data
        self.arrives_at = 0
        self.back_at = 0 if data else NEVER
        self.awaited_by: list[tuple[RelayedMSHR, int]] = []  # each with the sectors that it wants


class RelayedMSHR(MSHR):
    """A miss of an SM's cache that gathers its sectors from the group's."""

    def __init__(self, port: Port, request: Read, flight: InFlight, line: i64, sectors: i64) -> None:
        super().__init__(port, request, flight, line, sectors)
        self.loaded_by: list[Request | None] = [None] * SECTORS
        self.copy.relayed_from = self.loaded_by
        self.ready_at = 0
        self.latency = 0
        self._gathered = b""
        self._unread = sectors

    def draw_on(self, supply: Supply, sectors: int) -> None:
        for sector in range(SECTORS):
            if sectors >> sector & 1:
                self.loaded_by[sector] = supply.request
        if not supply.data:
            supply.awaited_by.append((self, sectors))
            self.port.note_tracked(supply.arrives_at)
            return
        self._gathered = blend_sectors(self._gathered or supply.data, supply.data, sectors)
        self.ready_at = max(self.ready_at, supply.back_at)
        self._unread &= ~sectors
        if not self._unread:
            self.fill(self._gathered, self.ready_at + self.latency)


class SupplyPacket(Packet):
    def __init__(self, group: GroupCache, miss: MSHR, sectors: int, supply: Supply) -> None:
        super().__init__(miss.port, miss.request, miss.line, sectors)
        self._group = group
        self._supply = supply

    def reach_l2(self, now: i64) -> None:
        port, supply, region, line = self.port, self._supply, self.request.region, self.line
        streams = self.request.policy.streams_in_l2
        leaves_at = self.l2().read(region.tags, line, self.sectors, port.side, streams, now)
        supply.data, supply.back_at = region.value(line), port.reply(self, leaves_at, 0, now)
        waiting, supply.awaited_by = supply.awaited_by, []
        for miss, sectors in waiting:
            miss.draw_on(supply, sectors)
        port.complete_load(self, supply.back_at)
        if port.tap is not None and line in port.tap.lines:
            port.events.add(supply.back_at, _Return(self._group, supply, self))


class _Return(Inert):
    def __init__(self, group: GroupCache, supply: Supply, packet: Packet) -> None:
        self._group = group
        self._supply = supply
        self._packet = packet

    def fire(self, now: int) -> None:
        self._group.announce(self._supply, self._packet.line, self._packet.request)


class GroupCache:
    def __init__(self, memory: Hierarchy, number: int) -> None:
        self.number = number
        self.last_arrival: dict[int, int] = {}
        self._memory = memory
        self._grid = grid = memory.grid
        self._tap = memory.tap
        self._latency: int = grid.settings.group.latency
        self._lines: OrderedDict[int, list[Supply | None]] = OrderedDict()  # the least recently used first

    def invalidate(self) -> None:
        self._lines.clear()

    def preload(self, region: Region, line: int) -> None:
        supply: Supply | None = Supply(None, region.value(line))
        self._lines[line] = [supply] * SECTORS
        region.readers.note(line, SEVERAL)

    def held(self, line: int, sector: int) -> bytes:
        """The line that a sector is served from; empty if there is none."""
        supplies = self._lines.get(line)
        supply = None if supplies is None else supplies[sector]
        return supply.data if supply is not None and supply.back_at <= self._grid.events.now else b""

    def claimed(self, line: int) -> int:
        """The sectors that are here or on their way."""
        supplies = self._lines.get(line)
        return 0 if supplies is None else ALL_SECTORS & ~_sectors_of(supplies, None)

    def announce(self, supply: Supply, line: int, request: Request) -> None:
        self._see("fill", line, _sectors_of(self._lines.get(line, []), supply), request)

    def drop(self, line: int, sectors: int, request: Request) -> None:
        supplies = self._lines.get(line)
        if supplies is not None:
            dropped = sectors & ~_sectors_of(supplies, None)
            _assign(supplies, sectors, None)
            self._see("drop", line, dropped, request)

    def load(self, miss: RelayedMSHR, flight: InFlight, policy: Policy, cycle: int) -> None:
        request, line, missing = miss.request, miss.line, miss.sectors
        miss.ready_at, miss.latency = cycle, self._latency
        miss.request.region.readers.note(line, SEVERAL)
        miss.port.track_load(miss, cycle)
        if policy.may_hit and line in self._lines:
            self._lines.move_to_end(line)
            missing = self._serve(miss, request, flight.warp.block.syncs)
        self._grid.counters.group_sectors += count(miss.sectors)
        self._grid.counters.group_sector_hits += count(miss.sectors & ~missing)
        self._see("load miss", line, missing, request)
        if policy.drops:
            self.drop(line, miss.sectors, request)
        if missing:
            self._fetch(miss, flight, missing, policy, cycle)
        if policy.streams and line in self._lines:
            self._lines.move_to_end(line, False)

    def _serve(self, miss: RelayedMSHR, request: Request, syncs: SyncHistory) -> int:
        """Serve what is here or on its way, and return the sectors that are left."""
        region, line, missing = miss.request.region, miss.line, miss.sectors
        supplies = self._lines[line]
        for sector, supply in enumerate(supplies):
            if supply is None or not missing >> sector & 1:
                continue
            sectors = missing & _sectors_of(supplies, supply)
            missing &= ~sectors
            miss.draw_on(supply, sectors)
            is_back = supply.back_at <= request.issued_at
            self._see("load hit" if is_back else "load merge", line, sectors, request)
            missed = region.missed(line)
            if supply.data and (missed or region.has_outside_writes):
                current = blend_sectors(supply.data, region.value(line), sectors)
                if current != supply.data:
                    hit = StaleHit(request, syncs, GROUP, line, supply.data, current, missed, miss.loaded_by)
                    self._memory.on_stale_hit(hit)
        return missing

    def _fetch(self, miss: RelayedMSHR, flight: InFlight, sectors: int, policy: Policy, cycle: int) -> None:
        supply, line = Supply(miss.request, b""), miss.line
        miss.draw_on(supply, sectors)
        if policy.allocates:
            if line not in self._lines:
                self._make_room(miss.request)
                self._lines[line] = [None] * SECTORS
            _assign(self._lines[line], sectors, supply)
        packet = SupplyPacket(self, miss, sectors, supply)
        miss.port.send_load(packet, cycle)
        supply.arrives_at = packet.arrives_at
        flight.performed_at = max(flight.performed_at, packet.arrives_at)

    def _make_room(self, request: Request) -> None:
        if len(self._lines) >= self._memory.group_lines:
            victim = next(iter(self._lines))
            sectors = self.claimed(victim)
            del self._lines[victim]
            self._see("eviction", victim, sectors, request)

    def _see(self, event: str, line: int, sectors: int, request: Request) -> None:
        if self._tap is not None:
            self._tap.see(event, GROUP, line, sectors, request)


def _sectors_of(supplies: list[Supply | None], supply: Supply | None) -> int:
    return sum([1 << sector for sector, each in enumerate(supplies) if each is supply])


def _assign(supplies: list[Supply | None], sectors: int, supply: Supply | None) -> None:
    for sector in range(SECTORS):
        if sectors >> sector & 1:
            supplies[sector] = supply
