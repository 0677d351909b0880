"""Basic blocks, and the ops that end them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from ptxsim.ir.liveness import LiveSet
from ptxsim.ir.operands import Meaning, Source, Target
from ptxsim.ir.ops import NOWHERE, Op, Origin


class Block:
    terminator: Terminator
    live_before: LiveSet
    live_after: LiveSet

    def __init__(self) -> None:
        self.ops: list[Op] = []  # the terminator is the last
        self.loop: list[Block] = []  # if each new turn of a loop starts here, its body
        self.yield_threshold = 0  # turns of that loop; 0 if it cannot be waiting for anyone

    def end_with(self, terminator: Terminator, following: Block) -> None:
        self.ops.append(terminator)
        self.terminator = terminator
        terminator.next = following

    def successors(self) -> list[Block]:
        return self.terminator.successors


class Terminator(Op):
    """Its meaning says where each lane goes. Those whose guard is false go on to `next`."""

    resumes: ClassVar[bool] = False  # lanes that run it also come to `next`
    next: Block

    def __init__(
        self,
        origin: Origin,
        meaning: Meaning,
        sources: Sequence[Source] = (),
        target: Target = NOWHERE,
        jumps: Sequence[Block] = (),
    ) -> None:
        super().__init__(origin, meaning, sources, target)
        self.jumps = list(jumps)

    @property
    def successors(self) -> list[Block]:
        """Within the function. Of two paths, the one listed last runs first."""
        return [*self.jumps, self.next] if self.resumes or self.guard else self.jumps

    def redirect(self, old: Block, new: Block) -> None:
        self.jumps = [new if block is old else block for block in self.jumps]
        if self.next is old:
            self.next = new


class FallThrough(Terminator):
    resumes: ClassVar[bool] = True


class Jump(Terminator):
    pass


class Switch(Terminator):
    pass


class Exit(Terminator):
    pass


class Predication(Op):
    """Takes the decision of a branch that the model of ptxas has removed. Its targets are guards."""
