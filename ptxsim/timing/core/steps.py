"""A kernel as the timing model sees it."""

from __future__ import annotations

from typing import Final, final

from librt.strings import BytesWriter
from librt.vecs import append, vec
from mypy_extensions import i64

from ptxsim.timing.core.stalls import WAIT

PIPES: Final = ["none", "int", "fp32", "fp64", "sfu", "tensor", "control", "memory", "global"]
NO_PIPE: Final = 0
CONTROL_PIPE: Final = 6
MEMORY_PIPE: Final = 7
GLOBAL_PIPE: Final = 8  # the memory pipe's queue for accesses that may leave the SM
NO_BANK: Final = -1


@final
class Inbox:
    """Results of one instruction that have been served, and have yet to reach the registers."""

    def __init__(self) -> None:
        self.labels = vec[i64]()  # for each, a slot above a mask of 32 lanes
        self.data = BytesWriter()  # the bytes of those lanes

    def open(self, slot: i64, lanes: i64) -> BytesWriter:
        self.labels = append(self.labels, slot << 32 | lanes)
        return self.data

    def is_empty(self) -> bool:
        return not len(self.labels)

    def take(self) -> tuple[vec[i64], bytes]:
        contents = self.labels, self.data.getvalue()
        self.labels, self.data = vec[i64](), BytesWriter()
        return contents


@final
class Step:
    """One instruction."""

    def __init__(self, op: object, pipe: i64, latency: i64, interval: i64) -> None:
        self.is_plain = True  # it has no effects, and takes a fixed time
        self.drains = False  # waits first for all of the SM's accesses
        self.invalidates = False  # empties the L1 afterwards, and holds the warp until then
        self.writes_global = False
        self.pipe = pipe
        self.latency = latency
        self.interval = interval
        self.slots: i64 = 0  # the cycles for which it keeps its scheduler
        self.stall: i64 = 0  # before the warp's next instruction
        self.stall_reason: i64 = WAIT
        self.result_reason: i64 = WAIT  # what waiting for its result is called
        self.width: i64 = 1  # the loads that ptxas merges into this one; the others take no slot
        self.bank: i64 = NO_BANK  # of its result
        self.chunk: i64 = 0  # of the code, as the instruction cache fetches it
        self.tally_at: i64 = 0
        self.waits_for = vec[i64]()  # entries of the scoreboard
        self.writes = vec[i64]()
        self.debt = 0  # its bit in `Warp.debts`, if the program waits for its result
        self.fence_latency: i64 = 0
        self.inbox: Inbox | None = None
        self.op = op


@final
class Segment:
    """Instructions whose addresses, store data and branches can be computed in one go."""

    def __init__(self, number: int, steps: list[Step], needs: int, patience: i64) -> None:
        self.number = number
        self.steps = vec[Step](steps)
        self.needs = needs  # the debts that must be paid first
        self.incurs = 0
        for step in steps:
            self.incurs |= step.debt
        self.patience = patience
        self.next: Segment | None = None  # within the basic block
        self.waiting = vec[i64]()  # each warp that is ready to have it computed: its slot above its lanes
