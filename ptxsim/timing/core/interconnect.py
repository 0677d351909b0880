"""The way from an SM to L2 and back."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ptxsim.timing.core.events import Event, Link
from ptxsim.timing.core.l2 import L2, Cell
from ptxsim.timing.core.lines import ALL_SECTORS, SECTOR_BYTES, blend, count
from ptxsim.timing.core.requests import Request, Update
from ptxsim.timing.core.sightings import COHERENT, Tap
from ptxsim.timing.core.warp import Warp

if TYPE_CHECKING:
    from ptxsim.timing.core.gpu import GPU


class Packet(Event):
    """An access to one line. It fires twice: when it reaches L2, and when its reply is back."""

    def __init__(self, port: Port, request: Request, cell: Cell, sectors: int) -> None:
        self.port = port
        self.request = request
        self.cell = cell
        self.sectors = sectors
        self.serial = 0
        self.arrives_at = 0
        self.has_arrived = False

    def fire(self, now: int) -> None:
        if self.has_arrived:
            self.port.receive(self, now)
        else:
            self.has_arrived = True
            effect, port = self.request.effect, self.port
            on_arrival = effect.on_arrival
            if on_arrival is not None:
                on_arrival(self.request.row, self.cell.line)
            port.reply(self, self.reach_l2(now))
            if effect.streams_in_l2:
                port.l2.stream(self.cell)
            if port.tap is not None:
                port.tap.see(self.event(), COHERENT, self.cell.line, self.sectors, self.request)

    def event(self) -> str:
        return "load"

    def reach_l2(self, now: int) -> int:
        """Read or change the value, and return the cycle in which the reply leaves."""
        raise NotImplementedError

    def reply_sectors(self) -> int:
        return 0

    def reach_sm(self, done_at: int) -> None:
        pass


class WritePacket(Packet):
    def __init__(self, port: Port, request: Request, cell: Cell, sectors: int, mask: bytes) -> None:
        super().__init__(port, request, cell, sectors)
        self.mask = mask


class StorePacket(WritePacket):
    def __init__(
        self, port: Port, request: Request, cell: Cell, sectors: int, mask: bytes, data: bytes
    ) -> None:
        super().__init__(port, request, cell, sectors, mask)
        self.data = data

    def event(self) -> str:
        return "store"

    def reach_l2(self, now: int) -> int:
        self.cell.change(blend(self.cell.data, self.data, self.mask), self)
        return self.port.l2.write(self.cell, self.sectors, now)


class AtomicPacket(WritePacket):
    def __init__(
        self, port: Port, request: Request, cell: Cell, sectors: int, mask: bytes, part: int, update: Update
    ) -> None:
        super().__init__(port, request, cell, sectors, mask)
        self._part = part
        self._update = update
        step = request.flight.step
        self._is_awaited = step.debt != 0 or step.invalidates
        if self._is_awaited:
            request.expect_reply()

    def event(self) -> str:
        return "atomic"

    def reach_l2(self, now: int) -> int:
        update = self._update
        data, found = update(self._part, self.cell.data)
        self.cell.change(data, self)
        if self._is_awaited:
            self.request.take(self._part, found, ALL_SECTORS)
            self.request.served()
        return self.port.l2.update(self.cell, self.sectors, now)

    def reply_sectors(self) -> int:
        return count(self.sectors) if self._is_awaited else 0

    def reach_sm(self, done_at: int) -> None:
        if self._is_awaited:
            self.request.flight.finished(done_at)


class Drain:
    """A warp that waits for the packets sent before `serial`."""

    def __init__(self, warp: Warp, serial: int, remaining: int) -> None:
        self.warp = warp
        self.serial = serial
        self.remaining = remaining


class Port:
    """One SM's packets. Those for one line reach L2 in order; all others may overtake each other."""

    def __init__(self, gpu: GPU, sm: int, group_order: dict[int, int] | None) -> None:
        settings = gpu.settings
        self.sm = sm
        self.l2: L2 = gpu.l2
        self.in_flight: dict[int, Packet] = {}
        self.tap: Tap | None = gpu.tap
        self.calendar = gpu.calendar
        self._jitter = gpu.jitter
        self._travel: int = settings["interconnect.latency"]
        self._l1_latency: int = settings["l1.latency"]
        self._outward = Link(settings["interconnect.request_bytes_per_cycle"] / SECTOR_BYTES)
        self._inward = Link(settings["interconnect.reply_bytes_per_cycle"] / SECTOR_BYTES)
        self._sent = 0
        # By line. One SM's link keeps order by itself, unless there is jitter.
        self._last_arrival: dict[int, int] = {} if group_order is None else group_order
        self._must_keep_order: bool = gpu.jitter.is_on or group_order is not None
        self._drains: list[Drain] = []

    def send(self, packet: Packet, sectors: int, cycle: int) -> None:
        arrival = self._outward.reserve(cycle, sectors) + self._travel
        if self._must_keep_order:
            line = packet.cell.line
            arrival = max(arrival + self._jitter.delay(), self._last_arrival.get(line, 0))
            self._last_arrival[line] = arrival
        packet.arrives_at = arrival
        self.track(packet)
        self.calendar.add(arrival, packet)

    def track(self, packet: Packet) -> None:
        """Releases will wait for it."""
        packet.serial = self._sent
        self.in_flight[self._sent] = packet
        self._sent += 1

    def latest(self) -> Packet | None:
        return self.in_flight.get(self._sent - 1)

    def answer(self, packet: Packet, cycle: int) -> None:
        """Reply to a packet that was tracked, and not sent to L2."""
        packet.has_arrived = True
        self.calendar.add(cycle, packet)

    def reply(self, packet: Packet, cycle: int) -> None:
        self.calendar.add(cycle + self._travel + self._jitter.delay(), packet)

    def receive(self, packet: Packet, now: int) -> None:
        del self.in_flight[packet.serial]
        packet.reach_sm(self._inward.reserve(now, packet.reply_sectors()) + self._l1_latency)
        if self._drains:
            for drain in self._drains:
                if packet.serial < drain.serial:
                    drain.remaining -= 1
            while self._drains and not self._drains[0].remaining:
                self._end_drain(self._drains.pop(0).warp)

    def release_when_drained(self, warp: Warp) -> None:
        """Let a held warp go once every access that the SM has made so far is complete."""
        if self.in_flight:
            self._drains.append(Drain(warp, self._sent, len(self.in_flight)))
        else:
            self._end_drain(warp)

    def _end_drain(self, warp: Warp) -> None:
        """Even with nothing to wait for, a fence costs a trip to L2."""
        warp.release(self.calendar.now + 2 * self._travel + self.l2.latency)
