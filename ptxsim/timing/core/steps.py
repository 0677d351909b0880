"""A kernel as the timing model sees it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final

if TYPE_CHECKING:
    from ptxsim.timing.core.warp import Warp

PIPES: Final = ["none", "int", "fp32", "fp64", "sfu", "tensor", "memory", "control"]
NO_PIPE: Final = 0  # takes no issue slot either
MEMORY_PIPE: Final = 6
CONTROL_PIPE: Final = 7


class Pipe:
    def __init__(self, kind: int) -> None:
        self.kind = kind
        self.free_at = 0


class Inbox:
    """Results of one instruction that have been served, and have yet to reach the registers.

    For each, `data` has the bytes that were read, and `picks` the word of them that each lane gets.
    """

    def __init__(self) -> None:
        self.slots: list[int] = []
        self.lanes: list[int] = []
        self.picks: list[bytes] = []
        self.data: list[bytes] = []
        self.starts: list[int] = []  # where each one's bytes begin, once they are joined
        self._size = 0

    def add(self, slot: int, lanes: int, picks: bytes, data: bytes) -> None:
        self.slots.append(slot)
        self.lanes.append(lanes)
        self.picks.append(picks)
        self.data.append(data)
        self.starts.append(self._size)
        self._size += len(data)

    def clear(self) -> None:
        self.slots, self.lanes, self.picks, self.data, self.starts = [], [], [], [], []
        self._size = 0


class Step:
    """One instruction."""

    def __init__(self, op: object, pipe: int, latency: int, interval: int) -> None:
        self.op = op
        self.pipe = pipe
        self.latency = latency
        self.interval = interval
        self.waits_for: list[int] = []  # entries of the scoreboard
        self.writes: list[int] = []
        self.stall = 0  # before the warp's next instruction
        self.is_plain = True  # it has no effects, and takes a fixed time
        self.inbox = Inbox()
        self.debt = 0  # its bit in `Warp.debts`, if the program waits for its result
        self.drains = False  # waits first for all of the SM's accesses
        self.invalidates = False  # empties the L1 afterwards, and holds the warp until then


class Segment:
    """Instructions whose addresses, store data and branches can be computed in one go."""

    def __init__(self, number: int, steps: list[Step], needs: int, patience: int) -> None:
        self.number = number
        self.steps = steps
        self.needs = needs  # the debts that must be paid first
        self.incurs = 0
        for step in steps:
            self.incurs |= step.debt
        self.patience = patience
        self.next: Segment | None = None  # within the basic block
        self.waiting: list[Warp] = []  # warps that are ready to have it computed
