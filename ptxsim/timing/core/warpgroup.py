"""The tensor cores of an SM, which together run one warpgroup's multiplication at a time."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from librt.vecs import vec
from mypy_extensions import i64

from ptxsim.timing.core.effects import Effect
from ptxsim.timing.core.events import NEVER, Event
from ptxsim.timing.core.flights import Flight
from ptxsim.timing.core.stalls import GMMA

if TYPE_CHECKING:
    from ptxsim.timing.core.sm import SM


class Job:
    """One multiplication. `read` takes its tiles, in the last cycle in which it uses them."""

    def __init__(self, warps: int, cycles: int, wavefronts: int, read: Callable[[], None]) -> None:
        self.warps_missing = warps
        self.cycles = cycles
        self.wavefronts = wavefronts
        self.read: Callable[[], None] | None = read
        self.done_at = NEVER
        self.waiting: list[Flight] = []


class TensorCores(Event):
    def __init__(self, sm: SM, latency: int) -> None:
        self._sm = sm
        self._latency = latency
        self._queue: list[Job] = []  # the first is running

    def add(self, job: Job, now: int) -> None:
        self._queue.append(job)
        if len(self._queue) == 1:
            self._begin(job, now)

    def _begin(self, job: Job, now: int) -> None:
        self._sm.counters.warpgroup_cycles += job.cycles
        fetched = self._sm.data_stage.reserve(now, job.wavefronts) + job.wavefronts
        self._sm.calendar.add(max(now + job.cycles, fetched), self)

    def fire(self, now: int) -> None:
        job = self._queue.pop(0)
        read, job.read = job.read, None
        assert read is not None
        read()
        job.done_at = now + self._latency
        for flight in job.waiting:
            flight.served()
            flight.warp.release(job.done_at)
        job.waiting = []
        if self._queue:
            self._begin(self._queue[0], now)


class Issue(Effect):
    """A job is queued when the last of its warps issues it. `cores` has those of each SM that needed them."""

    def __init__(
        self, lanes: vec[i64], jobs: dict[int, Job], cores: dict[int, TensorCores], latency: int
    ) -> None:
        super().__init__(lanes)
        self._jobs = jobs
        self._cores = cores
        self._latency = latency

    def start(self, sm: SM, flight: Flight, row: int, now: int) -> None:
        job = self._jobs[row]
        job.warps_missing -= 1
        if not job.warps_missing:
            if sm.number not in self._cores:
                self._cores[sm.number] = TensorCores(sm, self._latency)
            self._cores[sm.number].add(job, now)


class WaitForJob(Effect):
    """A warpgroup's jobs end in order, so a warp need only wait for the last of those that it asks for."""

    def __init__(self, lanes: vec[i64], jobs: dict[int, Job]) -> None:
        super().__init__(lanes)
        self._jobs = jobs

    def start(self, sm: SM, flight: Flight, row: int, now: int) -> None:
        job, warp = self._jobs.get(row), flight.warp
        if job is None:
            return
        if job.done_at == NEVER:
            warp.hold(GMMA)
            flight.unserved += 1
            job.waiting.append(flight)
        else:
            warp.delay(job.done_at, GMMA)
