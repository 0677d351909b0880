"""Remembers how each block has synchronised, to explain a stale read.

A block has one entry for each instruction, so a spin adds nothing.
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


class Trail:
    def __init__(self) -> None:
        self._by_op: dict[object, dict[int, Sync]] = {}

    def of_block(self, block: int) -> list[Sync]:
        return [blocks[block] for blocks in self._by_op.values() if block in blocks]

    def follow(self, op: object, effects: list[Effect]) -> None:
        """Add to the effects of an instruction, so that it leaves an entry when it issues."""
        for effect in effects:
            is_fence = type(effect) is Effect
            if is_fence or isinstance(effect, (GlobalEffect, BarrierArrival)):
                effects.append(_Mark(op, effect, self._by_op.setdefault(op, {})))
                return


class _Mark(Effect):
    def __init__(self, op: object, effect: Effect, by_block: dict[int, Sync]) -> None:
        super().__init__(effect.lanes)
        self._op = op
        self._access = effect if isinstance(effect, GlobalEffect) else None
        self._by_block = by_block

    def start(self, sm: SM, flight: Flight, row: int, now: int) -> None:
        block = flight.warp.block.number
        sync = self._by_block.get(block)
        if sync is None:
            sync = self._by_block[block] = Sync(self._op, block, now)
        sync.issued_at, sync.performed_at = now, flight.performed_at
        sync.warp, sync.lanes = flight.warp.number, self.lanes[row]
        access = self._access
        if access is not None:
            sync.line = access.first_line(row) + access.placement.footprints[row].parts()[0]
