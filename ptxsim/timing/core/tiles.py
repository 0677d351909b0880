"""The copy engine's accesses to global memory, with a row for each line.

They reach L2 by the SM's own port, but leave nothing in the L1, and no fence waits for them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, final

from librt.vecs import vec
from mypy_extensions import i64

from ptxsim.timing.core.fills import Fill
from ptxsim.timing.core.flights import Flight
from ptxsim.timing.core.footprints import Placement, part_of
from ptxsim.timing.core.lines import count
from ptxsim.timing.core.packets import AtomicPacket, StorePacket, WritePacket
from ptxsim.timing.core.policies import POLICIES
from ptxsim.timing.core.regions import Region
from ptxsim.timing.core.requests import GlobalLoad, GlobalWrite
from ptxsim.timing.core.updates import Update

if TYPE_CHECKING:
    from ptxsim.timing.core.sm import SM


@final
class TileRead(GlobalLoad):
    def __init__(
        self, op: object, lanes: vec[i64], region: Region, placement: Placement, sectors: list[int]
    ) -> None:
        super().__init__(op, lanes, region, placement, POLICIES["bypass"])
        self.sectors = sectors
        self.data = [b""] * len(sectors)

    def start(self, sm: SM, flight: Flight, row: int, now: int) -> None:
        port = sm.l1.port
        port.send_bulk(Fill(port, self, flight, row, self.first_line(row), self.sectors[row]), 1, now)

    def serve(self, flight: Flight, row: i64, line: i64, sectors: i64, data: bytes) -> None:
        self.data[row] = self.region.spelled_out(line, data)


@final
class LineUpdate(Update):
    """`change` takes a row, and the memory in which that row's line starts at an offset."""

    def __init__(self, placement: Placement, change: Callable[[int, bytearray, int], None]) -> None:
        super().__init__(placement)
        self._change = change

    def perform(self, row: i64, lanes: i64, memory: bytearray, shift: i64) -> bytes:
        change = self._change
        change(row, memory, shift)
        return b""


@final
class TileWrite(GlobalWrite):
    def __init__(
        self, op: object, lanes: vec[i64], region: Region, update: Update, sectors: list[int], reduces: bool
    ) -> None:
        super().__init__(op, lanes, region, update, POLICIES["evict"])
        self._sectors = sectors
        self._reduces = reduces

    def start(self, sm: SM, flight: Flight, row: int, now: int) -> None:
        l1, line, sectors = sm.l1, self.first_line(row), self._sectors[row]
        part = part_of(self.lanes[row], sectors)
        packet: WritePacket
        if self._reduces:
            packet = AtomicPacket(
                l1.port, self, flight, row, line, part, l1.port.l2.sector_ticks * 2 * count(sectors)
            )
        else:
            packet = StorePacket(l1.port, self, flight, row, line, part)
        l1.drop_copies(packet, flight)
        l1.port.send_bulk(packet, count(sectors), now)
