"""The happens-before order, as a graph that is searched only when two accesses conflict.

Vector clocks would need an entry for each thread. Here a synchronisation costs one node, and most
questions are settled by counting barriers, with no search at all.
"""

from __future__ import annotations

from array import array
from collections.abc import Iterable
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np

from ptxsim.functional.lanes import WARP_SIZE
from ptxsim.ptx.types import Array
from ptxsim.timing.core.lines import LINE_BITS

LANE_BITS = 5  # an event is a step's number and a lane
NOT_YET = (1 << 31) - 1  # later than any step
_NO_ROLE = -1
_TIME_BITS = 32
_MOST_BEHIND = 1 << 16  # steps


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
    """Numbers the warps' steps in the order in which they issue. Warps are numbered across the grid.

    A step gets a ticket when it is computed. To issue it is only to append that ticket to a list,
    which takes no Python; `catch_up` works out the rest, for many steps at once.
    """

    def __init__(self) -> None:
        self.warps, self.roles, self.view_numbers = array("i"), array("i"), array("i")  # by step
        self.ends = array("i")  # by step: itself, or if it is asynchronous the step that completes it
        self.views = [View(0, 0, (None,) * WARP_SIZE)]
        self.epochs, self.warp_epochs = array("q", [0]), array("q", [0])  # those of the views, for NumPy
        self._current: dict[int, int] = {}  # by warp, the number of its view
        self._performed: dict[tuple[int, int | None], int] = {}  # by strong step and line, their order
        self._holders, self._uses, self._steps = array("i"), array("i"), array("i")  # by ticket
        self._lasting_roles: set[int] = set()
        # Since it last caught up:
        self._issued = array("i")
        self._changes = array("q")  # of views: a warp above the time, and a view's number
        self._earlier_views: dict[int, int] = {}  # of the warps whose views have changed
        self._completed: dict[int, int] = {}
        self.issue = self._issued.append

    @property
    def now(self) -> int:
        return len(self.warps) + len(self._issued)

    def reserve(self, warps: Array, role: int, lasts: bool) -> int:
        """Give each warp a ticket, and return the first."""
        if len(self._issued) > _MOST_BEHIND:
            self.catch_up()
        first = len(self._holders)
        _extend(self._holders, warps)
        self._uses += array("i", [role]) * len(warps)
        if lasts:
            self._lasting_roles.add(role)
        return first

    def take_step(self, ticket: int) -> int:
        """Issue it, and return its step."""
        self.issue(ticket)
        return self.now - 1

    def mark(self, warp: int) -> int:
        """Add a step that only marks a place in the order."""
        self._holders.append(warp)
        self._uses.append(_NO_ROLE)
        return self.take_step(len(self._holders) - 1)

    def complete(self, started: int, step: int) -> None:
        self._completed[started] = step

    def perform(self, step: int, address: int | None = None) -> None:
        """A strong step takes effect in global memory, in the line of an address or in all its lines."""
        self._performed[step, None if address is None else address >> LINE_BITS] = len(self._performed)

    def turn_of(self, step: int, address: int) -> int:
        """Steps that are still on their way come last."""
        whole = self._performed.get((step, None), len(self._performed))
        return self._performed.get((step, address >> LINE_BITS), whole)

    def view_number(self, warp: int) -> int:
        return self._current.get(warp, 0)

    def view_of(self, warp: int) -> View:
        return self.views[self.view_number(warp)]

    def add_view(self, view: View) -> int:
        self.views.append(view)
        self.epochs.append(view.epoch)
        self.warp_epochs.append(view.warp_epoch)
        return len(self.views) - 1

    def give_view(self, warp: int, number: int) -> None:
        if warp not in self._earlier_views:
            self._earlier_views[warp] = self.view_number(warp)
        self._current[warp] = number
        self._changes.append(warp << _TIME_BITS | self.now)
        self._changes.append(number)

    def update(self, warp: int, view: View) -> None:
        self.give_view(warp, self.add_view(view))

    def look_up(self, tickets: Array) -> tuple[Array, Array]:
        """Their steps, or -1 for those that have not issued; and their warps."""
        self.catch_up()
        return np.asarray(self._steps)[tickets], np.asarray(self._holders)[tickets]

    def catch_up(self) -> None:
        """Bring the columns by step up to date."""
        self._steps += array("i", [-1]) * (len(self._holders) - len(self._steps))
        if self._issued:
            tickets, steps = np.array(self._issued), np.arange(len(self.warps), self.now)
            warps, roles = np.asarray(self._holders)[tickets], np.asarray(self._uses)[tickets]
            np.asarray(self._steps)[tickets] = steps
            _extend(self.view_numbers, self._views_at(warps, steps))
            _extend(self.ends, np.where(np.isin(roles, list(self._lasting_roles)), NOT_YET, steps))
            _extend(self.warps, warps)
            _extend(self.roles, roles)
            del self._issued[:], self._changes[:]
            self._earlier_views.clear()
        while self._completed:
            started, step = self._completed.popitem()
            self.ends[started] = step

    def _views_at(self, warps: Array, steps: Array) -> Array:
        first_views = [
            (warp << _TIME_BITS, self._earlier_views.get(warp, self.view_number(warp)))
            for warp in np.unique(warps).tolist()
        ]
        times, numbers = np.concatenate([first_views, np.array(self._changes).reshape(-1, 2)]).T
        order = times.argsort(kind="stable")
        latest = times[order].searchsorted(warps.astype(np.int64) << _TIME_BITS | steps, "right") - 1
        return np.asarray(numbers[order][latest])


def _extend(column: array[int], numbers: Array) -> None:
    column.frombytes(numbers.astype(column.typecode).tobytes())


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
