"""tcgen05 in timed mode. An SM's tensor cores run its operations in turn. Each takes effect at its end."""

from ptxsim.functional.executor import Executor
from ptxsim.functional.residents import ResidentWarp
from ptxsim.functional.units.tensor.tiles import CHUNK_BYTES
from ptxsim.functional.units.tensor_memory.operations import Operation
from ptxsim.functional.units.tensor_memory.unit import TensorMemories
from ptxsim.timing.dispatcher import Dispatcher
from ptxsim.timing.sm.tensor_cores import Job, TensorCores

_WAVEFRONT_BYTES = 128


class TimedTensorMemories(TensorMemories):
    def __init__(self, executor: Executor, dispatcher: Dispatcher) -> None:
        super().__init__(executor)
        self._dispatcher = dispatcher
        self._cores: dict[int, TensorCores] = {}  # by SM

    def release(self, warp: ResidentWarp) -> None:
        super().release(warp)
        self._dispatcher.warp_in(warp.slot).pass_barrier(self._dispatcher.grid.events.now)

    def enqueue(self, warp: ResidentWarp, operation: Operation) -> None:
        grid, sm = self._dispatcher.grid, self._dispatcher.warp_in(warp.slot).sm
        settings = grid.settings.tensor
        if sm.number not in self._cores:
            self._cores[sm.number] = TensorCores(sm, settings.warpgroup_latency)
        chunks = sum(len(tile.offsets) for tile in operation.used.tiles if tile.base == warp.block)
        cycles = max(operation.multiply_adds // settings.warpgroup_fma_per_cycle, 1)
        job = Job(cycles, chunks * CHUNK_BYTES // _WAVEFRONT_BYTES, operation.run)
        self._cores[sm.number].add(job, grid.issuing_at)
