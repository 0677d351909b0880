"""A warp: the work computed ahead for it, its scoreboard, and its instructions in flight."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final

from ptxsim.functional.barriers import BlockBarriers
from ptxsim.timing.core.events import NEVER, Event
from ptxsim.timing.core.paths import Paths
from ptxsim.timing.core.steps import Pipe, Segment, Step

if TYPE_CHECKING:
    from ptxsim.timing.core.copies import CopyQueue
    from ptxsim.timing.core.effects import Effect
    from ptxsim.timing.core.scheduler import Scheduler
    from ptxsim.timing.core.sm import SM

_MOST_SEGMENTS_AHEAD: Final = 4


class Record:
    """A segment that has been computed. `effects` has, for each step, those of the whole batch."""

    def __init__(self, segment: Segment, effects: list[list[Effect]], row: int) -> None:
        self.segment = segment
        self.effects = effects
        self.row = row


class Cluster:
    """Its blocks start together, and lie in consecutive berths until the last one ends."""

    def __init__(self, size: int) -> None:
        self.blocks: list[ThreadBlock] = []  # by rank
        self.unfinished = size


class ThreadBlock:
    sm: SM

    def __init__(self, cluster: Cluster, number: int, berth: int, warps: int) -> None:
        self.cluster = cluster
        self.number = number
        self.berth = berth
        self.place = 0  # on its SM
        self.warps: list[Warp] = []
        self.barriers = BlockBarriers(warps)
        self.unfinished = warps


class Warp:
    scheduler: Scheduler
    pipe: Pipe  # of its next step

    def __init__(self, block: ThreadBlock, number: int, slot: int, entries: list[Segment]) -> None:
        self.block = block
        self.number = number
        self.slot = slot

        # Computing ahead
        self.paths = Paths(entries)
        self.upcoming: Segment | None = None
        self.debts = 0  # a bit for each result that has yet to be served
        self.records: list[Record] = []
        self.is_listed = False  # in `upcoming.waiting`
        self.is_starved = False  # due to issue from `upcoming`, whose inputs are not served yet
        self.has_exited = False

        # Issuing
        self.step: Step | None = None
        self.steps: list[Step] = []
        self.index = 0
        self.ready_at = NEVER
        self.not_before = 0
        self.holds = 0  # reasons to wait that have no known end
        self.has_drained = False
        self.barrier: object = None  # the op that it waits at
        self.votes = 0
        self.flights = 0
        self.copies: CopyQueue | None = None
        self.scoreboard: list[int] = []  # when each register is ready

    def offer(self) -> None:
        """Join the next batch, if the next segment can be computed."""
        segment = self.upcoming
        if self.is_listed or segment is None or self.debts & segment.needs:
            return
        if len(self.records) < _MOST_SEGMENTS_AHEAD:
            self.is_listed = True
            segment.waiting.append(self)
            if self.is_starved:
                self.is_starved = False
                self.release(self.block.sm.calendar.now)

    def hold(self) -> None:
        self.holds += 1
        self.ready_at = NEVER

    def release(self, cycle: int) -> None:
        self.holds -= 1
        self.not_before = max(self.not_before, cycle)
        self.wake()

    def wake(self) -> None:
        self.update_readiness()
        self.scheduler.wake_at(self.ready_at)

    def update_readiness(self) -> None:
        step = self.step
        if step is None or self.holds:
            self.ready_at = NEVER
            return
        ready = self.not_before
        scoreboard = self.scoreboard
        for register in step.waits_for:
            ready = max(ready, scoreboard[register])
        self.ready_at = ready
        self.pipe = self.scheduler.pipes[step.pipe]

    def advance(self) -> None:
        """Move past the step that was just issued."""
        self.index += 1
        if self.index < len(self.steps):
            self.step = self.steps[self.index]
        else:
            self.records.pop(0)
            self.offer()
            self.begin_segment()
        self.update_readiness()

    def begin_segment(self) -> None:
        segment = self.records[0].segment if self.records else self.upcoming
        self.index = 0
        if segment is None:
            self.step = None
        else:
            self.steps = segment.steps
            self.step = segment.steps[0]


class Flight:
    """An instruction whose value, or whose end, comes from outside the warp.

    Its value is served when a cache reads it. It finishes when that value is back at the SM.
    """

    def __init__(self, warp: Warp, step: Step, now: int) -> None:
        self.warp = warp
        self.step = step
        self.issued_at = now
        self.done_at = now + step.latency
        self.unserved = 1
        self.unfinished = 1
        self.sequel: Event | None = None  # happens when it finishes, and then lands it

    def served(self) -> None:
        self.unserved -= 1
        if not self.unserved and self.step.debt:
            self.warp.debts &= ~self.step.debt
            self.warp.offer()

    def finishes_at(self, cycle: int) -> None:
        self.done_at = max(self.done_at, cycle)

    def finished(self, cycle: int) -> None:
        self.finishes_at(cycle)
        self.unfinished -= 1
        if self.unfinished:
            return
        warp = self.warp
        for register in self.step.writes:
            warp.scoreboard[register] = self.done_at
        if self.sequel is None:
            warp.block.sm.land(warp)
        else:
            warp.block.sm.calendar.add(self.done_at, self.sequel)


class Acquisition(Event):
    """An acquire has its value: only now may later accesses issue, into an empty L1."""

    def __init__(self, warp: Warp, step: Step, lanes: int) -> None:
        self._warp = warp
        self._step = step
        self._lanes = lanes
        warp.hold()

    def fire(self, now: int) -> None:
        warp = self._warp
        warp.block.sm.l1.acquire(warp, self._step.op, self._lanes)
        warp.release(now)
        warp.block.sm.land(warp)
