"""Keeps warps supplied with computed segments, asking for them in batches as large as can be.

A warp may compute ahead until it needs a value that has not been served. When one runs out of
records, every warp that is ready for the same segment is computed with it.
"""

from __future__ import annotations

from collections.abc import Callable

from ptxsim.timing.core.effects import Effect
from ptxsim.timing.core.steps import Segment
from ptxsim.timing.core.warp import Cluster, Record, ThreadBlock, Warp


class Outcome:
    """What a batch did. `moves` pairs the rank of a basic block with each row's lanes that go there."""

    def __init__(
        self, effects: list[list[Effect]], moves: list[tuple[int, list[int]]], exited_rows: list[int]
    ) -> None:
        self.effects = effects
        self.moves = moves
        self.exited_rows = exited_rows


Compute = Callable[[int, list[int], list[int]], Outcome]  # from a segment's number, slots and lanes
Start = Callable[[list[int], int], None]  # puts consecutive blocks in berths


class Feeder:
    def __init__(
        self,
        entries: list[Segment],
        first_rank: int,
        warp_lanes: list[int],
        blocks: int,
        cluster_size: int,
        berths: int,
        start: Start,
        compute: Compute,
    ) -> None:
        self._entries = entries
        self._first_rank = first_rank
        self._warp_lanes = warp_lanes
        self.blocks = blocks
        self.cluster_size = cluster_size
        self._start = start
        self._compute = compute
        self._prepared_count = 0
        self._prepared: list[Cluster] = []  # the next is last
        self._warp_in: dict[int, Warp] = {}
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
        size = len(self._warp_lanes)
        block = ThreadBlock(cluster, self._prepared_count, berth, size)
        self._prepared_count += 1
        cluster.blocks.append(block)
        for number in range(size):
            warp = Warp(block, number, berth * size + number, self._entries)
            self._warp_in[warp.slot] = warp
            block.warps.append(warp)
            warp.paths.lanes = self._warp_lanes[number]
            warp.upcoming = self._entries[self._first_rank]
            warp.offer()

    def feed(self, starving: Warp) -> bool:
        """Give a warp its next record, unless that needs a value which has not been served."""
        segment = starving.upcoming
        if segment is None or not starving.is_listed:
            return False
        slots = sorted([warp.slot for warp in segment.waiting])
        warps = [self._warp_in[slot] for slot in slots]
        segment.waiting = []
        compute = self._compute
        outcome = compute(segment.number, slots, [warp.paths.lanes for warp in warps])

        for rank, lanes in outcome.moves:
            for row, warp in enumerate(warps):
                if lanes[row]:
                    warp.paths.add(rank, lanes[row])
        for row in outcome.exited_rows:
            warps[row].has_exited = True
        for row, warp in enumerate(warps):
            warp.records.append(Record(segment, outcome.effects, row))
            warp.debts |= segment.incurs
            warp.upcoming = segment.next or warp.paths.take()
            warp.is_listed = False
            warp.offer()
        return True
