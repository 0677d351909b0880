"""Clusters in timed mode. News of a barrier's last arrival has to cross the cluster and come back."""

from ptxsim.functional.executor import Executor
from ptxsim.functional.residents import ResidentWarp
from ptxsim.functional.units.cluster_barriers import ClusterBarriers
from ptxsim.functional.units.launch_control import LaunchControl
from ptxsim.timing.core.stalls import BARRIER
from ptxsim.timing.dispatcher import Dispatcher


class TimedClusterBarriers(ClusterBarriers):
    def __init__(self, executor: Executor, dispatcher: Dispatcher) -> None:
        super().__init__(executor)
        self._dispatcher = dispatcher
        self._last_arrivals: dict[int, int] = {}  # by a cluster's first CTA slot

    def arrive(self, warp: ResidentWarp) -> None:
        self._last_arrivals[warp.cta_slot - warp.rank] = self._dispatcher.grid.events.now
        super().arrive(warp)

    def release(self, warp: ResidentWarp) -> None:
        super().release(warp)
        timed = self._dispatcher.warp_in(warp.slot)
        heard_at = self._last_arrivals.get(warp.cta_slot - warp.rank, 0) + 2 * timed.sm.cluster_latency
        timed.delay(heard_at, BARRIER)  # even if it is the last, and was never held
        timed.pass_barrier(self._dispatcher.grid.events.now)


class TimedLaunchControl(LaunchControl):
    def __init__(self, executor: Executor, dispatcher: Dispatcher) -> None:
        super().__init__(executor)
        self._dispatcher = dispatcher

    def cancel_cluster(self) -> int | None:
        first = self._dispatcher.started
        return first if self._dispatcher.cancel_cluster() else None
