"""A warp scheduler, with the pipelines that it issues to."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ptxsim.timing.core.events import NEVER, Event
from ptxsim.timing.core.steps import NO_PIPE, PIPES, Pipe
from ptxsim.timing.core.warp import Warp

if TYPE_CHECKING:
    from ptxsim.timing.core.sm import SM


class Scheduler(Event):
    """Issues one instruction a cycle, greedy then oldest, and sleeps while no warp is ready."""

    def __init__(self, sm: SM) -> None:
        self._sm = sm
        self._calendar = sm.calendar
        self._is_random = sm.jitter.is_on
        self.warps: list[Warp] = []  # the oldest first
        self.pipes = [Pipe(kind) for kind in range(len(PIPES))]
        self._last: Warp | None = None
        self._chosen: Warp | None = None  # to issue when it wakes, unless another warp wakes first
        self._wakes_at = NEVER
        self._slot_free_at = 0

    def wake_at(self, cycle: int) -> None:
        cycle = max(max(cycle, self._slot_free_at), self._calendar.now)
        if cycle <= self._wakes_at:
            self._chosen = None
        if cycle < self._wakes_at:
            self._wakes_at = cycle
            self._calendar.add(cycle, self)

    def fire(self, now: int) -> None:
        if now != self._wakes_at:
            return  # it was woken earlier instead
        cycle = self._choose(now) if self._chosen is None else now
        while cycle == now:
            warp = self._chosen
            assert warp is not None
            if self._is_random:
                ready = [warp for warp in self.warps if max(warp.ready_at, warp.pipe.free_at) <= now]
                warp = ready[self._sm.jitter.below(len(ready))]
            self._last = warp
            if warp.pipe.kind != NO_PIPE:
                self._slot_free_at = now + 1
            self._sm.issue(warp, now)
            cycle = self._choose(max(now, self._slot_free_at))
        self._wakes_at = cycle
        if cycle != NEVER:
            self._calendar.add(cycle, self)

    def _choose(self, earliest: int) -> int:
        """Pick the warp that issues next, and return when it can."""
        chosen = self._last
        soonest = NEVER if chosen is None else max(chosen.ready_at, chosen.pipe.free_at)
        if soonest > earliest:
            for warp in self.warps:
                if warp.ready_at < soonest and warp.pipe.free_at < soonest:
                    chosen, soonest = warp, max(warp.ready_at, warp.pipe.free_at)
                    if soonest <= earliest:
                        break
        self._chosen = chosen
        return max(soonest, earliest)
