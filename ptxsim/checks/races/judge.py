"""Decides which pairs of conflicting accesses are races (PTX ISA 8.7)."""

from collections.abc import Sequence

import numpy as np

from ptxsim.checks.races.history import LANE_BITS, Events, Kind, nearest, neighbours
from ptxsim.checks.races.order import Ledger, Node, Past
from ptxsim.checks.races.synchronisation import DEVICE, reach_of
from ptxsim.functional.lanes import WARP_SIZE
from ptxsim.functional.memory_ops import AsyncCopy, Atomic, Load, MemoryOp, Store
from ptxsim.functional.ops import WEAK
from ptxsim.ptx.types import Array

_NOT_YET = 1 << 40
_LANE = WARP_SIZE - 1


def kind_of(op: MemoryOp, space: str) -> Kind:
    is_write = isinstance(op, Store | Atomic) or (isinstance(op, AsyncCopy) and space == "shared")
    if op.ordering is WEAK:
        return Kind.WEAK_WRITE if is_write else Kind.WEAK_READ
    return Kind.STRONG_WRITE if is_write else Kind.STRONG_READ


def is_non_coherent(op: MemoryOp) -> bool:
    return isinstance(op, Load) and op.is_non_coherent


class Judge:
    """Examines one lot. Arrays named `earlier` and `later` index it."""

    def __init__(
        self,
        ledger: Ledger,
        ops: Sequence[MemoryOp],
        space: str,
        base: int,
        lot: Events,
        warps_per_block: int,
    ) -> None:
        self._ledger, self._ops, self._lot = ledger, ops, lot
        self._space, self._base = space, base
        self._warps_per_block = warps_per_block
        # These share the ledger's memory, so it cannot grow while a judge lives.
        self._warps, op_numbers, self._views, self._view_epochs, self._view_warp_epochs = (
            np.frombuffer(column, np.int64)
            for column in (ledger.warps, ledger.ops, ledger.view_numbers, ledger.epochs, ledger.warp_epochs)
        )
        self._steps = lot.events >> LANE_BITS
        self.op_numbers = op_numbers[self._steps]
        self.kinds = np.array([kind_of(op, space) for op in ops], np.int8)[self.op_numbers]

    def _of_ops(self, facts: Sequence[int], indices: Array) -> Array:
        of_each: Array = np.array(facts)[self.op_numbers[indices]]
        return of_each

    def _blocks(self, steps: Array) -> Array:
        return np.asarray(self._warps[steps] // self._warps_per_block)

    def _epochs(self, steps: Array) -> Array:
        return np.asarray(self._view_epochs[self._views[steps]])

    def _warp_epochs(self, steps: Array) -> Array:
        return np.asarray(self._view_warp_epochs[self._views[steps]])

    def _are(self, kind: type, indices: Array) -> Array:
        return self._of_ops([isinstance(op, kind) for op in self._ops], indices)

    def never_written(self, first_new_step: int) -> Array:
        """Reads, and atomics, that no write comes before."""
        everything = np.arange(len(self.kinds))
        is_unwritten = (self.kinds >= Kind.WEAK_READ) | self._are(Atomic, everything)
        is_unwritten[nearest(self._lot.cells, self.kinds <= Kind.STRONG_WRITE, everything)[0]] = False
        return np.flatnonzero(is_unwritten & (self._steps >= first_new_step))

    def is_settled(self, indices: Array) -> Array:
        """Whether only its block can reach the location, and that has since passed a barrier."""
        if self._space == "global":
            return np.zeros(len(indices), bool)
        steps = self._steps[indices]
        since = np.arange(steps.min(initial=len(self._warps)), len(self._warps))
        blocks, latest = (
            self._blocks(since),
            np.zeros(self._warps.max() // self._warps_per_block + 1, np.int64),
        )
        np.maximum.at(latest, blocks, self._epochs(since))
        return np.asarray(self._epochs(steps) < latest[self._blocks(steps)])

    def races(self, first_new_step: int) -> tuple[Array, Array]:
        found = [np.zeros((2, 0), np.intp)]
        for earlier, later in neighbours(self._lot.cells, self.kinds):
            suspect = ~self._plainly_ordered(earlier, later)
            found.append(np.stack([earlier[suspect], later[suspect]]))
        pairs = np.concatenate(found, axis=1)
        pairs = pairs[:, self._steps[pairs[1]] >= first_new_step]
        for excuse in (self._morally_strong, self._same_value, self._ordered, self._observed):
            if pairs.size:
                pairs = pairs[:, ~excuse(*pairs) | self._defies_order(*pairs)]
        return pairs[0], pairs[1]

    def _defies_order(self, earlier: Array, later: Array) -> Array:
        """The model does not cover ld.global.nc, so nothing orders it after a write."""
        return self._of_ops([is_non_coherent(op) for op in self._ops], later)

    def _effective_steps(self, indices: Array) -> Array:
        """An asynchronous copy counts as made at the wait that completes it."""
        steps = self._steps[indices]
        if any(isinstance(op, AsyncCopy) for op in self._ops):
            is_copy = self._are(AsyncCopy, indices) & (self.kinds[indices] == Kind.WEAK_WRITE)
            copies, inverse = np.unique(steps[is_copy], return_inverse=True)
            completions = [self._ledger.completion.get(step, _NOT_YET) for step in copies.tolist()]
            steps[is_copy] = np.array(completions, np.int64)[inverse]
        return steps

    def _plainly_ordered(self, earlier: Array, later: Array) -> Array:
        """By program order, or with a barrier of the block or of the warp between them."""
        a, b = self._effective_steps(earlier), self._steps[later]
        is_complete = a <= b
        a = np.minimum(a, b)
        is_ordered: Array = (self._blocks(a) == self._blocks(b)) & (self._epochs(a) < self._epochs(b))
        rest = np.flatnonzero(~is_ordered)
        a, b, events = a[rest], b[rest], self._lot.events
        same_lane = (events[earlier[rest]] ^ events[later[rest]]) & _LANE == 0
        is_ordered[rest] = (self._warps[a] == self._warps[b]) & (
            same_lane | (self._warp_epochs(a) < self._warp_epochs(b))
        )
        if any(map(is_non_coherent, self._ops)):
            is_ordered &= ~self._defies_order(earlier, later)
        return is_ordered & is_complete

    def _morally_strong(self, earlier: Array, later: Array) -> Array:
        strong = [op.ordering is not WEAK for op in self._ops]
        wide = [reach_of(op.ordering) == DEVICE for op in self._ops]
        sizes = [op.size for op in self._ops]
        same_block = self._blocks(self._steps[earlier]) == self._blocks(self._steps[later])
        in_scope = same_block | (self._of_ops(wide, earlier) & self._of_ops(wide, later))
        same_size = self._of_ops(sizes, earlier) == self._of_ops(sizes, later)
        result: Array = self._of_ops(strong, earlier) & self._of_ops(strong, later) & in_scope & same_size
        return result

    def _same_value(self, earlier: Array, later: Array) -> Array:
        values = self._lot.values
        result: Array = (
            self._are(Store, earlier) & self._are(Store, later) & (values[earlier] == values[later])
        )
        return result

    def _ordered(self, earlier: Array, later: Array) -> Array:
        """Ask the graph, once for each pair of a node and an earlier step."""
        a, b = self._effective_steps(earlier), self._steps[later]
        a_lanes, b_lanes = (self._lot.events[indices] & _LANE for indices in (earlier, later))
        views, view_index = np.unique(self._views[b], return_inverse=True)
        numbers: dict[Node | None, int] = {None: 0}
        table = [
            [numbers.setdefault(node, len(numbers)) for node in self._ledger.views[v].nodes]
            for v in views.tolist()
        ]
        node_numbers = np.array(table)[view_index, b_lanes]
        asked = np.flatnonzero((node_numbers > 0) & (a <= b))

        questions, inverse = np.unique(node_numbers[asked] * _NOT_YET + a[asked], return_inverse=True)
        lanes = np.zeros(len(questions), np.int64)
        np.bitwise_or.at(lanes, inverse, 1 << a_lanes[asked])
        nodes, steps = list(numbers), questions % _NOT_YET
        columns = (
            questions // _NOT_YET,
            steps,
            self._warps[steps],
            lanes,
            self._blocks(steps),
            self._epochs(steps),
        )
        pasts: dict[int, Past] = {}
        for index, (number, *question) in enumerate(
            zip(*(column.tolist() for column in columns), strict=True)
        ):
            if number not in pasts and (node := nodes[number]):
                pasts = {number: Past(node)}
            lanes[index] = pasts[number].uncovered(*question)
        is_ordered = np.zeros(len(earlier), bool)
        is_ordered[asked] = lanes[inverse] >> a_lanes[asked] & 1 == 0
        return is_ordered

    def _observed(self, earlier: Array, later: Array) -> Array:
        """A strong write also comes before all that follows a strong read which saw it."""
        is_excused = np.zeros(len(earlier), bool)
        asked = np.flatnonzero(self.kinds[earlier] == Kind.STRONG_WRITE)
        if not len(asked):
            return is_excused
        lot = self._lot
        near = np.flatnonzero(np.isin(lot.cells, lot.cells[later[asked]]))
        steps = self._steps[near]
        for owners in (self._warps[steps] * WARP_SIZE + (lot.events[near] & _LANE), self._blocks(steps)):
            order = np.lexsort((owners, lot.cells[near]))
            entries = near[order]
            groups = (
                np.diff(lot.cells[entries], prepend=-1) | np.diff(owners[order], prepend=-1) != 0
            ).cumsum()
            reads = (self.kinds[entries] == Kind.STRONG_READ) | self._are(Atomic, entries)
            witness_of = np.full(len(self.kinds), -1)
            subjects, witnesses = nearest(groups, reads, np.arange(len(entries)))
            witness_of[entries[subjects]] = entries[witnesses]

            seen = asked[witness_of[later[asked]] >= 0]
            if len(seen):
                write, witness, access = earlier[seen], witness_of[later[seen]], later[seen]
                saw_it = (self._performed(write) <= self._performed(witness)) & self._morally_strong(
                    write, witness
                )
                is_excused[seen] |= saw_it & (
                    self._plainly_ordered(witness, access) | self._ordered(witness, access)
                )
        return is_excused

    def _performed(self, indices: Array) -> Array:
        addresses = self._base + self._lot.cells[indices] * self._lot.granule
        turns = np.array(list(map(self._ledger.turn_of, self._steps[indices].tolist(), addresses.tolist())))
        places: Array = turns << LANE_BITS | self._lot.events[indices] & _LANE
        return places
