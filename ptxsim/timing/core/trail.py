"""Remembers how each block has synchronised, to explain a stale read.

A block has one entry for each instruction, so a spin adds nothing. Its trail outlives it only in the writes
that a private cache may have missed.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Final

from ptxsim.timing.core.effects import BarrierArrival, Effect
from ptxsim.timing.core.flights import Flight
from ptxsim.timing.core.requests import GlobalEffect

if TYPE_CHECKING:
    from ptxsim.timing.core.sm import SM

NO_LINE: Final = -1


class Sync:
    """The latest time that a block issued one fence, barrier, atomic or strong access."""

    def __init__(self, op: object, block: int, now: int) -> None:
        self.op = op
        self.block = block
        self.first_issued_at = now
        self.issued_at = now
        self.performed_at = now  # in L2, if it goes there
        self.warp = 0
        self.lanes = 0
        self.line = NO_LINE


Trail = dict[object, Sync]  # by op


def leaves_mark(effect: Effect) -> bool:
    is_fence = type(effect) is Effect
    return is_fence or isinstance(effect, (GlobalEffect, BarrierArrival))


class Mark(Effect):
    """Follows an instruction's own effect, and enters it in the block's trail."""

    def __init__(self, op: object, effect: Effect) -> None:
        super().__init__(effect.lanes)
        self._op = op
        self._access = effect if isinstance(effect, GlobalEffect) else None

    def start(self, sm: SM, flight: Flight, row: int, now: int) -> None:
        block = flight.warp.block
        sync = block.trail.get(self._op)
        if sync is None:
            sync = block.trail[self._op] = Sync(self._op, block.number, now)
        sync.issued_at, sync.performed_at = now, flight.performed_at
        sync.warp, sync.lanes = flight.warp.number, self.lanes[row]
        access = self._access
        if access is not None:
            sync.line = access.first_line(row) + access.placement.footprints[row].parts()[0]
