"""Accesses to one line, on their way to L2."""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64

from ptxsim.timing.core.coalescer import lanes_of, sectors_of
from ptxsim.timing.core.event_queue import NEVER
from ptxsim.timing.core.in_flight import InFlight
from ptxsim.timing.core.lines import LANES, LINE_BYTES, count
from ptxsim.timing.memory.cache_events import COHERENT
from ptxsim.timing.memory.interconnect import Message, Port
from ptxsim.timing.memory.l2 import L2
from ptxsim.timing.memory.requests import Request, Write


class Packet(Message):
    """It fires once, when it reaches L2, which then also tells when its reply will be back."""

    def __init__(self, port: Port, request: Request, line: i64, sectors: i64) -> None:
        home = request.region.home
        super().__init__(line, None if home == port.gpu else port.memory.remote(home))
        self.port: Final = port
        self.request: Final = request
        self.sectors = sectors

    def fire(self, now: int) -> None:
        on_arrival, tap = self.request.on_arrival, self.port.tap
        self.port.note_arrival(self)
        if on_arrival is not None:
            on_arrival(self.line)
        self.reach_l2(now)
        if tap is not None:
            tap.see(self.event(), COHERENT, self.line, self.sectors, self.request)

    def l2(self) -> L2:
        """That of its line's home."""
        remote = self.remote
        return self.port.l2 if remote is None else remote.l2

    def event(self) -> str:
        return "load"

    def reach_l2(self, now: i64) -> None:
        """Read or change the value, and complete the packet at its port."""
        raise NotImplementedError


@final
class SpillPacket(Packet):
    """A store to local memory, which carries no value."""

    def reach_l2(self, now: i64) -> None:
        port, tags = self.port, self.request.region.tags
        port.complete_write(self, port.l2.write(tags, self.line, self.sectors, port.side, False, now), 0, now)


class WritePacket(Packet):
    def __init__(self, port: Port, request: Write, flight: InFlight, line: i64, part: i64) -> None:
        super().__init__(port, request, line, sectors_of(part))
        self.lanes = lanes_of(part)
        self.syncs: Final = flight.warp.block.syncs
        self._write: Final = request
        self.has_arrived = False
        self.overwritten = b""  # the line before it, if a private cache may hold that
        # The last write of its shape, if an SM may be that far behind
        self.superseded: WritePacket | None = None

    def write(self, receives: bool) -> None:
        """Perform it in L2."""
        port, region, line = self.port, self.request.region, self.line
        address, may_be_missed = (
            region.address_for_writing(line),
            region.readers.include_another(line, port.cache),
        )
        if not may_be_missed and not port.mover.has_changed_nothing:
            self.perform(address, receives)
            return
        before = region.value(line)
        self.perform(address, receives)
        if region.value(line) == before:
            return
        port.mover.has_changed_nothing = False
        if may_be_missed:
            previous = region.note_missed(line, self.mask(), self)
            if port.lookahead:
                self._keep_for_laggards(before, previous)

    def _keep_for_laggards(self, before: bytes, previous: object) -> None:
        self.overwritten = before
        if isinstance(previous, WritePacket):
            self.superseded = earlier = previous
            while (
                earlier.superseded is not None and earlier.arrives_at + self.port.lookahead > self.arrives_at
            ):
                earlier = earlier.superseded
            earlier.superseded = None

    def perform(self, line_address: i64, receives: bool) -> None:
        self._write.perform(self.line, self.lanes, line_address, receives)

    def mask(self) -> bytes:
        """A line of bytes: 0xff where it writes."""
        mask, pattern, shift = bytearray(LINE_BYTES), self.request.pattern, self.request.shift(self.line)
        for lane in range(LANES):
            if self.lanes >> lane & 1:
                for byte in range(pattern.size):
                    mask[pattern.offsets[lane] + shift + byte] = 0xFF
        return bytes(mask)


@final
class StorePacket(WritePacket):
    def event(self) -> str:
        return "store"

    def over(self, snapshot: bytes) -> bytes:
        """A copy of its line, with its bytes in it."""
        mover = self.port.mover
        self.perform(mover.hold_line(self.request.region.spelled_out(self.line, snapshot)), False)
        return mover.line()

    def reach_l2(self, now: i64) -> None:
        port, region, streams = self.port, self.request.region, self.request.policy.streams_in_l2
        self.has_arrived = True
        self.write(False)
        leaves_at = self.l2().write(region.tags, self.line, self.sectors, port.side, streams, now)
        port.complete_write(self, leaves_at, 0, now)


@final
class AtomicPacket(WritePacket):
    """It keeps its slice of L2 for `duration` ticks."""

    def __init__(
        self, port: Port, request: Write, flight: InFlight, line: i64, part: i64, duration: i64
    ) -> None:
        super().__init__(port, request, flight, line, part)
        self._duration = duration
        self._awaited_by = flight if len(flight.op.serves) or flight.op.invalidates else None
        if self._awaited_by is not None:
            flight.expect_reply()

    def event(self) -> str:
        return "atomic"

    def reach_l2(self, now: i64) -> None:
        port, flight, region = self.port, self._awaited_by, self.request.region
        self.has_arrived, self._awaited_by = True, None
        self.write(flight is not None and len(flight.op.serves) > 0)
        leaves_at = self.l2().update(region.tags, self.line, self.sectors, port.side, self._duration, now)
        back_at = port.complete_write(self, leaves_at, i64(0) if flight is None else count(self.sectors), now)
        if flight is not None:
            flight.served()
            flight.finished(back_at + port.l1_latency)


def as_of(cycle: i64, current: bytes, missed: list[WritePacket]) -> tuple[bytes, list[WritePacket]]:
    """A line's value and its missed writes, without those by which L2 has run ahead of an SM."""
    earliest: i64 = NEVER
    known: list[WritePacket] = []
    for latest in missed:
        write: WritePacket | None = latest
        while write is not None and write.arrives_at > cycle:
            if write.arrives_at < earliest or (write.arrives_at == earliest and write is not latest):
                earliest, current = write.arrives_at, write.overwritten
            write = write.superseded
        if write is not None:
            known.append(write)
    return current, sorted(known, key=_arrival)


def _arrival(write: WritePacket) -> int:
    return write.arrives_at
