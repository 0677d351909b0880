"""What the grids on one SM share: its room for blocks, and its warp schedulers with their pipes."""

from __future__ import annotations

from typing import final

from librt.vecs import append, vec
from mypy_extensions import i64

from ptxsim.config.settings import Settings
from ptxsim.timing.core.event_queue import EventQueue
from ptxsim.timing.core.grid import GridContext
from ptxsim.timing.sm.scheduler import Scheduler
from ptxsim.timing.sm.scheduling import SCHEDULING_POLICIES


@final
class Needs:
    """Of one block."""

    def __init__(self, warps: i64, registers: i64, shared: i64) -> None:
        self.warps = warps
        self.registers = registers
        self.shared = shared


@final
class Datapath:
    def __init__(self, number: i64, settings: Settings, events: EventQueue) -> None:
        self.number = number
        self.events = events
        self.schedulers = vec[Scheduler]()  # made when they get a warp
        self.warps: i64 = 0
        self._scheduler_count: i64 = settings.sm.schedulers
        self._max_warps: i64 = settings.sm.max_warps
        self._free_blocks: i64 = settings.sm.max_blocks
        self._free_registers: i64 = settings.sm.registers
        self._free_shared: i64 = settings.sm.shared

    def has_room_for(self, needs: Needs) -> bool:
        return (
            self._free_blocks > 0
            and self.warps + needs.warps <= self._max_warps
            and needs.registers <= self._free_registers
            and needs.shared <= self._free_shared
        )

    def reserve(self, needs: Needs, blocks: i64) -> None:
        """A negative number gives their room back."""
        self.warps += blocks * needs.warps
        self._free_blocks -= blocks
        self._free_registers -= blocks * needs.registers
        self._free_shared -= blocks * needs.shared

    def scheduler_for(self, hardware_warp: i64, grid: GridContext) -> Scheduler:
        number = hardware_warp % self._scheduler_count
        while number >= len(self.schedulers):
            settings = grid.settings.scheduler
            kind = SCHEDULING_POLICIES.get(settings.policy, settings.policy)
            policy = None if kind is None else kind(settings.warp_limit)
            self.schedulers = append(
                self.schedulers, Scheduler(grid, self.events, len(self.schedulers), policy)
            )
        return self.schedulers[number]

    def use_queue(self, events: EventQueue) -> None:
        self.events = events
        for scheduler in self.schedulers:
            scheduler.events = events
