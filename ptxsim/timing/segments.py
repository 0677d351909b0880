"""Cuts basic blocks into segments: stretches that can be computed before any of them issues.

The timing model needs addresses, store data and branches. It does not need arithmetic on a loaded
value until one of those depends on it, so such arithmetic is put off to the start of a later segment.
"""

from dataclasses import dataclass

import numpy as np
from librt.vecs import vec
from mypy_extensions import i64

from ptxsim.functional.blocks import Block
from ptxsim.functional.calls import Call, Return
from ptxsim.functional.control import Exit
from ptxsim.functional.meetings import BlockBarrier
from ptxsim.functional.memory_ops import Receiver
from ptxsim.functional.ops import WEAK, Op
from ptxsim.functional.plans import Plan
from ptxsim.functional.program import Program
from ptxsim.ptx.flow import propagate
from ptxsim.settings import Settings
from ptxsim.timing.compiler import emit
from ptxsim.timing.core.stalls import COLUMNS
from ptxsim.timing.core.steps import Inbox, Segment
from ptxsim.timing.core.tags import CODE_CHUNK_BYTES
from ptxsim.timing.scoreboard import wire_scoreboard
from ptxsim.timing.steps import StepMaker

_INSTRUCTION_BYTES = 16


@dataclass
class Stretch:
    """What is computed for one segment."""

    block: Block
    is_first: bool
    is_last: bool
    plan: Plan
    step_of: dict[Op, int]
    step_count: int
    machine_instructions: int
    deliveries: list[tuple[Receiver, Inbox]]
    syncs: list[Op]  # those that may explain a stale read


@dataclass
class _Cut:
    issued: list[Op]
    computed: list[Op]
    needs: set[int]


def _synchronises(op: Op) -> bool:
    return op.ordering is not WEAK or op.polls or isinstance(op, BlockBarrier)


class Schedule:
    """A program's segments. Loads are numbered; the ones that a warp is owed are its debts."""

    def __init__(self, program: Program, settings: Settings) -> None:
        listing, maker = emit(program), StepMaker(settings)
        listings = list({id(each): each for each in map(listing.get, program.blocks) if each}.values())
        self._ops = {block: [emitted.op for emitted in listing[block]] for block in program.blocks}
        self._steps = {emitted.op: maker.step(emitted) for each in listings for emitted in each}
        for leader in (emitted.merged_into for each in listings for emitted in each if emitted.merged_into):
            self._steps[leader.op].width += 1
        self.steps = list(self._steps.values())
        self.slots = np.array([step.slots for step in self.steps])
        self.pipes = np.array([step.pipe for step in self.steps])
        chunks = (self.slots.cumsum() - self.slots) * _INSTRUCTION_BYTES // CODE_CHUNK_BYTES
        for number, (step, chunk) in enumerate(zip(self.steps, chunks.tolist(), strict=True)):
            step.tally_at, step.chunk = number * COLUMNS, chunk
        self.scoreboard_size = wire_scoreboard(listings, self._steps)

        self._loads = [op for op in self._steps if isinstance(op, Receiver) and op.is_served and op.is_wanted]
        self._number_of: dict[Op, int] = {load: number for number, load in enumerate(self._loads)}
        self._inboxes = [Inbox() for _ in self._loads]
        for load, number in self._number_of.items():
            self._steps[load].debt, self._steps[load].inbox = 1 << number, self._inboxes[number]
        self.stretches: list[Stretch] = []
        self._segments: list[Segment] = []

        predecessors: dict[Block, list[Block]] = {block: [] for block in program.blocks}
        for block in program.blocks:
            for successor in block.successors():
                predecessors[successor].append(block)
        owed = propagate(program.blocks, predecessors.__getitem__, lambda b, debts: self._cut(b, debts)[1])
        self.entries = [self._add(block, self._cut(block, owed[block])[0]) for block in program.blocks]

    def reset(self) -> None:
        """Forget what a launch that failed left behind."""
        for segment in self._segments:
            segment.waiting = vec[i64]()
        for inbox in self._inboxes:
            inbox.take()

    def _cut(self, block: Block, debts: set[int]) -> tuple[list[_Cut], set[int]]:
        """Cut a block that is entered with the given loads unserved. Also return those left at its end."""
        owed: dict[int, set[int]] = {}  # by register
        for number in debts:
            for register in self._loads[number].writes:
                owed.setdefault(register, set()).add(number)
        cuts = [_Cut([], [], set())]
        put_off: list[Op] = []
        late_reads: set[int] = set()
        late_writes: set[int] = set()

        for op in self._ops[block]:
            is_last = op is block.terminator
            touched = set(owed) if isinstance(op, Call | Return | Exit) else op.reads | op.writes
            must_wait = not (touched.isdisjoint(late_writes) and op.writes.isdisjoint(late_reads))
            must_wait = must_wait or not owed.keys().isdisjoint(touched) or (is_last and bool(put_off))
            if must_wait and op.is_pure:
                put_off.append(op)
                late_reads |= op.reads
                late_writes |= op.writes
                cuts[-1].issued.append(op)
                continue
            if must_wait:
                needs = {n for r in touched | late_reads | late_writes for n in owed.get(r, ())}
                for number in needs:
                    for register in self._loads[number].writes:
                        owed[register].discard(number)
                        if not owed[register]:
                            del owed[register]
                if not cuts[-1].issued:
                    cuts.pop()
                cuts.append(_Cut([], put_off, needs))
                put_off, late_reads, late_writes = [], set(), set()
            cuts[-1].issued.append(op)
            cuts[-1].computed.append(op)
            if op in self._number_of:
                owed.update({register: {self._number_of[op]} for register in op.writes})
        return cuts, {number for numbers in owed.values() for number in numbers}

    def _add(self, block: Block, cuts: list[_Cut]) -> Segment:
        live, following = block.live_after, None
        for cut in reversed(cuts):
            plan = Plan(cut.computed, live)
            live = plan.live_before
            issued = [
                op for op in cut.issued if self._steps[op].slots or not self._steps[op].is_plain
            ] or cut.issued[-1:]
            steps = [self._steps[op] for op in issued]
            # Lanes on another path may still be owed the result of one of the segment's own loads.
            needs = sum(
                1 << number for number in cut.needs | {self._number_of.get(op, -1) for op in issued} - {-1}
            )
            segment = Segment(len(self.stretches), steps, needs, block.patience)
            segment.next, following = following, segment
            deliveries = [(self._loads[n], self._inboxes[n]) for n in sorted(cut.needs)]
            step_of = {op: index for index, op in enumerate(issued)}
            self.stretches.append(
                Stretch(
                    block,
                    cut is cuts[0],
                    cut is cuts[-1],
                    plan,
                    step_of,
                    len(steps),
                    sum(step.slots for step in steps),
                    deliveries,
                    list(filter(_synchronises, issued)),
                )
            )
            self._segments.append(segment)
        return segment
