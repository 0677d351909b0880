"""The copy engine's accesses to global memory, a line at a time.

They reach L2 by the SM's own port, but leave nothing in the L1, and no fence waits for them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from ptxsim.timing.core.coalescer import ABSENT, AccessPattern, part_of
from ptxsim.timing.core.in_flight import InFlight
from ptxsim.timing.core.lines import LANES, LINE_BYTES, count
from ptxsim.timing.core.policies import POLICIES
from ptxsim.timing.memory.l1 import L1
from ptxsim.timing.memory.mshr import MSHR
from ptxsim.timing.memory.packets import AtomicPacket, StorePacket, WritePacket
from ptxsim.timing.memory.regions import UNCHANGED, Region
from ptxsim.timing.memory.requests import Read, Write


def _whole_line(lane: int) -> AccessPattern:
    return AccessPattern(
        1 << lane, LINE_BYTES, vec[i64]([0 if each == lane else ABSENT for each in range(LANES)])
    )


_WHOLE_LINE_BY: Final = [_whole_line(lane) for lane in range(LANES)]


@final
class Tile:
    """The `lines` that one lane's copy touches, counted from `first_line`, and the `sectors` of each."""

    def __init__(
        self, l1: L1, region: Region, lane: int, first_line: i64, lines: list[int], sectors: list[int]
    ) -> None:
        self.l1 = l1
        self.region = region
        self.pattern = _WHOLE_LINE_BY[lane]  # in each of them
        self.first_line = first_line
        self.lines = lines
        self.sectors = sectors


@final
class TileRead(Read):
    def __init__(self, flight: InFlight, tile: Tile) -> None:
        super().__init__(flight, tile.region, tile.pattern, tile.first_line, POLICIES["bypass"])
        self._tile = tile
        self._snapshots: dict[int, bytes] = {}  # of the lines that had changed

    def shift(self, line: i64) -> i64:
        return 0

    def send(self, flight: InFlight, index: i64, now: i64) -> None:
        port, line = self._tile.l1.port, self.first_line + self._tile.lines[index]
        port.send_bulk(MSHR(port, self, flight, line, self._tile.sectors[index]), 1, now)

    def serve(self, flight: InFlight, line: i64, sectors: i64, data: bytes) -> None:
        if len(data):
            self._snapshots[line] = data

    def contents(self) -> bytes | None:
        if not self.region.is_written:
            return None
        lines = [self.first_line + line for line in self._tile.lines]
        return b"".join([self.region.spelled_out(at, self._snapshots.get(at, UNCHANGED)) for at in lines])


@final
class TileWrite(Write):
    """`write_line` takes a line, counted as the tile's are."""

    def __init__(
        self, flight: InFlight, tile: Tile, write_line: Callable[[int], None], reduces: bool
    ) -> None:
        super().__init__(flight, tile.region, tile.pattern, tile.first_line, POLICIES["evict"])
        self._tile = tile
        self._write_line = write_line
        self._reduces = reduces

    def shift(self, line: i64) -> i64:
        return 0

    def send(self, flight: InFlight, index: i64, now: i64) -> None:
        l1, line = self._tile.l1, self.first_line + self._tile.lines[index]
        sectors: i64 = self._tile.sectors[index]
        part = part_of(self.pattern.lanes, sectors)
        packet: WritePacket
        if self._reduces:
            packet = AtomicPacket(
                l1.port, self, flight, line, part, l1.port.l2.sector_ticks * 2 * count(sectors)
            )
        else:
            packet = StorePacket(l1.port, self, flight, line, part)
        l1.drop_copies(packet)
        l1.port.send_bulk(packet, count(sectors), now)

    def perform(self, line: i64, lanes: i64, line_address: i64, receives: bool) -> None:
        """Only ever in L2, since no private cache keeps a copy that it outdates."""
        write_line = self._write_line
        write_line(line - self.first_line)
