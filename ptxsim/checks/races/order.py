"""The happens-before order, as a graph that is searched only when two accesses conflict.

Vector clocks would need an entry for each thread. Here a synchronisation costs one node, and most
questions are settled by counting barriers, with no search at all.
"""

from __future__ import annotations

from array import array
from collections.abc import Iterable
from heapq import heappop, heappush
from typing import NamedTuple

from ptxsim.functional.lanes import WARP_SIZE
from ptxsim.timing.core.lines import LINE_BITS

NOT_YET = 1 << 40  # later than any step
NOT_AN_ACCESS = -1  # the role of a step that only marks a place in the order


class Node:
    """Whoever holds a node is ordered after what it covers, and after all that its parents cover.

    It covers `lanes` of `warps` up to step `time`, and the whole of `block` up to its `epoch`-th barrier.
    """

    __slots__ = ("block", "epoch", "lanes", "parents", "time", "warps")

    def __init__(
        self, parents: Iterable[Node | None], time: int, warps: Iterable[int] = (), lanes: int = 0
    ) -> None:
        self.parents = {parent for parent in parents if parent}
        self.time = time
        self.warps = list(warps)
        self.lanes = lanes
        self.block = self.epoch = 0


class View(NamedTuple):
    """What a warp's lanes are ordered after."""

    epoch: int  # barriers of the whole block so far
    warp_epoch: int  # meetings of the whole warp so far
    nodes: tuple[Node | None, ...]  # by lane


class Ledger:
    """Numbers the warps' steps in the order in which they issue. Warps are numbered across the grid."""

    def __init__(self) -> None:
        self.warps, self.roles, self.view_numbers = array("q"), array("q"), array("q")  # by step
        self._performed: dict[tuple[int, int | None], int] = {}  # by strong step and line, their order
        self.ends = array("q")  # by step: itself, or if it is asynchronous the step that completes it
        self.views = [View(0, 0, (None,) * WARP_SIZE)]
        self.epochs, self.warp_epochs = array("q", [0]), array("q", [0])  # those of the views, for NumPy
        self._current: dict[int, int] = {}

    @property
    def now(self) -> int:
        return len(self.warps)

    def record(self, warps: list[int], role: int, lasts: bool = False) -> range:
        """Add a step for each warp, and return their numbers."""
        first = self.now
        self.warps.extend(warps)
        self.ends.extend([NOT_YET] * len(warps) if lasts else range(first, self.now))
        self.roles.extend([role] * len(warps))
        self.view_numbers.extend([self._current.get(warp, 0) for warp in warps])
        return range(first, self.now)

    def perform(self, step: int, address: int | None = None) -> None:
        """A strong step takes effect, in the line of an address or in all its lines."""
        self._performed[step, address and address >> LINE_BITS] = len(self._performed)

    def turn_of(self, step: int, address: int) -> int:
        """Steps that are still on their way come last."""
        whole = self._performed.get((step, None), len(self._performed))
        return self._performed.get((step, address >> LINE_BITS), whole)

    def view_of(self, warp: int) -> View:
        return self.views[self._current.get(warp, 0)]

    def update(self, warp: int, view: View) -> None:
        self._current[warp] = len(self.views)
        self.views.append(view)
        self.epochs.append(view.epoch)
        self.warp_epochs.append(view.warp_epoch)


class Past:
    """All that one node covers, found latest first and only as far back as is asked."""

    def __init__(self, node: Node) -> None:
        self._frontier = [(-node.time, 0, node)]
        self._seen = {node}
        self._epochs: dict[int, int] = {}
        self._spans: dict[int, list[tuple[int, int]]] = {}

    def uncovered(self, step: int, warp: int, lanes: int, block: int, epoch: int) -> int:
        """Those of a step's lanes that it is not ordered after."""
        for time, covered in self._spans.get(warp, []):
            if time > step and not (lanes := lanes & ~covered):
                break
        while lanes and self._epochs.get(block, 0) <= epoch:
            if not self._frontier or -self._frontier[0][0] <= step:
                return lanes
            node = self._visit_latest()
            if warp in node.warps:
                lanes &= ~node.lanes
        return 0

    def _visit_latest(self) -> Node:
        node = heappop(self._frontier)[2]
        if node.epoch > self._epochs.get(node.block, 0):
            self._epochs[node.block] = node.epoch
        for warp in node.warps:
            self._spans.setdefault(warp, []).append((node.time, node.lanes))
        for parent in node.parents - self._seen:
            self._seen.add(parent)
            heappush(self._frontier, (-parent.time, len(self._seen), parent))
        return node
