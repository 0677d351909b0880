"""A warp's access to global or local memory, from the moment that it issues."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i64

from ptxsim.timing.core.coalescer import AccessPattern
from ptxsim.timing.core.in_flight import InFlight
from ptxsim.timing.core.lines import LINE_BITS
from ptxsim.timing.core.mover import Mover
from ptxsim.timing.core.policies import Policy
from ptxsim.timing.memory.regions import Region

_EVERY_BYTE: Final = b"\xff" * 128


class Request:
    """Its pattern counts from `first_line`. With no flight, it stands for whatever left a cache warm."""

    def __init__(
        self, flight: InFlight | None, region: Region, pattern: AccessPattern, first_line: i64, policy: Policy
    ) -> None:
        self.region: Final = region
        self.pattern = pattern
        self.first_line = first_line
        self.policy = policy
        self.used = _EVERY_BYTE  # of a partial read, a mask of bytes for each lane
        self.op: object = None
        self.sm: i64 = 0
        self.block: i64 = 0
        self.warp: i64 = 0
        self.issued_at: i64 = 0
        self.on_arrival: Callable[[int], None] | None = None  # told each line that reaches L2
        if flight is not None:
            warp = flight.warp
            self.op, self.issued_at = flight.op.ir_op, flight.issued_at
            self.sm, self.block, self.warp = warp.sm.number, warp.block.number, warp.number

    def shift(self, line: i64) -> i64:
        """From the offsets of its pattern to those in one of its lines."""
        return self.first_line - line << LINE_BITS


class Read(Request):
    """At issue its lanes were given the bytes then in L2. Only a line that has changed corrects them."""

    def serve(self, flight: InFlight, line: i64, sectors: i64, data: bytes) -> None:
        if len(data) or self.region.has_changed(line):
            mover, lanes = (
                flight.warp.sm.mover,
                self.pattern.lanes_in(line - self.first_line, sectors),
            )
            address = mover.hold_line(self.region.spelled_out(line, data)) + self.shift(line)
            self.correct(flight, mover, address, lanes)

    def correct(self, flight: InFlight, mover: Mover, address: i64, lanes: i64) -> None:
        op = flight.op
        if len(op.serves):
            mover.move(op.transfer, flight.warp.address, address, self.pattern, self.used, lanes, True)


@final
class LocalAccess(Read):
    """Nobody else can see local memory, so its values need no timing. It still competes for the caches."""

    def serve(self, flight: InFlight, line: i64, sectors: i64, data: bytes) -> None:
        """Its lines hold none of its values."""


class Write(Request):
    def perform(self, line: i64, lanes: i64, line_address: i64, receives: bool) -> None:
        """Change a line, wherever a copy of it lies."""
        raise NotImplementedError


@final
class WarpWrite(Write):
    """A store or an atomic."""

    def __init__(
        self, flight: InFlight, region: Region, pattern: AccessPattern, first_line: i64, data: bytes
    ) -> None:
        super().__init__(flight, region, pattern, first_line, flight.op.policy)
        self._mover: Final = flight.warp.sm.mover
        self._transfer: Final = flight.op.transfer
        self._warp_address: Final = flight.warp.address
        self._data: Final = data

    def perform(self, line: i64, lanes: i64, line_address: i64, receives: bool) -> None:
        address = line_address + self.shift(line)
        self._mover.move(
            self._transfer, self._warp_address, address, self.pattern, self._data, lanes, receives
        )
