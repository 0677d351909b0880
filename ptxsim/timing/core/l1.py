"""An SM's L1: sectored, write-through, and not coherent. It serves its own bytes, however old.

The rules that it follows are in docs/memory-model.md.
"""

from __future__ import annotations

from collections import OrderedDict
from typing import TYPE_CHECKING

from ptxsim.timing.core.interconnect import AtomicPacket, Packet, Port, StorePacket, WritePacket
from ptxsim.timing.core.l2 import Cell
from ptxsim.timing.core.lines import ALL_SECTORS, SECTORS, blend, blend_sectors, count
from ptxsim.timing.core.requests import Policy, Request, Update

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


class StaleHit:
    """A load was served sectors that have changed in L2; perhaps not in the bytes that it asked for."""

    def __init__(
        self,
        request: Request,
        line: int,
        seen: bytes,
        current: bytes,
        missed: list[WritePacket],
        loaded_by: list[Request | None],
    ) -> None:
        self.request = request
        self.line = line
        self.seen = seen
        self.current = current
        self.missed = missed  # the oldest first
        self.loaded_by = loaded_by


class Waiter:
    def __init__(self, request: Request, part: int, sectors: int, stores_before: int) -> None:
        self.request = request
        self.part = part
        self.sectors = sectors
        self.stores_before = stores_before


class Fill(Packet):
    """A read of L2. Later loads of its sectors merge into it, until it is cancelled."""

    def __init__(self, l1: L1, request: Request, cell: Cell, sectors: int, copy: Copy | None) -> None:
        super().__init__(l1.port, request, cell, sectors)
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

    def reach_l2(self, now: int) -> int:
        self.data = self.cell.data
        if self.wanted:
            self.cell.note_reader(self.port.sm)
        for waiter in self._waiters:
            self._serve(waiter)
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
        for waiter in self._waiters:
            waiter.request.flight.finished(done_at)


class L1:
    def __init__(self, gpu: GPU, sm: int) -> None:
        self._gpu = gpu
        self._counters = gpu.counters
        self._capacity = gpu.l1_lines
        self._copies: OrderedDict[int, Copy] = OrderedDict()  # the least recently used first
        self.latency: int = gpu.settings["l1.latency"]
        self.port = Port(gpu, sm)

    def invalidate(self) -> None:
        """Fills in flight end up in copies that nothing refers to, which cancels them."""
        self._copies.clear()

    def preload(self, line: int) -> None:
        copy = self._allocate(self.port.l2.cell(line))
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
        if copy is not None and policy.drops:
            self._drop(copy, sectors)
        request.flight.finishes_at(cycle + self.latency)
        self._counters.load_sectors += count(sectors)
        self._counters.load_sector_hits += count(sectors & ~missing)
        if not missing:
            return

        cell = self.port.l2.cell(line) if copy is None else copy.cell
        if not policy.allocates:
            copy = None
        elif copy is None:
            copy = self._allocate(cell)
        fill = Fill(self, request, cell, missing, copy)
        fill.join(request, part, missing)
        if copy is not None:
            copy.fills.append(fill)
            for sector in range(SECTORS):
                if missing >> sector & 1:
                    copy.loaded_by[sector] = request
        self.port.send(fill, 1, cycle)

    def store(self, request: Request, part: int, mask: bytes, data: bytes, cycle: int) -> None:
        parts = request.effect.parts
        line, sectors = parts.lines[part], parts.sectors[part]
        packet = StorePacket(self.port, request, self.port.l2.cell(line), sectors, mask, data)
        copy = self._copies.get(line)
        if copy is not None:
            if copy.valid & sectors:
                copy.data = blend(copy.data, data, mask)
            for fill in copy.fills:
                fill.stores.append(packet)
            self._counters.store_sector_hits += count(copy.valid & sectors)
        self._counters.store_sectors += count(sectors)
        self.port.send(packet, count(sectors), cycle)

    def atomic(self, request: Request, part: int, mask: bytes, update: Update, cycle: int) -> None:
        parts = request.effect.parts
        line, sectors = parts.lines[part], parts.sectors[part]
        copy = self._copies.get(line)
        if copy is not None:
            self._drop(copy, sectors)
        packet = AtomicPacket(self.port, request, self.port.l2.cell(line), sectors, mask, part, update)
        self.port.send(packet, count(sectors), cycle)

    def _serve_from(self, copy: Copy, request: Request, part: int, sectors: int) -> int:
        """Serve what the copy has or is about to get, and return the sectors that are left."""
        present = sectors & copy.valid
        if present:
            request.take(part, copy.data, present)
            self._notice_staleness(copy, copy.data, request, present)
        missing = sectors & ~present
        for fill in copy.fills:
            coming = missing & fill.wanted
            if coming:
                fill.join(request, part, coming)
                missing &= ~coming
                if fill.data:
                    self._notice_staleness(copy, fill.data_after(len(fill.stores)), request, coming)
        return missing

    def _allocate(self, cell: Cell) -> Copy:
        if len(self._copies) >= self._capacity:
            self._copies.popitem(False)
        copy = self._copies[cell.line] = Copy(cell)
        return copy

    def _drop(self, copy: Copy, sectors: int) -> None:
        copy.valid &= ~sectors
        for fill in copy.fills:
            fill.wanted &= ~sectors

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
            self._gpu.on_stale_hit(StaleHit(request, cell.line, seen, current, missed, copy.loaded_by))
