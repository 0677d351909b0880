"""A block's sixteen barriers. Both modes use this."""

from collections.abc import Callable
from typing import Final

BARRIER_COUNT: Final = 16


class Barrier:
    def __init__(self) -> None:
        self.arrived = 0
        self.expected = 0  # warps; 0 for all that have not exited
        self.votes = 0
        self.waiting: list[int] = []


class BlockBarriers:
    """Each method returns the barriers that it completes, whose waiting warps may go on."""

    def __init__(self, warps: int) -> None:
        self.running = warps
        self.pending: dict[int, Barrier] = {}
        self.on_leave: Callable[[], None] | None = None  # for the barrier of the block's cluster

    def arrive(self, warp: int, name: int, expected: int, votes: int, waits: bool) -> list[Barrier]:
        barrier = self.pending.get(name)
        if barrier is None:
            barrier = self.pending[name] = Barrier()
        barrier.arrived += 1
        barrier.expected = expected or barrier.expected  # a warp that arrived with a count may have exited
        barrier.votes += votes
        if waits:
            barrier.waiting.append(warp)
        return [self.pending.pop(name)] if self._is_complete(barrier) else []

    def leave(self) -> list[Barrier]:
        """A warp exits, and no longer holds up the others."""
        self.running -= 1
        on_leave = self.on_leave
        if on_leave is not None:
            on_leave()
        complete = [name for name, barrier in self.pending.items() if self._is_complete(barrier)]
        return [self.pending.pop(name) for name in complete]

    def _is_complete(self, barrier: Barrier) -> bool:
        return barrier.arrived >= (barrier.expected or self.running)
