"""The L1's copy of a line. It is installed when its miss is sent, so a late reply can overwrite nothing."""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64

from ptxsim.timing.core.event_queue import NEVER
from ptxsim.timing.core.in_flight import InFlight
from ptxsim.timing.core.lines import SECTORS
from ptxsim.timing.memory.packets import StorePacket
from ptxsim.timing.memory.requests import Read, Request


@final
class MergedLoad:
    def __init__(self, request: Read, flight: InFlight, sectors: i64) -> None:
        self.request: Final = request
        self.flight: Final = flight
        self.sectors = sectors


@final
class CacheLine:
    """The sectors that one miss brings. Those of other misses are in a chain of `earlier` ones."""

    def __init__(self, read: Read, line: i64) -> None:
        self.line = line
        self.held: i64 = 0  # the sectors for which it is the L1's copy
        self.is_used = False  # since the L1 last looked for a victim
        self.earlier: CacheLine | None = None
        self.back_at: i64 = NEVER
        self.data: bytes | None = None  # until it has been read
        self.read: Final = read
        self.merges: i64 = 0
        self.pending: list[MergedLoad | StorePacket] | None = None  # the SM's accesses till then, in order
        self.relayed_from: list[Request | None] | None = None  # by sector, if a group's cache served it

    def loaders(self) -> list[Request | None]:
        """For each sector, the load that fetched it from L2; None if the cache started warm."""
        loader: Request | None = None if self.read.op is None else self.read
        return self.relayed_from or [loader] * SECTORS

    def serve(self, request: Read, flight: InFlight, sectors: i64, latency: i64) -> None:
        """Now, if the data has been read."""
        data = self.data
        if data is None:
            flight.expect_reply()
            self._defer(MergedLoad(request, flight, sectors))
        else:
            request.serve(flight, self.line, sectors, data)
            flight.finishes_at(self.back_at + latency)

    def absorb(self, store: StorePacket) -> None:
        if self.data is None:
            self._defer(store)
        else:
            self.data = store.over(self.data)

    def _defer(self, access: MergedLoad | StorePacket) -> None:
        if self.pending is None:
            self.pending = []
        self.pending.append(access)

    def cancel(self) -> i64:
        """Give up the whole line, and return the sectors that were claimed."""
        held, self.held = self.held, 0
        return held if self.earlier is None else held | self.earlier.cancel()

    def still_held(self) -> CacheLine | None:
        """The chain, without the links that hold nothing any more."""
        self.earlier = None if self.earlier is None else self.earlier.still_held()
        return self if self.held else self.earlier

    def claimed(self) -> i64:
        """The sectors that the chain holds, or will."""
        return self.held if self.earlier is None else self.held | self.earlier.claimed()
