"""A block's sixteen barriers, and the word of an mbarrier. Both modes use this, and the core compiles it."""

from collections.abc import Callable
from typing import Any, Final

BARRIER_COUNT: Final = 16

# From its low bits up, an mbarrier holds the arrivals still pending, the arrivals that each phase expects,
# the bytes still expected (signed), and the parity of the phase. Every update adds to these fields.
MBARRIER_BYTES: Final = 8
COUNT_BITS: Final = 20
COUNT: Final = (1 << COUNT_BITS) - 1
BYTES_SHIFT: Final = 2 * COUNT_BITS
PHASE_BIT: Final = 61
FIELDS: Final = (1 << PHASE_BIT) - 1
_OUTSTANDING: Final = FIELDS ^ COUNT << COUNT_BITS


def bytes_expected(count: Any) -> Any:
    """The change for that many more bytes, or fewer if negative."""
    return count << BYTES_SHIFT & FIELDS


def fields_of(state: int) -> tuple[int, int, int, int]:
    """The parity, the arrivals expected, the arrivals pending, and the bytes pending."""
    byte_count = (state & FIELDS) >> BYTES_SHIFT
    signed = byte_count - 2 * (byte_count & COUNT + 1)
    return state >> PHASE_BIT & 1, state >> COUNT_BITS & COUNT, state & COUNT, signed


def advanced(state: Any, change: Any) -> Any:
    """For numbers or arrays. When no arrival and no byte is outstanding, the next phase starts."""
    fields = state + change & FIELDS
    restart = (fields >> COUNT_BITS & COUNT) + (1 << PHASE_BIT)
    return (state & 1 << PHASE_BIT | fields) ^ restart * (fields & _OUTSTANDING == 0)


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
