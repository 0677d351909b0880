"""Keeps warps supplied with computed segments, asking for them in batches as large as can be.

A warp may compute ahead until it needs a value that has not been served. When one runs out of
segments, every warp that is ready for the same segment is computed with it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import final

from librt.vecs import append, vec
from mypy_extensions import i64

from ptxsim.timing.core.effects import Effect
from ptxsim.timing.core.lines import ALL_LANES, LANES
from ptxsim.timing.core.paths import Paths
from ptxsim.timing.core.steps import Segment
from ptxsim.timing.core.warp import Cluster, ThreadBlock, Warp


def lanes_in(labels: vec[i64]) -> vec[i64]:
    """A label is a slot above a mask of lanes."""
    return vec[i64]([label & ALL_LANES for label in labels])


@final
class Outcome:
    """What a batch did."""

    def __init__(self, labels: vec[i64], effects: vec[vec[Effect]]) -> None:
        self.labels = labels  # of the rows
        self.effects = effects
        self.ranks = vec[i64]()
        self.lanes = vec[vec[i64]]()
        self.exited = vec[i64]()  # slots

    def send(self, rank: i64, lanes: vec[i64]) -> None:
        """Some lanes of each row go to a basic block."""
        self.ranks, self.lanes = append(self.ranks, rank), append(self.lanes, lanes)


@final
class Feeder:
    def __init__(
        self,
        entries: list[Segment],
        first_rank: int,
        warp_lanes: list[int],
        blocks: int,
        cluster_size: int,
        berths: int,
        start: Callable[[list[int], int], None],  # puts consecutive blocks in berths
        compute: Callable[[Segment], Outcome],  # for the warps in its `waiting`
    ) -> None:
        self._entries = vec[Segment](entries)
        self._first_rank = first_rank
        self._warp_lanes = warp_lanes
        self.blocks = blocks
        self.cluster_size = cluster_size
        self._start = start
        self._compute = compute
        self._prepared_count = 0
        self._prepared: list[Cluster] = []  # the next is last
        self._warp_in = vec[Warp | None]([None] * (berths * len(warp_lanes)))
        self._free_berths = list(range(berths))

    def next_cluster(self) -> list[ThreadBlock]:
        """Empty if none is left."""
        if not self._prepared and self._prepared_count < self.blocks:
            self._prepare_blocks()
        return self._prepared.pop().blocks if self._prepared else []

    def give_back(self, finished: ThreadBlock) -> None:
        finished.warps.clear()
        cluster = finished.cluster
        cluster.unfinished -= 1
        if not cluster.unfinished:
            self._free_berths += [block.berth for block in cluster.blocks]
            cluster.blocks = []

    def _prepare_blocks(self) -> None:
        """Blocks start computing before they have an SM, or each would be a batch of its own."""
        berths = sorted(self._free_berths)[: self.blocks - self._prepared_count]
        self._free_berths = []
        start = self._start
        start(berths, self._prepared_count)
        for berth in berths:
            if berth % self.cluster_size == 0:
                self._prepared.append(Cluster(self.cluster_size))
            self._prepare_block(self._prepared[-1], berth)
        self._prepared.reverse()

    def _prepare_block(self, cluster: Cluster, berth: int) -> None:
        size, entry = len(self._warp_lanes), self._entries[self._first_rank]
        block = ThreadBlock(cluster, self._prepared_count, berth, size)
        self._prepared_count += 1
        cluster.blocks.append(block)
        for number in range(size):
            warp = Warp(block, number, berth * size + number, entry, self._warp_lanes[number])
            self._warp_in[warp.slot] = warp
            block.warps.append(warp)
            warp.offer()

    def feed(self, starving: Warp) -> bool:
        """Give a warp its next segment, unless that needs a value which has not been served."""
        segment = starving.upcoming
        if segment is None or not starving.is_listed:
            return False
        compute = self._compute
        outcome = compute(segment)
        segment.waiting = vec[i64]()
        for slot in outcome.exited:
            self._warp(slot).has_exited = True
        for row in range(len(outcome.labels)):
            warp = self._warp(outcome.labels[row] >> LANES)
            warp.queue(segment, outcome.effects, row)
            warp.debts |= segment.incurs
            warp.upcoming = self._branch(warp, outcome, row) if segment.next is None else segment.next
            warp.is_listed = False
            warp.offer()
        return True

    def _warp(self, slot: i64) -> Warp:
        warp = self._warp_in[slot]
        assert warp is not None
        return warp

    def _branch(self, warp: Warp, outcome: Outcome, row: i64) -> Segment | None:
        """Send a warp's lanes where they go, and return what it runs next."""
        paths = warp.paths
        if paths is None or paths.is_empty():
            taken: i64 = 0
            last: i64 = 0
            for move in range(len(outcome.ranks)):
                if outcome.lanes[move][row]:
                    taken, last = taken + 1, move
            if taken == 0:
                return None
            if taken == 1:
                warp.lanes = outcome.lanes[last][row]
                return self._entries[outcome.ranks[last]]
        if paths is None:
            paths = warp.paths = Paths(self._entries)
        for move in range(len(outcome.ranks)):
            if outcome.lanes[move][row]:
                paths.add(outcome.ranks[move], outcome.lanes[move][row])
        segment = paths.take()
        warp.lanes = paths.lanes
        return segment

    def close(self) -> None:
        for warp in self._warp_in:
            if warp is not None:
                warp.forget_effects()
