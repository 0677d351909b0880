"""Accesses to global memory, from the moment that they issue."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Final

from ptxsim.timing.core.effects import Delivery
from ptxsim.timing.core.lines import LINE_BYTES, blend_sectors
from ptxsim.timing.core.policies import Policy
from ptxsim.timing.core.warp import Flight

if TYPE_CHECKING:
    from ptxsim.timing.core.sm import SM

_NOTHING_YET: Final = b""


class Parts:
    """Coalesced accesses: row r touches `sectors[i]` of `lines[i]` for firsts[r] <= i < firsts[r + 1]."""

    def __init__(self, firsts: list[int], lines: list[int], sectors: list[int]) -> None:
        self.firsts = firsts
        self.lines = lines
        self.sectors = sectors


class GlobalEffect(Delivery):
    def __init__(self, lanes: list[int], picks: bytes, parts: Parts, access: object) -> None:
        super().__init__(lanes, picks)
        self.parts = parts
        self.access = access  # for those who explain a stale read
        self.streams_in_l2 = False
        self.on_arrival: Callable[[int, int], None] | None = None  # told the row and line that reach L2

    def start(self, sm: SM, flight: Flight, row: int, now: int) -> None:
        first, end = self.parts.firsts[row], self.parts.firsts[row + 1]
        request = Request(self, flight, row, first, end)
        cycle = sm.data_stage.reserve(now, end - first)
        for part in range(first, end):
            self.start_part(sm, request, part, cycle + part - first)
        request.served()

    def start_part(self, sm: SM, request: Request, part: int, cycle: int) -> None:
        raise NotImplementedError


class GlobalLoad(GlobalEffect):
    def __init__(self, lanes: list[int], picks: bytes, parts: Parts, access: object, policy: Policy) -> None:
        super().__init__(lanes, picks, parts, access)
        self._policy = policy
        self.streams_in_l2 = policy.streams_in_l2

    def start_part(self, sm: SM, request: Request, part: int, cycle: int) -> None:
        if part == request.first:
            sm.counters.load_requests += 1
        sm.l1.load(request, part, self._policy, cycle)


class GlobalWrite(GlobalEffect):
    """`masks` has a line of bytes for each part: 0xff where it writes."""

    def __init__(self, lanes: list[int], picks: bytes, parts: Parts, access: object, masks: bytes) -> None:
        super().__init__(lanes, picks, parts, access)
        self._masks = masks

    def mask(self, part: int) -> bytes:
        return self._masks[part * LINE_BYTES : (part + 1) * LINE_BYTES]


class GlobalStore(GlobalWrite):
    def __init__(
        self,
        lanes: list[int],
        parts: Parts,
        access: object,
        masks: bytes,
        data: bytes,
        policy: Policy,
    ) -> None:
        super().__init__(lanes, b"", parts, access, masks)
        self._data = data
        self._policy = policy
        self.streams_in_l2 = policy.streams_in_l2

    def start_part(self, sm: SM, request: Request, part: int, cycle: int) -> None:
        if part == request.first:
            sm.counters.store_requests += 1
        data = self._data[part * LINE_BYTES : (part + 1) * LINE_BYTES]
        sm.l1.store(request, part, self.mask(part), data, self._policy, cycle)


Update = Callable[[int, bytes], tuple[bytes, bytes]]


class GlobalAtomic(GlobalWrite):
    """`update` takes a part and its line, and returns the new line and what the lanes found."""

    def __init__(
        self, lanes: list[int], picks: bytes, parts: Parts, access: object, masks: bytes, update: Update
    ) -> None:
        super().__init__(lanes, picks, parts, access, masks)
        self._update = update

    def start_part(self, sm: SM, request: Request, part: int, cycle: int) -> None:
        sm.l1.atomic(request, part, self.mask(part), self._update, cycle)


class Request:
    """One warp's access. It collects a line of bytes for each part, perhaps from several places."""

    def __init__(self, effect: GlobalEffect, flight: Flight, row: int, first: int, end: int) -> None:
        self.effect = effect
        self.flight = flight
        self.row = row
        self.first = first
        self._data = [_NOTHING_YET] * (end - first)
        self._unserved = 1
        flight.unserved += 1

    def expect_reply(self) -> None:
        """Both `served` and the flight's `finished` are now owed one more call."""
        self._unserved += 1
        self.flight.unfinished += 1

    def take(self, part: int, data: bytes, sectors: int) -> None:
        earlier = self._data[part - self.first]
        self._data[part - self.first] = blend_sectors(earlier, data, sectors) if earlier else data

    def served(self) -> None:
        self._unserved -= 1
        if not self._unserved:
            self.effect.deliver(self.flight, self.row, b"".join(self._data))
            self._data.clear()
            self.flight.served()
