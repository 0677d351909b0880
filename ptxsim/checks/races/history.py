"""The accesses made to one memory, and the pairs of them that may conflict.

Accesses are sorted by location in large lots. Since happens-before is transitive, it is enough to
hold each against its nearest neighbours of each kind, and to remember little from one lot to the next.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ptxsim.functional.lanes import LANE, WARP_SIZE
from ptxsim.functional.operands import raw_dtype
from ptxsim.ptx.types import Array

LANE_BITS = 5  # an event is a step's number and a lane
_LOT = 1 << 20
_LOT_WHILE_ONLY_READ = 1 << 24
_KEPT_OF_EACH_KIND = 4
_WIDEST_GRANULE = 16


class Kind(IntEnum):
    WEAK_WRITE = 0
    STRONG_WRITE = 1
    WEAK_READ = 2
    STRONG_READ = 3


class Events(NamedTuple):
    """Accesses of `granule` bytes each. `values` is what a store wrote."""

    granule: int
    cells: Array
    events: Array
    values: Array

    def split(self, granule: int) -> "Events":
        parts = self.granule // granule
        if parts == 1:
            return self
        cells = (self.cells[:, None] * parts + np.arange(parts)).ravel()
        return Events(granule, cells, self.events.repeat(parts), self.values.view(raw_dtype(granule)))

    def chunks(self) -> Array:
        return self.cells // (_WIDEST_GRANULE // self.granule)

    def pick(self, chosen: Array) -> "Events":
        return Events(self.granule, self.cells[chosen], self.events[chosen], self.values[chosen])


@dataclass(eq=False)
class Piece:
    """One instruction's accesses in one batch, with the rows of it that have issued and their steps."""

    size: int
    offsets: Array
    active: Array | None
    values: Array | None
    rows: list[int] = field(default_factory=list)
    steps: list[int] = field(default_factory=list)

    def take_issued(self) -> Events:
        rows, events = np.array(self.rows), np.array(self.steps)[:, None] << LANE_BITS | LANE
        self.rows, self.steps = [], []
        chosen = ... if self.active is None else self.active[rows]
        cells = (self.offsets[rows][chosen] // self.size).ravel()
        values = (
            np.zeros(len(cells), raw_dtype(self.size))
            if self.values is None
            else self.values[rows][chosen].ravel()
        )
        return Events(self.size, cells, events[chosen].ravel(), values)


class History:
    def __init__(self) -> None:
        self.is_written = False
        self.first_new_step = 0
        self._pieces: dict[Piece, None] = {}
        self._issued: list[Events] = []
        self._waiting = 0
        self._kept: list[Events] = []

    def add(self, piece: Piece, rows: list[int], steps: range) -> None:
        self._pieces[piece] = None
        piece.rows += rows
        piece.steps += steps
        self._waiting += WARP_SIZE * len(rows)

    def add_events(self, size: int, offsets: Array, events: Array | int) -> None:
        """For instructions that touch more than a word for each lane."""
        if count := len(offsets):
            blank = np.zeros(count, raw_dtype(size))
            self._issued.append(Events(size, offsets // size, np.broadcast_to(events, count), blank))
            self._waiting += count

    @property
    def is_due(self) -> bool:
        """Waiting for as many as were kept makes the total work linear."""
        if self._waiting < (_LOT if self.is_written else _LOT_WHILE_ONLY_READ):
            return False
        return self._waiting >= sum(len(kept.cells) for kept in self._kept)

    def take_lots(self, next_step: int) -> Iterator[Events]:
        """The kept and the new accesses, in a lot for each granule.

        A chunk is cut only as finely as its own accesses need, or one flag would cut up every tile.
        """
        if not self._pieces and not self._issued:
            return
        parts = self._kept + self._issued + [piece.take_issued() for piece in self._pieces]
        self._kept, self._pieces, self._issued, self._waiting = [], {}, [], 0
        sizes = sorted({part.granule for part in parts})
        alike = [_joined(size, [part for part in parts if part.granule == size]) for size in sizes]
        del parts
        while alike:
            finest = alike.pop(0)
            if len(finest.cells):
                overlaps = [np.isin(wider.chunks(), finest.chunks()) for wider in alike]
                lot = _joined(finest.granule, [finest, *map(Events.pick, alike, overlaps)])
                alike = [wider.pick(~chosen) for wider, chosen in zip(alike, overlaps, strict=True)]
                yield _by_place_and_time(lot)
        self.first_new_step = next_step

    def keep(self, lot: Events, kinds: Array, is_settled: Callable[[Array], Array]) -> None:
        """Remember each location's last weak write, and the latest few of each other kind since.

        A settled read comes before every access that is yet to be made, so it can go.
        """
        is_last_of_cell = np.append(lot.cells[1:] != lot.cells[:-1], True)
        ends = np.flatnonzero(is_last_of_cell)
        end_of_cell = ends.repeat(np.diff(ends, prepend=-1))

        def later_ones(flags: Array) -> Array:
            running = flags.cumsum(dtype=np.int32)
            return np.asarray(running[end_of_cell] - running)

        recent = np.flatnonzero(later_ones(kinds == Kind.WEAK_WRITE) == 0)
        is_kept = np.zeros(len(kinds), bool)
        for kind in Kind:
            if (is_kind := kinds == kind).any():
                is_kept[recent] |= (is_kind & (later_ones(is_kind) < _KEPT_OF_EACH_KIND))[recent]
        reads = np.flatnonzero(is_kept & (kinds == Kind.WEAK_READ))
        is_kept[reads] = ~is_settled(reads)
        self._kept.append(lot.pick(is_kept))

    def keep_only(self, spans: Array, span_size: int) -> None:
        """Forget all but the given spans of memory, which are numbered from its start."""
        self._kept = [
            kept.pick(np.isin(kept.cells * kept.granule // span_size, spans)) for kept in self._kept
        ]


def _joined(granule: int, parts: list[Events]) -> Events:
    _, *columns = zip(*(part.split(granule) for part in parts), strict=True)
    return Events(granule, *map(np.concatenate, columns))


def _by_place_and_time(lot: Events) -> Events:
    shift = int(lot.events.max()).bit_length()
    fits_one_key = int(lot.cells.max()).bit_length() + shift < 64
    return lot.pick(
        (lot.cells << shift | lot.events).argsort() if fits_one_key else np.lexsort((lot.events, lot.cells))
    )


def nearest(groups: Array, marked: Array, subjects: Array, *, later: bool = False) -> tuple[Array, Array]:
    """The `subjects` with a marked entry before (or after) them in their group; and those entries."""
    marks = np.flatnonzero(marked)
    if not len(marks):
        return marks, marks
    marks_up_to = marked.cumsum(dtype=np.int32)[subjects]
    position = marks_up_to if later else marks_up_to - marked[subjects] - 1
    found = marks.take(position, mode="clip")
    exists = (position >= 0) & (position < len(marks)) & (groups[found] == groups[subjects])
    return subjects[exists], found[exists]


def neighbours(cells: Array, kinds: Array) -> list[tuple[Array, Array]]:
    """Pairs of an earlier and a later access to one cell, of which at least one writes."""
    weak_write, strong_write, weak_read = (kinds == kind for kind in tuple(Kind)[:3])
    pairs = []
    for marked, subjects in (
        (weak_write, np.ones_like(weak_write)),
        (strong_write, ~weak_write),
        (weak_read, strong_write),
    ):
        if marked.any():
            after, before = nearest(cells, marked, np.flatnonzero(subjects))
            pairs += [(before, after), nearest(cells, marked, np.flatnonzero(subjects & ~marked), later=True)]
    return pairs
