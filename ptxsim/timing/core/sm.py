"""A streaming multiprocessor: what happens when a warp issues an instruction."""

from __future__ import annotations

from typing import TYPE_CHECKING, final

from librt.vecs import vec
from mypy_extensions import i64

from ptxsim.functional.barriers import Barrier
from ptxsim.timing.core.effects import Effect
from ptxsim.timing.core.events import NEVER
from ptxsim.timing.core.flights import Acquisition, Flight
from ptxsim.timing.core.l1 import L1
from ptxsim.timing.core.lines import SECTOR_BYTES
from ptxsim.timing.core.scheduler import Scheduler
from ptxsim.timing.core.stalls import LONG_SCOREBOARD, MEMBAR
from ptxsim.timing.core.steps import GLOBAL_PIPE, MEMORY_PIPE, Step
from ptxsim.timing.core.tags import CODE_CHUNK_BYTES, CONSTANT_LINE_BYTES, TagCache
from ptxsim.timing.core.warp import ThreadBlock, Warp

if TYPE_CHECKING:
    from ptxsim.timing.core.gpu import GPU


@final
class SM:
    l1: L1

    def __init__(self, gpu: GPU, number: i64) -> None:
        settings, link = gpu.settings, gpu.counters.link
        self.gpu = gpu
        self.number = number
        self.calendar = gpu.calendar
        self.jitter = gpu.jitter
        self.counters = gpu.counters
        self.data_stage = link("data_stage", settings["l1.wavefronts_per_cycle"])  # of L1 and shared memory
        self.return_bus = link("return_bus", settings["l1.return_bytes_per_cycle"] / 32)  # bytes of each lane
        self.barrier_unit = link("barrier_unit", settings["sm.barrier_arrivals_per_cycle"])
        self.copy_engine = link("copy_engine", settings["copy_engine.bytes_per_cycle"] / SECTOR_BYTES)
        self.cluster_link = link("cluster_link", settings["cluster.bytes_per_cycle"] / SECTOR_BYTES)
        self.shared_latency: i64 = settings["shared.latency"]
        self.queue_cycles: i64 = settings["l1.queue_cycles"]
        self.constants = TagCache(settings, "constant_cache", CONSTANT_LINE_BYTES)
        self.code = TagCache(settings, "instruction_cache", CODE_CHUNK_BYTES)
        self._barrier_latency: i64 = settings["sm.barrier_latency"]
        self._warp_interval: i64 = settings["dispatch.warp_interval"]
        self._scheduler_count: int = settings["sm.schedulers"]
        self._schedulers: list[Scheduler] = []  # made when they get a warp
        self._blocks: i64 = 0
        self._active_since: i64 = 0
        self.l1 = L1(gpu, number, self.data_stage)

    def accept(self, block: ThreadBlock, place: int, cycle: i64) -> None:
        block.sm, block.place, block.starts_at = self, place, cycle
        if not self._blocks:
            self._active_since = cycle
            first_chunk = block.warps[0].chunk  # comes with the launch
            self.fetch(first_chunk, 0)
        self._blocks += 1
        for warp in block.warps:
            self._scheduler(place * len(block.warps) + warp.number).adopt(warp)
            warp.scoreboard = self.gpu.blank_scoreboard[:]
            warp.not_before = warp.free_since = (
                cycle + warp.number * self._warp_interval + self.jitter.delay()
            )
            warp.begin_segment()
            warp.wake()

    def _scheduler(self, hardware_warp: int) -> Scheduler:
        number = hardware_warp % self._scheduler_count
        while number >= len(self._schedulers):
            self._schedulers.append(Scheduler(self, self.gpu.new_policy()))
        return self._schedulers[number]

    def fetch(self, chunk: i64, now: i64) -> i64:
        """Return when a chunk of code is there. The next is fetched ahead."""
        arrival = self.code.fetch(chunk, now)
        self.code.fetch(chunk + 1, now)
        return arrival

    def issue(self, warp: Warp, now: i64) -> None:
        step = warp.step
        assert step is not None
        if not warp.computed and not self.gpu.feeder.feed(warp):
            warp.is_starved = True
            warp.hold(LONG_SCOREBOARD)
            return
        if step.is_plain:
            warp.expect(step, now + step.latency + warp.scheduler.dispatch(warp, step, now))
        elif not self._launch(warp, step, now):
            return
        trace = self.gpu.trace
        if trace is not None:
            trace.note_issue(warp, step, now)
        warp.advance(now)
        if warp.step is None and warp.has_exited:
            self.open_barriers(warp.block, warp.block.barriers.leave(), now)
            self._retire_if_done(warp, now)

    def _launch(self, warp: Warp, step: Step, now: i64) -> bool:
        """Start an instruction's effects, unless it has to wait."""
        effects, row, scheduler = warp.effects[warp.index], warp.row, warp.scheduler
        if step.pipe == GLOBAL_PIPE and not self.l1.port.admits(warp, step.writes_global, now):
            return False
        if step.drains and self._must_drain(warp, step, effects, row):
            return False
        scheduler.dispatch(warp, step, now)
        flight = Flight(warp, step, now)
        warp.flights += 1
        for effect in effects:
            if effect.lanes[row]:
                effect.start(self, flight, row, now)
                if step.invalidates and flight.sequel is None:
                    flight.sequel = Acquisition(warp, step, effect.lanes[row])
        if flight.unfinished > 1:
            warp.expect(step, NEVER)
        flight.served()
        flight.finished(now)
        if step.pipe >= MEMORY_PIPE:
            scheduler.occupy(step.pipe, self.data_stage.free_at() - self.queue_cycles)
        return True

    def _must_drain(self, warp: Warp, step: Step, effects: vec[Effect], row: i64) -> bool:
        """A release comes here twice: to start waiting, and to issue."""
        if warp.has_drained or not any(effect.lanes[row] for effect in effects):
            warp.has_drained = False
            return False
        warp.has_drained = True
        warp.hold(MEMBAR)
        self.l1.port.release_when_drained(warp, step.fence_latency)
        return True

    def land(self, warp: Warp, cycle: i64) -> None:
        """One of a warp's flights finishes in `cycle`."""
        warp.flights -= 1
        warp.done_at = max(warp.done_at, cycle)
        if warp.step is None:
            self._retire_if_done(warp, self.calendar.now)
        elif warp.operands >= NEVER:
            warp.wake()

    def open_barriers(self, block: ThreadBlock, complete: list[Barrier], cycle: i64) -> None:
        for barrier in complete:
            for number in barrier.waiting:
                warp = block.warps[number]
                warp.votes = barrier.votes
                warp.barrier = None
                warp.release(cycle + self._barrier_latency)

    def _retire_if_done(self, warp: Warp, now: i64) -> None:
        if warp.has_exited and not warp.flights:
            block, end = warp.block, max(now, warp.done_at)
            warp.scheduler.dismiss(warp)
            self.counters.warp_cycles += end - block.starts_at
            block.ends_at = max(block.ends_at, end)
            block.unfinished -= 1
            if not block.unfinished:
                self.gpu.dispatcher.end(block)

    def vacate(self, now: i64) -> None:
        self._blocks -= 1
        if not self._blocks:
            self.counters.sm_cycles += now - self._active_since
