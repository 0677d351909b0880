"""A streaming multiprocessor: what happens when a warp issues an instruction."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ptxsim.functional.barriers import Barrier
from ptxsim.timing.core.effects import Effect
from ptxsim.timing.core.events import NEVER, Link
from ptxsim.timing.core.l1 import L1
from ptxsim.timing.core.lines import SECTOR_BYTES
from ptxsim.timing.core.scheduler import Scheduler
from ptxsim.timing.core.steps import MEMORY_PIPE, Step
from ptxsim.timing.core.warp import Acquisition, Flight, ThreadBlock, Warp

if TYPE_CHECKING:
    from ptxsim.timing.core.gpu import GPU


class SM:
    l1: L1
    schedulers: list[Scheduler]

    def __init__(self, gpu: GPU, number: int) -> None:
        settings = gpu.settings
        self.gpu = gpu
        self.number = number
        self.calendar = gpu.calendar
        self.jitter = gpu.jitter
        self.counters = gpu.counters
        self.data_stage = Link(1.0)  # L1 and shared memory take one wavefront a cycle between them
        self.copy_engine = Link(settings["copy_engine.bytes_per_cycle"] / SECTOR_BYTES)
        self.cluster_link = Link(settings["cluster.bytes_per_cycle"] / SECTOR_BYTES)
        self.shared_latency: int = settings["shared.latency"]
        self._queue_cycles: int = settings["l1.queue_cycles"]
        self._barrier_latency: int = settings["sm.barrier_latency"]
        self.l1 = L1(gpu, number)
        self.schedulers = [Scheduler(self) for _ in range(settings["sm.schedulers"])]

    def accept(self, block: ThreadBlock, place: int, cycle: int) -> None:
        block.sm = self
        block.place = place
        for warp in block.warps:
            hardware_number = place * len(block.warps) + warp.number
            warp.scheduler = self.schedulers[hardware_number % len(self.schedulers)]
            warp.scheduler.warps.append(warp)
            warp.scoreboard = [0] * self.gpu.register_count
            warp.not_before = cycle + self.jitter.delay()
            warp.begin_segment()
            warp.wake()

    def issue(self, warp: Warp, now: int) -> None:
        step = warp.step
        assert step is not None
        if warp.index == 0 and not warp.records and not self.gpu.feeder.feed(warp):
            warp.is_starved = True
            warp.hold()
            return
        if step.is_plain:
            for register in step.writes:
                warp.scoreboard[register] = now + step.latency
            warp.not_before = now + step.stall
            warp.pipe.free_at = now + step.interval
        else:
            record = warp.records[0]
            effects = record.effects[warp.index]
            if step.drains and self._must_drain(warp, effects, record.row):
                return
            warp.not_before = now + step.stall
            warp.pipe.free_at = now + step.interval
            self._launch(warp, step, effects, record.row, now)
        warp.advance()
        if warp.step is None and warp.has_exited:
            self.open_barriers(warp.block, warp.block.barriers.leave(), now)
            self._retire_if_done(warp)

    def _must_drain(self, warp: Warp, effects: list[Effect], row: int) -> bool:
        """A release comes here twice: to start waiting, and to issue."""
        if warp.has_drained or not any(effect.lanes[row] for effect in effects):
            warp.has_drained = False
            return False
        warp.has_drained = True
        warp.hold()
        self.l1.port.release_when_drained(warp)
        return True

    def _launch(self, warp: Warp, step: Step, effects: list[Effect], row: int, now: int) -> None:
        flight = Flight(warp, step, now)
        warp.flights += 1
        for effect in effects:
            if effect.lanes[row]:
                effect.start(self, flight, row, now)
                if step.invalidates and flight.sequel is None:
                    flight.sequel = Acquisition(warp, step, effect.lanes[row])
        if flight.unfinished > 1:
            for register in step.writes:
                warp.scoreboard[register] = NEVER
        flight.served()
        flight.finished(now)
        if step.pipe == MEMORY_PIPE:
            warp.pipe.free_at = max(warp.pipe.free_at, self.data_stage.free_at() - self._queue_cycles)

    def land(self, warp: Warp) -> None:
        """One of a warp's flights has finished."""
        warp.flights -= 1
        if warp.step is None:
            self._retire_if_done(warp)
        elif warp.ready_at == NEVER:
            warp.wake()

    def open_barriers(self, block: ThreadBlock, complete: list[Barrier], now: int) -> None:
        for barrier in complete:
            for number in barrier.waiting:
                warp = block.warps[number]
                warp.votes = barrier.votes
                warp.barrier = None
                warp.release(now + self._barrier_latency + 2 * barrier.arrived)

    def _retire_if_done(self, warp: Warp) -> None:
        if warp.has_exited and not warp.flights:
            warp.scheduler.warps.remove(warp)
            warp.block.unfinished -= 1
            if not warp.block.unfinished:
                self.gpu.dispatcher.replace(warp.block)
