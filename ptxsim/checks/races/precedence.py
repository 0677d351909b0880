"""Answers, for many pairs of events at once, whether the first happens before the second."""

import numpy as np

from ptxsim.checks.races.order import LANE_BITS, NOT_YET, Ledger, Node, Past
from ptxsim.functional.lanes import WARP_SIZE
from ptxsim.ptx.types import Array

LANE_MASK = WARP_SIZE - 1


class Precedence:
    """It shares the ledger's memory, so that cannot grow while this lives."""

    def __init__(self, ledger: Ledger, warps_per_block: int) -> None:
        self._ledger = ledger
        self._warps_per_block = warps_per_block
        ledger.catch_up()
        self._warps, self.roles, self._views, self._ends = map(
            np.asarray, (ledger.warps, ledger.roles, ledger.view_numbers, ledger.ends)
        )
        self._view_epochs, self._view_warp_epochs = np.asarray(ledger.epochs), np.asarray(ledger.warp_epochs)

    def blocks(self, steps: Array) -> Array:
        return np.asarray(self._warps[steps] // self._warps_per_block, np.int64)

    def threads(self, events: Array) -> Array:
        return np.asarray(self._warps[events >> LANE_BITS].astype(np.int64) << LANE_BITS | events & LANE_MASK)

    def epochs(self, steps: Array) -> Array:
        return np.asarray(self._view_epochs[self._views[steps]])

    def _warp_epochs(self, steps: Array) -> Array:
        return np.asarray(self._view_warp_epochs[self._views[steps]])

    def ends(self, events: Array) -> Array:
        """An asynchronous access counts as made at the step that completes it, which may be yet to come."""
        return np.asarray(self._ends[events >> LANE_BITS].astype(np.int64) << LANE_BITS | events & LANE_MASK)

    def holds(self, earlier: Array, later: Array) -> Array:
        is_ordered = self.plainly(earlier, later)
        if not is_ordered.all():
            is_ordered[~is_ordered] = self.by_graph(earlier[~is_ordered], later[~is_ordered])
        return is_ordered

    def plainly(self, earlier: Array, later: Array) -> Array:
        """By program order, or with a barrier of the block or of the warp between them."""
        a, b = earlier >> LANE_BITS, later >> LANE_BITS
        is_complete = a <= b
        a = np.minimum(a, b)
        is_ordered: Array = (self.blocks(a) == self.blocks(b)) & (self.epochs(a) < self.epochs(b))
        rest = np.flatnonzero(~is_ordered)
        a, b = a[rest], b[rest]
        same_lane = (earlier[rest] ^ later[rest]) & LANE_MASK == 0
        is_ordered[rest] = (self._warps[a] == self._warps[b]) & (
            same_lane | (self._warp_epochs(a) < self._warp_epochs(b))
        )
        return np.asarray(is_ordered & is_complete)

    def by_graph(self, earlier: Array, later: Array) -> Array:
        """Ask the graph, once for each pair of a node and an earlier step."""
        a, b = earlier >> LANE_BITS, later >> LANE_BITS
        a_lanes, b_lanes = earlier & LANE_MASK, later & LANE_MASK
        nodes, node_numbers = self._nodes_held(b, b_lanes)
        asked = np.flatnonzero((node_numbers > 0) & (a <= b))

        questions, inverse = np.unique(node_numbers[asked] * NOT_YET + a[asked], return_inverse=True)
        lanes = np.zeros(len(questions), np.int64)
        np.bitwise_or.at(lanes, inverse, 1 << a_lanes[asked])
        asking, steps = np.divmod(questions, NOT_YET)
        columns = asking, steps, self._warps[steps], lanes, self.blocks(steps), self.epochs(steps)
        rows = zip(*(column.tolist() for column in columns), strict=True)
        pasts: dict[int, Past] = {}  # only the latest, since the questions are sorted by node
        for index, (number, *question) in enumerate(rows):
            if number not in pasts and (node := nodes[number]):
                pasts = {number: Past(node)}
            lanes[index] = pasts[number].uncovered(*question)
        is_ordered = np.zeros(len(earlier), bool)
        is_ordered[asked] = lanes[inverse] >> a_lanes[asked] & 1 == 0
        return is_ordered

    def _nodes_held(self, steps: Array, lanes: Array) -> tuple[list[Node | None], Array]:
        """A list that starts with None, and the place in it of the node that each lane holds at its step."""
        views = self._views[steps]
        is_used = np.bincount(views) > 0
        numbers: dict[Node | None, int] = {None: 0}
        table = [
            [numbers.setdefault(node, len(numbers)) for node in self._ledger.views[view].nodes]
            for view in np.flatnonzero(is_used).tolist()
        ]
        return list(numbers), np.array(table)[(is_used.cumsum() - 1)[views], lanes]
