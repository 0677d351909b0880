"""A miss of the L1, until the next level has been read."""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64

from ptxsim.timing.core.event_queue import Inert
from ptxsim.timing.core.in_flight import InFlight
from ptxsim.timing.core.lines import count
from ptxsim.timing.memory.cache_events import OWN, Tap
from ptxsim.timing.memory.cache_line import CacheLine, MergedLoad
from ptxsim.timing.memory.interconnect import Port
from ptxsim.timing.memory.packets import Packet
from ptxsim.timing.memory.requests import Read


class MSHR(Packet):
    """It travels to L2 as its own packet, and fills its `copy`, which the L1 may have installed."""

    def __init__(self, port: Port, request: Read, flight: InFlight, line: i64, sectors: i64) -> None:
        super().__init__(port, request, line, sectors)
        self.copy: Final = CacheLine(request, line)
        self._flight: Final = flight
        flight.expect_reply()

    def reach_l2(self, now: i64) -> None:
        port, region, line = self.port, self.request.region, self.line
        if self.copy.held:
            region.readers.note(line, port.cache)
        streams = self.request.policy.streams_in_l2
        leaves_at = self.l2().read(region.tags, line, self.sectors, port.side, streams, now)
        self.fill(region.snapshot(line), port.reply(self, leaves_at, count(self.sectors), now))

    def fill(self, data: bytes, back_at: i64) -> None:
        copy, port = self.copy, self.port
        copy.data, copy.back_at = data, back_at
        self._answer(copy.read, self._flight, self.sectors)
        if copy.pending is not None:
            for access in copy.pending:
                if isinstance(access, MergedLoad):
                    self._answer(access.request, access.flight, access.sectors)
                else:
                    copy.absorb(access)
            copy.pending = None
        port.complete_load(self, back_at)
        if port.tap is not None and self.line in port.tap.lines:
            port.events.add(back_at, _Return(port.tap, copy))

    def _answer(self, request: Read, flight: InFlight, sectors: i64) -> None:
        self.copy.serve(request, flight, sectors, self.port.l1_latency)
        flight.served()
        flight.finished(self.copy.back_at)


@final
class _Return(Inert):
    """Only a watcher cares for the moment at which a line is back."""

    def __init__(self, tap: Tap, copy: CacheLine) -> None:
        self._tap = tap
        self._copy = copy

    def fire(self, now: int) -> None:
        self._tap.see("fill", OWN, self._copy.line, self._copy.held, self._copy.read)
