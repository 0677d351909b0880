"""Ops that end a basic block, and say where each lane goes next."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, ClassVar, Final

import numpy as np
from mypy_extensions import mypyc_attr

from ptxsim.functional.batch import Batch, Move
from ptxsim.functional.lanes import spread, to_flags, to_masks
from ptxsim.functional.operands import Source, Target
from ptxsim.functional.ops import Op, Origin
from ptxsim.ptx.types import Array

if TYPE_CHECKING:
    from ptxsim.functional.blocks import Block

_UNKNOWN: Final = -1


@mypyc_attr(allow_interpreted_subclasses=True)
class Terminator(Op):
    """Lanes whose guard is false go on to `next`; `transfer` moves the others."""

    resumes: ClassVar[bool] = False  # lanes that run it also come to `next`
    next: Block

    def __init__(
        self,
        origin: Origin,
        sources: Iterable[Source] = (),
        targets: Iterable[Target] = (),
        jumps: Sequence[Block] = (),
    ) -> None:
        super().__init__(origin, sources, targets)
        self.jumps = list(jumps)

    @property
    def successors(self) -> list[Block]:
        """Within the function. Of two paths, the one listed last runs first."""
        return [*self.jumps, self.next] if self.resumes or self.guard else self.jumps

    def redirect(self, old: Block, new: Block) -> None:
        self.jumps = [new if block is old else block for block in self.jumps]
        if self.next is old:
            self.next = new

    def run(self, batch: Batch) -> None:
        flags = self.guard.row(batch) if self.guard else None
        taken = batch.lone_lanes & flags.mask() if flags else _UNKNOWN
        if taken == 0:
            batch.moves = [(self.next, batch.lanes)]
        elif taken == batch.lone_lanes or not self.guard:
            batch.moves = self.transfer(batch, batch.lanes)
        else:
            self.perform(batch, self.guard.read(batch))

    def perform(self, batch: Batch, only: Array | None) -> None:
        lanes = batch.lanes
        if only is None or only.size == 1:
            is_taken = only is None or only.item()
            batch.moves = self.transfer(batch, lanes) if is_taken else [(self.next, lanes)]
        elif (taken := lanes & to_masks(only)).tobytes() == lanes.tobytes():
            batch.moves = self.transfer(batch, lanes)
        elif np.count_nonzero(taken):
            batch.moves = [*self.transfer(batch, taken), (self.next, lanes ^ taken)]
        else:
            batch.moves = [(self.next, lanes)]

    @abstractmethod
    def transfer(self, batch: Batch, lanes: Array) -> list[Move]:
        """Return `lanes` itself in a move that they all make, so that the batch stays whole."""


class FallThrough(Terminator):
    resumes: ClassVar[bool] = True

    def transfer(self, batch: Batch, lanes: Array) -> list[Move]:
        return [(self.next, lanes)]


class Jump(Terminator):
    def transfer(self, batch: Batch, lanes: Array) -> list[Move]:
        return [(self.jumps[0], lanes)]


class Switch(Terminator):
    def __init__(self, origin: Origin, index: Source, jumps: Sequence[Block]) -> None:
        super().__init__(origin, [index], jumps=jumps)
        self._index = index

    def transfer(self, batch: Batch, lanes: Array) -> list[Move]:
        moves = []
        for index, chosen in group_by(self._index.read(batch), lanes):
            if index >= len(self.jumps):
                problem = f"branches to entry {index} of a table of {len(self.jumps)}"
                raise batch.wave.fault_in("out-of-bounds", self, batch, to_flags(chosen), problem)
            moves.append((self.jumps[index], chosen))
        return moves


class Exit(Terminator):
    def transfer(self, batch: Batch, lanes: Array) -> list[Move]:
        batch.wave.live[batch.slots] &= ~lanes
        return batch.wave.rendezvous.reconsider(batch)


def group_by(value: Array, lanes: Array) -> list[tuple[int, Array]]:
    """Each value that the lanes hold, with the masks of those that hold it."""
    values = spread(value, len(lanes))
    distinct = np.unique(values[to_flags(lanes)]).tolist()
    if len(distinct) == 1:
        return [(distinct[0], lanes)]
    return [(each, lanes & to_masks(values == each)) for each in distinct]
