"""Warpgroup multiplications in timed mode. One is queued when the last of its warps issues it."""

from collections import defaultdict

from ptxsim.functional.executor import Executor
from ptxsim.functional.residents import ResidentWarp
from ptxsim.functional.units.tensor.tiles import CHUNK_BYTES
from ptxsim.functional.units.tensor.unit import TensorUnit
from ptxsim.functional.units.tensor.warpgroup import ROWS, Multiplication
from ptxsim.timing.dispatcher import Dispatcher
from ptxsim.timing.sm.tensor_cores import Job, TensorCores

_F16_K = 16  # every form takes as long as the dense f16 one with the same N
_WAVEFRONT_BYTES = 128
_LEAST_CYCLES = 13  # fitted to the published throughput at N = 8 and 16, with A in registers


class TimedTensorUnit(TensorUnit):
    def __init__(self, executor: Executor, dispatcher: Dispatcher) -> None:
        super().__init__(executor)
        self._dispatcher = dispatcher
        self._cores: dict[int, TensorCores] = {}  # by SM
        self._unqueued: dict[Multiplication, Job] = {}
        self._jobs: defaultdict[int, dict[int, Job]] = defaultdict(dict)  # by slot and number

    def issue(self, joint: Multiplication, warp: ResidentWarp, pc: int) -> None:
        if joint not in self._unqueued:
            self._unqueued[joint] = self._job_of(joint)
        job = self._jobs[warp.slot][joint.sums.number] = self._unqueued[joint]
        if joint.is_complete:
            del self._unqueued[joint]
            dispatcher = self._dispatcher
            sm = dispatcher.warp_in(warp.slot).sm
            if sm.number not in self._cores:
                self._cores[sm.number] = TensorCores(sm, dispatcher.grid.settings.tensor.warpgroup_latency)
            self._cores[sm.number].add(job, dispatcher.grid.issuing_at)

    def _job_of(self, joint: Multiplication) -> Job:
        variant = joint.variant
        cycles = (
            ROWS * variant.b.rows * _F16_K // self._dispatcher.grid.settings.tensor.warpgroup_fma_per_cycle
        )
        wavefronts = sum(tile.chunk_count for tile in variant.tiles) * CHUNK_BYTES // _WAVEFRONT_BYTES
        return Job(max(cycles, _LEAST_CYCLES), wavefronts, joint.evaluate)

    def wait(self, warp: ResidentWarp, pc: int) -> None:
        """A warpgroup's jobs end in order, so a warp need only wait for the last that it asks for."""
        super().wait(warp, pc)
        jobs, progress = self._jobs[warp.slot], self.progress_of(warp)
        if (job := jobs.get(last := progress.awaited)) is not None:
            self._jobs[warp.slot] = {number: later for number, later in jobs.items() if number > last}
            job.hold_until_done(self._dispatcher.warp_in(warp.slot))
            if joint := self._incomplete.get((progress.warpgroup, last)):
                self._block_until_complete(joint, warp.slot, pc)
