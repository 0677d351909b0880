"""The barrier of a cluster, and trips between the SMs of its blocks."""

from __future__ import annotations

from typing import TYPE_CHECKING

from librt.vecs import vec
from mypy_extensions import i64

from ptxsim.timing.core.effects import Effect
from ptxsim.timing.core.flights import Flight
from ptxsim.timing.core.stalls import BARRIER
from ptxsim.timing.core.warp import Cluster, Warp

if TYPE_CHECKING:
    from ptxsim.timing.core.sm import SM


class ClusterPhases:
    """A warp waits until every warp that has not exited has arrived as often as it has."""

    def __init__(self, cluster: Cluster, latency: int) -> None:
        self.cluster = cluster
        self._latency = latency
        self._arrivals: dict[int, int] = {}  # by slot
        self._waiting: dict[int, list[Warp]] = {}  # by their arrivals
        self._last_arrival = 0
        for block in cluster.blocks:
            block.barriers.on_leave = self._reconsider

    def arrive(self, warp: Warp, now: int) -> None:
        self._arrivals[warp.slot] = self._arrivals.get(warp.slot, 0) + 1
        self._last_arrival = now
        self._reconsider()

    def wait(self, warp: Warp, op: object) -> None:
        warp.barrier = op
        warp.hold(BARRIER)
        self._waiting.setdefault(self._arrivals.get(warp.slot, 0), []).append(warp)
        self._reconsider()

    def _has_everyone(self, arrivals: int) -> bool:
        for block in self.cluster.blocks:
            for warp in block.warps:
                if self._arrivals.get(warp.slot, 0) < arrivals and not (
                    warp.has_exited and warp.step is None
                ):
                    return False
        return True

    def _reconsider(self) -> None:
        for arrivals in sorted(self._waiting):
            if self._has_everyone(arrivals):
                for warp in self._waiting.pop(arrivals):
                    warp.barrier = None
                    warp.release(max(warp.block.sm.calendar.now, self._last_arrival + self._latency))


class MeetCluster(Effect):
    """`known` has the barrier of each cluster, by its first berth."""

    def __init__(
        self, op: object, lanes: vec[i64], waits: bool, known: dict[int, ClusterPhases], latency: int
    ) -> None:
        super().__init__(lanes)
        self._op = op
        self._waits = waits
        self._known = known
        self._latency = latency

    def start(self, sm: SM, flight: Flight, row: int, now: int) -> None:
        warp = flight.warp
        cluster = warp.block.cluster
        phases = self._known.get(cluster.blocks[0].berth)
        if phases is None or phases.cluster is not cluster:
            phases = self._known[cluster.blocks[0].berth] = ClusterPhases(cluster, self._latency)
        if self._waits:
            phases.wait(warp, self._op)
        else:
            phases.arrive(warp, now)


class Crossing(Effect):
    """The time that an access to another block's shared memory takes. Its bytes move at issue."""

    def __init__(self, lanes: vec[i64], sectors: list[int], latency: int) -> None:
        super().__init__(lanes)
        self._sectors = sectors
        self._latency = latency

    def start(self, sm: SM, flight: Flight, row: int, now: int) -> None:
        flight.finishes_at(
            sm.cluster_link.reserve(now, self._sectors[row]) + 2 * self._latency + sm.shared_latency
        )
