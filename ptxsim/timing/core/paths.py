"""Divergence within one warp."""

from typing import final

from librt.vecs import append, pop, vec
from mypy_extensions import i64

from ptxsim.timing.core.lines import ALL_LANES, LANES
from ptxsim.timing.core.steps import Segment


def _with(paths: vec[i64], path: i64) -> vec[i64]:
    """A path is a rank above a mask of lanes. The list descends, and has each rank once."""
    place: i64 = 0
    while place < len(paths) and paths[place] >> LANES > path >> LANES:
        place += 1
    if place < len(paths) and paths[place] >> LANES == path >> LANES:
        paths[place] |= path
        return paths
    for later in range(place, len(paths)):
        paths[later], path = path, paths[later]
    return append(paths, path)


@final
class Paths:
    """Where the lanes wait, by the rank of the basic block. The lowest rank goes first.

    Lanes that keep going round a loop which may be waiting for others step aside for them.
    """

    def __init__(self, entries: vec[Segment]) -> None:
        self._entries = entries
        self._ready = vec[i64]()
        self._yielded = vec[i64]()
        self._turns: dict[int, tuple[int, int]] = {}  # by loop: lanes in the last turn, turns alike
        self.lanes: i64 = 0  # of the path last taken

    def add(self, rank: i64, lanes: i64) -> None:
        self._ready = _with(self._ready, rank << LANES | lanes)

    def is_empty(self) -> bool:
        return not len(self._ready) and not len(self._yielded)

    def take(self) -> Segment | None:
        while not self.is_empty():
            if not len(self._ready):
                self._ready, self._yielded = self._yielded, self._ready
            self._ready, path = pop(self._ready)
            self.lanes = path & ALL_LANES
            segment = self._entries[path >> LANES]
            if not (segment.patience and self._must_yield(path >> LANES, segment.patience)):
                return segment
            self._yielded = _with(self._yielded, path)
        return None

    def _must_yield(self, rank: int, patience: int) -> bool:
        if self.is_empty():
            return False
        lanes_before, turns = self._turns.get(rank, (0, 0))
        turns = turns + 1 if lanes_before & ~self.lanes == 0 else 0
        self._turns[rank] = self.lanes, (turns if turns < patience else 0)
        return turns >= patience
