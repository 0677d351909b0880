"""A cache that a group of SMs shares, between their own caches and L2, as RDNA's L1 is.

It only ever holds what L2 once held: writes pass it by and drop its copy. It is looked up when an access
issues, and the whole group's packets for one line reach L2 in that order.
"""

from __future__ import annotations

from collections import OrderedDict
from typing import TYPE_CHECKING

from ptxsim.timing.core.interconnect import Packet
from ptxsim.timing.core.l2 import Cell
from ptxsim.timing.core.lines import ALL_SECTORS, SECTORS, blend_sectors, count
from ptxsim.timing.core.policies import Policy
from ptxsim.timing.core.requests import Request
from ptxsim.timing.core.sightings import GROUP, StaleHit

if TYPE_CHECKING:
    from ptxsim.timing.core.gpu import GPU
    from ptxsim.timing.core.l1 import Fill


class Supply:
    """One read of L2. Sectors refer to it from when it is sent, so a late one can overwrite nothing."""

    def __init__(self, request: Request | None, data: bytes) -> None:
        self.request = request
        self.data = data
        self.is_back = bool(data)
        self.awaited_by: list[tuple[Errand, int]] = []  # each with the sectors that it wants


class Errand:
    """Gathers the sectors for a fill of an SM's cache."""

    def __init__(self, fill: Fill, cycle: int, latency: int) -> None:
        self._fill = fill
        self._cycle = cycle
        self._latency = latency
        self._data = b""
        self._unread = fill.sectors
        self._away = fill.sectors

    def draw_on(self, supply: Supply, sectors: int) -> None:
        if supply.data:
            self.read(supply.data, sectors)
        if supply.is_back:
            self.back(sectors, self._cycle)
        else:
            supply.awaited_by.append((self, sectors))

    def read(self, data: bytes, sectors: int) -> None:
        self._data = blend_sectors(self._data, data, sectors) if self._data else data
        self._unread &= ~sectors
        if not self._unread:
            self._fill.supply(self._data)

    def back(self, sectors: int, now: int) -> None:
        self._away &= ~sectors
        if not self._away:
            self._fill.port.answer(self._fill, max(now, self._cycle) + self._latency)


class SupplyPacket(Packet):
    def __init__(self, group: GroupCache, fill: Fill, sectors: int, supply: Supply) -> None:
        super().__init__(fill.port, fill.request, fill.cell, sectors)
        self._group = group
        self._supply = supply

    def reach_l2(self, now: int) -> int:
        self._supply.data = self.cell.data
        for errand, sectors in self._supply.awaited_by:
            errand.read(self.cell.data, sectors)
        return self.port.l2.read(self.cell, self.sectors, now)

    def reach_sm(self, done_at: int) -> None:
        supply, tap = self._supply, self.port.tap
        supply.is_back = True
        for errand, sectors in supply.awaited_by:
            errand.back(sectors, self.port.calendar.now)
        supply.awaited_by.clear()
        if tap is not None:
            tap.see("fill", GROUP, self.cell.line, self._group.sectors_from(supply, self.cell), self.request)


class GroupCache:
    def __init__(self, gpu: GPU, number: int) -> None:
        self.number = number
        self.last_arrival: dict[int, int] = {}
        self._gpu = gpu
        self._tap = gpu.tap
        self._latency: int = gpu.settings["group.latency"]
        self._lines: OrderedDict[int, list[Supply | None]] = OrderedDict()  # the least recently used first

    def invalidate(self) -> None:
        self._lines.clear()

    def preload(self, cell: Cell) -> None:
        supply: Supply | None = Supply(None, cell.data)
        self._lines[cell.line] = [supply] * SECTORS
        cell.note_many_readers()

    def held(self, line: int, sector: int) -> bytes:
        """The line that a sector is served from; empty if there is none."""
        supplies = self._lines.get(line)
        supply = None if supplies is None else supplies[sector]
        return supply.data if supply is not None and supply.is_back else b""

    def claimed(self, line: int) -> int:
        """The sectors that are here or on their way."""
        supplies = self._lines.get(line)
        return 0 if supplies is None else ALL_SECTORS & ~_sectors_of(supplies, None)

    def sectors_from(self, supply: Supply, cell: Cell) -> int:
        return _sectors_of(self._lines.get(cell.line, []), supply)

    def drop(self, line: int, sectors: int, request: Request) -> None:
        supplies = self._lines.get(line)
        if supplies is not None:
            dropped = sectors & ~_sectors_of(supplies, None)
            _assign(supplies, sectors, None)
            self._see("drop", line, dropped, request)

    def load(self, fill: Fill, policy: Policy, cycle: int, loaded_by: list[Request | None]) -> None:
        """Get an SM's fill its sectors, and note in `loaded_by` whose load first fetched each."""
        request, line = fill.request, fill.cell.line
        errand, missing = Errand(fill, cycle, self._latency), fill.sectors
        fill.cell.note_many_readers()
        fill.port.track(fill)
        if policy.may_hit and line in self._lines:
            self._lines.move_to_end(line)
            missing = self._serve(errand, fill, loaded_by)
        self._gpu.counters.group_sectors += count(fill.sectors)
        self._gpu.counters.group_sector_hits += count(fill.sectors & ~missing)
        self._see("load miss", line, missing, request)
        if policy.drops:
            self.drop(line, fill.sectors, request)
        if missing:
            self._fetch(errand, fill, missing, policy, cycle)
        if policy.streams and line in self._lines:
            self._lines.move_to_end(line, False)

    def _serve(self, errand: Errand, fill: Fill, loaded_by: list[Request | None]) -> int:
        """Serve what is here or on its way, and return the sectors that are left."""
        cell, missing = fill.cell, fill.sectors
        supplies = self._lines[cell.line]
        for sector, supply in enumerate(supplies):
            if supply is None or not missing >> sector & 1:
                continue
            sectors = missing & _sectors_of(supplies, supply)
            missing &= ~sectors
            for each in range(SECTORS):
                if sectors >> each & 1:
                    loaded_by[each] = supply.request
            errand.draw_on(supply, sectors)
            self._see("load hit" if supply.is_back else "load merge", cell.line, sectors, fill.request)
            if supply.data and cell.missed is not None:
                current = blend_sectors(supply.data, cell.data, sectors)
                if current != supply.data:
                    missed = list(cell.missed.values())
                    self._gpu.on_stale_hit(
                        StaleHit(fill.request, GROUP, cell.line, supply.data, current, missed, loaded_by)
                    )
        return missing

    def _fetch(self, errand: Errand, fill: Fill, sectors: int, policy: Policy, cycle: int) -> None:
        supply, line = Supply(fill.request, b""), fill.cell.line
        errand.draw_on(supply, sectors)
        if policy.allocates:
            if line not in self._lines:
                self._make_room(fill.request)
                self._lines[line] = [None] * SECTORS
            _assign(self._lines[line], sectors, supply)
        fill.port.send(SupplyPacket(self, fill, sectors, supply), 1, cycle)

    def _make_room(self, request: Request) -> None:
        if len(self._lines) >= self._gpu.group_lines:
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
