"""What the two modes' drivers have in common, and what observers may ask of them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, NamedTuple

from ptxsim.functional.launch import Launch

if TYPE_CHECKING:
    from ptxsim.functional.batch import Batch
    from ptxsim.functional.blocks import Block
    from ptxsim.functional.meetings import Meeting
    from ptxsim.functional.memory_ops import MemoryOp, Wait
    from ptxsim.functional.ops import Op
    from ptxsim.functional.port import Arrivals
    from ptxsim.functional.spaces import Access
    from ptxsim.functional.transfers import Transfer
    from ptxsim.functional.wave import Wave
    from ptxsim.ptx.types import Array
    from ptxsim.results import Finding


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

    # These come when an instruction is computed. The wave's port says when it really happens.

    def on_access(self, batch: Batch, op: MemoryOp, access: Access, words: Array | None) -> None:
        """`words` are what a store's active lanes write; for an mbarrier, their changes or parities."""

    def on_wait(self, batch: Batch, op: Wait, active: Array | None) -> None:
        pass

    def on_tile_reads(self, batch: Batch, op: Op, offsets: Callable[[], Array]) -> None:
        """wgmma starts to read 16 bytes at each of `offsets()`, [warps, n], in the wave's shared memory."""

    def on_group(self, batch: Batch, op: Op, family: str, spared: int | None, active: Array | None) -> None:
        """Commits a group of asynchronous work, or waits for all but the latest `spared` groups."""

    def on_cluster_acquire(self, batch: Batch, op: Op, active: Array | None) -> None:
        pass

    def on_arrivals(self, batch: Batch, arrivals: Arrivals) -> None:
        pass

    def on_meeting(self, batch: Batch, ops: list[Meeting], present: Array, group: Array) -> None:
        """The lanes `present` have met, at one op or at several, each with the lanes of its `group`."""

    def on_transfer(self, wave: Wave, op: Op, transfer: Transfer) -> None:
        """An asynchronous copy starts. Unlike the others, this comes when the instruction issues."""

    def findings(self) -> list[Finding]:
        return []


class Engine(ABC):
    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.warp_instructions = 0

    @property
    @abstractmethod
    def blocks_started(self) -> int: ...

    @property
    @abstractmethod
    def blocks_finished(self) -> int: ...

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
