"""An SM's L1: sectored, write-through, and not coherent. It serves its own bytes, however old.

The rules that it follows are in docs/memory-model.md.
"""

from __future__ import annotations

from collections import OrderedDict
from typing import TYPE_CHECKING

from ptxsim.timing.core.group import GroupCache
from ptxsim.timing.core.interconnect import AtomicPacket, Packet, Port, StorePacket, WritePacket
from ptxsim.timing.core.l2 import Cell
from ptxsim.timing.core.lines import ALL_SECTORS, SECTORS, blend, blend_sectors, count
from ptxsim.timing.core.policies import Policy
from ptxsim.timing.core.requests import Request, Update
from ptxsim.timing.core.sightings import GROUP, OWN, Cause, StaleHit, Tap
from ptxsim.timing.core.warp import Warp

if TYPE_CHECKING:
    from ptxsim.timing.core.gpu import GPU


class Copy:
    """A line of the L1."""

    def __init__(self, cell: Cell) -> None:
        self.cell = cell
        self.data = b""
        self.valid = 0
        self.fills: list[Fill] = []
        self.loaded_by: list[Request | None] = [None] * SECTORS

    def claimed(self) -> int:
        """The sectors that are here or on their way."""
        sectors = self.valid
        for fill in self.fills:
            sectors |= fill.wanted
        return sectors


class Waiter:
    def __init__(self, request: Request, part: int, sectors: int, stores_before: int) -> None:
        self.request = request
        self.part = part
        self.sectors = sectors
        self.stores_before = stores_before


class Fill(Packet):
    """A read of the next level. Later loads of its sectors merge into it, until it is cancelled."""

    def __init__(self, l1: L1, request: Request, cell: Cell, sectors: int, copy: Copy | None) -> None:
        super().__init__(l1.port, request, cell, sectors)
        self._l1 = l1
        self._copy = copy
        self.wanted = sectors if copy else 0  # the sectors that have not been cancelled
        self.stores: list[StorePacket] = []  # the SM's own since, which L2 will not have had yet
        self.data = b""
        self._waiters: list[Waiter] = []

    def join(self, request: Request, part: int, sectors: int) -> None:
        waiter = Waiter(request, part, sectors, len(self.stores))
        self._waiters.append(waiter)
        request.expect_reply()
        if self.data:
            self._serve(waiter)

    def data_after(self, stores: int) -> bytes:
        data = self.data
        for index in range(stores):
            data = blend(data, self.stores[index].data, self.stores[index].mask)
        return data

    def _serve(self, waiter: Waiter) -> None:
        waiter.request.take(waiter.part, self.data_after(waiter.stores_before), waiter.sectors)
        waiter.request.served()

    def supply(self, data: bytes) -> None:
        self.data = data
        for waiter in self._waiters:
            self._serve(waiter)

    def reach_l2(self, now: int) -> int:
        if self.wanted:
            self.cell.note_reader(self.port.sm)
        self.supply(self.cell.data)
        return self.port.l2.read(self.cell, self.sectors, now)

    def reply_sectors(self) -> int:
        return count(self.sectors)

    def reach_sm(self, done_at: int) -> None:
        copy = self._copy
        if copy is not None:
            copy.fills.remove(self)
            if self.wanted:
                data = self.data_after(len(self.stores))
                copy.data = blend_sectors(copy.data, data, self.wanted) if copy.valid else data
                copy.valid |= self.wanted
                tap = self.port.tap
                if tap is not None and self._l1.has(copy):
                    tap.see("fill", OWN, self.cell.line, self.wanted, self.request)
        for waiter in self._waiters:
            waiter.request.flight.finished(done_at)


class L1:
    def __init__(self, gpu: GPU, sm: int) -> None:
        self._gpu = gpu
        self._counters = gpu.counters
        self._capacity = gpu.l1_lines
        self._copies: OrderedDict[int, Copy] = OrderedDict()  # the least recently used first
        self.latency: int = gpu.settings["l1.latency"]
        self._tap: Tap | None = gpu.tap
        group = gpu.group_of(sm)
        self.group: GroupCache | None = group
        self.port = Port(gpu, sm, None if group is None else group.last_arrival)

    def has(self, copy: Copy) -> bool:
        return self._copies.get(copy.cell.line) is copy

    def held(self, line: int, sector: int) -> bytes:
        """The line that a sector is served from; empty if there is none."""
        copy = self._copies.get(line)
        return copy.data if copy is not None and copy.valid >> sector & 1 else b""

    def invalidate(self) -> None:
        """Fills in flight end up in copies that nothing refers to, which cancels them."""
        self._copies.clear()
        if self.group is not None:
            self.group.invalidate()

    def acquire(self, warp: Warp, op: object, lanes: int) -> None:
        """Invalidate, and tell the tap what is lost."""
        tap, group = self._tap, self.group
        if tap is None:
            self.invalidate()
            return
        lost = [(OWN, line, self._copies[line].claimed()) for line in tap.lines if line in self._copies]
        if group is not None:
            lost += [(GROUP, line, group.claimed(line)) for line in tap.lines]
        self.invalidate()
        tell = tap.tell
        for level, line, sectors in lost:
            tell("invalidation", level, line, sectors, Cause(warp, op, lanes, None))

    def preload(self, line: int) -> None:
        copy = self._copies[line] = Copy(self.port.l2.cell(line))
        copy.data, copy.valid = copy.cell.data, ALL_SECTORS
        copy.cell.note_reader(self.port.sm)

    def load(self, request: Request, part: int, policy: Policy, cycle: int) -> None:
        parts = request.effect.parts
        line, sectors = parts.lines[part], parts.sectors[part]
        copy = self._copies.get(line)
        missing = sectors
        if copy is not None and policy.may_hit:
            self._copies.move_to_end(line)
            missing = self._serve_from(copy, request, part, sectors)
            if policy.streams:
                self._copies.move_to_end(line, False)
        if self._tap is not None:
            self._tap.see("load miss", OWN, line, missing, request)
        if copy is not None and policy.drops:
            self._drop(copy, sectors, request)
        request.flight.finishes_at(cycle + self.latency)
        self._counters.load_sectors += count(sectors)
        self._counters.load_sector_hits += count(sectors & ~missing)
        if not missing:
            return

        cell = self.port.l2.cell(line) if copy is None else copy.cell
        if not policy.allocates:
            copy = None
        elif copy is None:
            copy = self._allocate(cell, request)
            if policy.streams:
                self._copies.move_to_end(line, False)
        fill = Fill(self, request, cell, missing, copy)
        fill.join(request, part, missing)
        if copy is not None:
            copy.fills.append(fill)
            for sector in range(SECTORS):
                if missing >> sector & 1:
                    copy.loaded_by[sector] = request
        if self.group is None:
            self.port.send(fill, 1, cycle)
        else:
            self.group.load(fill, policy.below or policy, cycle, (copy or Copy(cell)).loaded_by)

    def store(
        self, request: Request, part: int, mask: bytes, data: bytes, policy: Policy, cycle: int
    ) -> None:
        parts = request.effect.parts
        line, sectors = parts.lines[part], parts.sectors[part]
        packet = StorePacket(self.port, request, self.port.l2.cell(line), sectors, mask, data)
        copy = self._copies.get(line)
        if copy is not None and not policy.drops:
            if copy.valid & sectors:
                copy.data = blend(copy.data, data, mask)
            for fill in copy.fills:
                fill.stores.append(packet)
            self._counters.store_sector_hits += count(copy.valid & sectors)
        self._counters.store_sectors += count(sectors)
        self._write_through(packet, copy if policy.drops else None, cycle)

    def atomic(self, request: Request, part: int, mask: bytes, update: Update, cycle: int) -> None:
        parts = request.effect.parts
        line, sectors = parts.lines[part], parts.sectors[part]
        packet = AtomicPacket(self.port, request, self.port.l2.cell(line), sectors, mask, part, update)
        self._write_through(packet, self._copies.get(line), cycle)

    def _write_through(self, packet: WritePacket, to_drop: Copy | None, cycle: int) -> None:
        line, sectors, request = packet.cell.line, packet.sectors, packet.request
        if self._tap is not None:
            self._tap.see(packet.event(), OWN, line, sectors, request)
        if to_drop is not None:
            self._drop(to_drop, sectors, request)
        if self.group is not None:
            self.group.drop(line, sectors, request)
        self.port.send(packet, count(sectors), cycle)

    def _serve_from(self, copy: Copy, request: Request, part: int, sectors: int) -> int:
        """Serve what the copy has or is about to get, and return the sectors that are left."""
        present = sectors & copy.valid
        if present:
            request.take(part, copy.data, present)
            self._notice_staleness(copy, copy.data, request, present)
            if self._tap is not None:
                self._tap.see("load hit", OWN, copy.cell.line, present, request)
        missing = sectors & ~present
        for fill in copy.fills:
            coming = missing & fill.wanted
            if coming:
                fill.join(request, part, coming)
                missing &= ~coming
                if self._tap is not None:
                    self._tap.see("load merge", OWN, copy.cell.line, coming, request)
                if fill.data:
                    self._notice_staleness(copy, fill.data_after(len(fill.stores)), request, coming)
        return missing

    def _allocate(self, cell: Cell, request: Request) -> Copy:
        if len(self._copies) >= self._capacity:
            victim: Copy = self._copies.popitem(False)[1]
            if self._tap is not None:
                self._tap.see("eviction", OWN, victim.cell.line, victim.claimed(), request)
        copy = self._copies[cell.line] = Copy(cell)
        return copy

    def _drop(self, copy: Copy, sectors: int, request: Request) -> None:
        dropped = sectors & copy.claimed()
        copy.valid &= ~sectors
        for fill in copy.fills:
            fill.wanted &= ~sectors
        if self._tap is not None:
            self._tap.see("drop", OWN, copy.cell.line, dropped, request)

    def _notice_staleness(self, copy: Copy, seen: bytes, request: Request, sectors: int) -> None:
        cell = copy.cell
        if cell.missed is None or blend_sectors(seen, cell.data, sectors) == seen:
            return
        current = cell.data
        for packet in self.port.in_flight.values():  # the SM's own stores are never stale
            if packet.cell is cell and isinstance(packet, StorePacket) and not packet.has_arrived:
                current = blend(current, packet.data, packet.mask)
        current = blend_sectors(seen, current, sectors)
        if current != seen:
            missed = list(cell.missed.values())
            self._gpu.on_stale_hit(StaleHit(request, OWN, cell.line, seen, current, missed, copy.loaded_by))
