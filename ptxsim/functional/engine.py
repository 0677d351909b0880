"""What the two modes' drivers have in common, and what observers may ask of them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ptxsim.functional.launch import Launch

if TYPE_CHECKING:
    from ptxsim.functional.batch import Batch
    from ptxsim.functional.blocks import Block
    from ptxsim.functional.ops import Op
    from ptxsim.functional.wave import Wave


AT_BARRIER = "other warps to reach the barrier"


class Position(NamedTuple):
    """Where some lanes of one warp are."""

    wave: Wave
    slot: int
    lanes: int
    op: Op
    waits_for: str | None  # None if they can run


class Deadlock(Exception):
    """Threads are left, and none of them can run."""


class Observer:
    """Watches a launch. It may end the launch by raising a Fault."""

    def on_block(self, engine: Engine, batch: Batch, block: Block) -> None:
        """A batch is about to run a basic block."""


class Engine(ABC):
    def __init__(self, launch: Launch, observers: Sequence[Observer]) -> None:
        self.launch = launch
        self.observers = observers
        self.warp_instructions = 0
        self.blocks_started = 0
        self.blocks_finished = 0

    @abstractmethod
    def run(self) -> None: ...

    @abstractmethod
    def positions(self) -> list[Position]:
        """Every lane that has started and not exited."""

    @abstractmethod
    def memory_digest(self) -> Hashable:
        """Changes when any memory does. None if a write from before the last call is still on its way."""

    @property
    def cycles(self) -> int | None:
        return None

    def metrics(self) -> dict[str, float]:
        return {"smsp__inst_executed.sum": self.warp_instructions}


def parked_positions(wave: Wave, slot: int) -> list[Position]:
    positions = []
    for party in wave.rendezvous.parked.get(slot, []):
        others = party.members & int(wave.live[slot]) & ~party.lanes
        positions.append(Position(wave, slot, party.lanes, party.op, f"lanes {others:#010x} of the warp"))
    return positions
