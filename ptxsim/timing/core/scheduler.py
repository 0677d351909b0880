"""A warp scheduler, with the pipelines that it issues to."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ptxsim.timing.core.events import NEVER, Event
from ptxsim.timing.core.steps import NO_PIPE, PIPES
from ptxsim.timing.core.warp import Warp

if TYPE_CHECKING:
    from ptxsim.timing.core.sm import SM


class Scheduler(Event):
    """Issues one instruction a cycle, greedy then oldest, and sleeps while no warp is ready."""

    def __init__(self, sm: SM) -> None:
        self._sm = sm
        self._calendar = sm.calendar
        self.warps: list[Warp] = []  # the oldest first
        self.pipe_free_at = [0] * len(PIPES)
        self._last: Warp | None = None
        self._wakes_at = NEVER
        self._slot_free_at = 0

    def wake_at(self, cycle: int) -> None:
        cycle = max(max(cycle, self._slot_free_at), self._calendar.now)
        if cycle < self._wakes_at:
            self._wakes_at = cycle
            self._calendar.add(cycle, self)

    def fire(self, now: int) -> None:
        if now != self._wakes_at:
            return  # it was woken earlier instead
        while self._slot_free_at <= now:
            warp = self._choose(now)
            if warp is None:
                break
            self._last = warp
            if warp.pipe != NO_PIPE:
                self._slot_free_at = now + 1
            self._sm.issue(warp, now)
        self._wakes_at = NEVER
        self.wake_at(self._soonest(now + 1))

    def _ready_at(self, warp: Warp) -> int:
        return max(warp.ready_at, self.pipe_free_at[warp.pipe])

    def _choose(self, now: int) -> Warp | None:
        if self._sm.jitter.is_on:
            ready = [warp for warp in self.warps if self._ready_at(warp) <= now]
            return ready[self._sm.jitter.below(len(ready))] if ready else None
        last = self._last
        if last is not None and self._ready_at(last) <= now:
            return last
        for warp in self.warps:
            if warp.ready_at <= now and self.pipe_free_at[warp.pipe] <= now:
                return warp
        return None

    def _soonest(self, soon_enough: int) -> int:
        soonest = NEVER
        for warp in self.warps:
            if warp.ready_at < soonest:
                soonest = min(soonest, self._ready_at(warp))
                if soonest <= soon_enough:
                    break
        return soonest
