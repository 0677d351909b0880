"""Divergence within one warp."""

from typing import final

from ptxsim.timing.core.steps import Segment


@final
class Paths:
    """Where the lanes wait, by the rank of the basic block. The lowest rank goes first.

    Lanes that keep going round a loop which may be waiting for others step aside for them.
    """

    def __init__(self, entries: list[Segment]) -> None:
        self._entries = entries
        self._ready: dict[int, int] = {}
        self._yielded: dict[int, int] = {}
        self._turns: dict[int, tuple[int, int]] = {}  # by loop: lanes in the last turn, turns alike
        self.lanes = 0  # of the path last taken

    def add(self, rank: int, lanes: int) -> None:
        self._ready[rank] = self._ready.get(rank, 0) | lanes

    def is_empty(self) -> bool:
        return not self._ready and not self._yielded

    def take(self) -> Segment | None:
        while not self.is_empty():
            if not self._ready:
                self._ready, self._yielded = self._yielded, self._ready
            rank = len(self._entries)
            for candidate in self._ready:
                rank = min(rank, candidate)
            self.lanes = self._ready.pop(rank)
            segment = self._entries[rank]
            if not (segment.patience and self._must_yield(rank, segment.patience)):
                return segment
            self._yielded[rank] = self._yielded.get(rank, 0) | self.lanes
        return None

    def _must_yield(self, rank: int, patience: int) -> bool:
        if self.is_empty():
            return False
        lanes_before, turns = self._turns.get(rank, (0, 0))
        turns = turns + 1 if lanes_before & ~self.lanes == 0 else 0
        self._turns[rank] = self.lanes, (turns if turns < patience else 0)
        return turns >= patience
