"""Cuts basic blocks into segments: stretches that can be computed before any of them issues.

The timing model needs addresses, store data and branches. It does not need arithmetic on a loaded
value until one of those depends on it, so such arithmetic is put off to the start of a later segment.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ptxsim.functional.blocks import Block, Plan
from ptxsim.functional.calls import Call, Return
from ptxsim.functional.control import Exit, FallThrough, Jump, Switch
from ptxsim.functional.meetings import Align, Collective
from ptxsim.functional.memory_ops import Load, Receiver, Wait
from ptxsim.functional.ops import Op
from ptxsim.functional.program import Program
from ptxsim.ptx.flow import propagate
from ptxsim.timing.core.steps import CONTROL_PIPE, NO_PIPE, PIPES, Inbox, Segment, Step
from ptxsim.timing.scoreboard import wire_scoreboard


@dataclass
class Stretch:
    """What is computed for one segment."""

    block: Block
    is_first: bool
    is_last: bool
    plan: Plan
    step_of: dict[Op, int]
    step_count: int
    deliveries: list[tuple[Receiver, Inbox]]


@dataclass
class _Cut:
    issued: list[Op]
    computed: list[Op]
    needs: set[int]


def _has_no_effects(op: Op) -> bool:
    reads_parameter_or_constant = isinstance(op, Load) and not op.is_served and op.cost != "memory"
    return (
        op.is_pure
        or reads_parameter_or_constant
        or isinstance(op, FallThrough | Jump | Switch | Collective | Align)
    )


class Schedule:
    """A program's segments. Loads are numbered; the ones that a warp is owed are its debts."""

    def __init__(self, program: Program, settings: Mapping[str, Any]) -> None:
        self._settings = settings
        ops = dict.fromkeys(op for block in program.blocks for op in block.ops)
        self._loads = [op for op in ops if isinstance(op, Receiver) and op.is_served and op.is_wanted]
        self._number_of: dict[Op, int] = {load: number for number, load in enumerate(self._loads)}
        self._steps = {op: self._step(op) for op in ops}
        self.scoreboard_size = wire_scoreboard(program.blocks, self._steps)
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
            segment.waiting.clear()
        for load in self._loads:
            self._steps[load].inbox.clear()

    def _step(self, op: Op) -> Step:
        pipe, latency, interval = NO_PIPE, 0, 0
        if op.cost != "none":
            name, latency, interval = (
                self._settings[f"cost.{op.cost}.{k}"] for k in ("pipe", "latency", "interval")
            )
            pipe = PIPES.index(name)
        step = Step(op, pipe, latency, interval)
        step.is_plain = _has_no_effects(op)
        step.stall = latency if pipe == CONTROL_PIPE else 0
        step.debt = 1 << self._number_of[op] if op in self._number_of else 0
        step.drains = op.ordering.leaves_sm and (op.ordering.releases or isinstance(op, Wait))
        step.invalidates = op.ordering.acquires and op.ordering.leaves_sm
        return step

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

        for op in block.ops:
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
                owed = {register: numbers for register, numbers in owed.items() if numbers}
                cuts = [*filter(lambda cut: cut.issued, cuts), _Cut([], put_off, needs)]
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
            issued = [op for op in cut.issued if op.cost != "none"] or cut.issued[-1:]
            steps = [self._steps[op] for op in issued]
            # Lanes on another path may still be owed the result of one of the segment's own loads.
            needs = sum(
                1 << number for number in cut.needs | {self._number_of.get(op, -1) for op in issued} - {-1}
            )
            segment = Segment(len(self.stretches), steps, needs, block.patience)
            segment.next, following = following, segment
            deliveries = [(self._loads[n], self._steps[self._loads[n]].inbox) for n in sorted(cut.needs)]
            step_of = {op: index for index, op in enumerate(issued)}
            self.stretches.append(
                Stretch(block, cut is cuts[0], cut is cuts[-1], plan, step_of, len(steps), deliveries)
            )
            self._segments.append(segment)
        return segment
