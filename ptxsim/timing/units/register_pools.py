"""setmaxnreg in timed mode."""

from ptxsim.functional.executor import Executor
from ptxsim.functional.residents import ResidentWarp
from ptxsim.functional.units.register_pools import RegisterPools
from ptxsim.timing.dispatcher import Dispatcher


class TimedRegisterPools(RegisterPools):
    def __init__(self, executor: Executor, dispatcher: Dispatcher) -> None:
        super().__init__(executor)
        self._dispatcher = dispatcher

    def release(self, warp: ResidentWarp) -> None:
        super().release(warp)
        self._dispatcher.warp_in(warp.slot).pass_barrier(self._dispatcher.grid.events.now)
