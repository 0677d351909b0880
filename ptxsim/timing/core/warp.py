"""A warp: the work computed ahead for it, and when its next instruction can issue."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from ptxsim.functional.barriers import BlockBarriers
from ptxsim.timing.core.events import NEVER
from ptxsim.timing.core.lines import LANES
from ptxsim.timing.core.paths import Paths
from ptxsim.timing.core.stalls import BARRIER, LONG_SCOREBOARD, NO_INSTRUCTION, WAIT
from ptxsim.timing.core.steps import NO_PIPE, Segment, Step

if TYPE_CHECKING:
    from ptxsim.timing.core.copies import CopyQueue
    from ptxsim.timing.core.effects import Effect
    from ptxsim.timing.core.scheduler import Scheduler
    from ptxsim.timing.core.sm import SM
    from ptxsim.timing.core.trail import Trail

_MOST_SEGMENTS_AHEAD: Final = 4
REASON_BITS: Final = 2  # a scoreboard entry is a cycle, above the reason for waiting until then


@final
class _Record:
    """A segment that has been computed, and waits for its turn."""

    def __init__(self, segment: Segment, effects: vec[vec[Effect]], row: i64) -> None:
        self.segment = segment
        self.effects = effects
        self.row = row
        self.next: _Record | None = None


@final
class Cluster:
    """Its blocks start together, and lie in consecutive berths until the last one ends."""

    def __init__(self, size: int) -> None:
        self.blocks: list[ThreadBlock] = []  # by rank
        self.unfinished = size


@final
class ThreadBlock:
    sm: SM

    def __init__(self, cluster: Cluster, number: i64, berth: int, warps: int) -> None:
        self.cluster = cluster
        self.number = number
        self.berth = berth
        self.place = 0  # on its SM
        self.warps: list[Warp] = []
        self.barriers = BlockBarriers(warps)
        self.trail: Trail = {}
        self.unfinished = warps
        self.starts_at: i64 = 0
        self.ends_at: i64 = 0


@final
class Warp:
    scheduler: Scheduler

    def __init__(self, block: ThreadBlock, number: i64, slot: i64, entry: Segment, lanes: i64) -> None:
        # Issuing. What every instruction touches lies together, for the host's cache.
        self.step: Step | None = None
        self.segment = entry
        self.index: i64 = 0
        self.effects = vec[vec[Effect]]()  # for each step, those of the whole batch
        self.row: i64 = 0  # in that batch
        self.computed: i64 = 0  # segments that it has yet to finish
        self.position: i64 = 0  # among its scheduler's warps
        self.scoreboard = vec[i64]()
        self.not_before: i64 = 0
        self.reason: i64 = WAIT  # for `not_before`
        self.operands: i64 = 0  # the latest scoreboard entry that its step waits for
        self.free_since: i64 = 0  # when its last instruction had issued
        self.holds: i64 = 0  # reasons to wait that have no known end
        self.chunk: i64 = entry.steps[0].chunk
        self.flights: i64 = 0
        self.done_at: i64 = 0  # of the flights that have finished
        self.has_drained = False
        self.may_wake_at_once = False

        # Computing ahead
        self.is_listed = False  # in `upcoming.waiting`
        self.is_starved = False  # due to issue from `upcoming`, whose inputs are not served yet
        self.has_exited = False
        self._next_record: _Record | None = None
        self._last_record: _Record | None = None
        self.upcoming: Segment | None = entry
        self.lanes = lanes  # that run `upcoming`
        self.debts = 0  # a bit for each result that has yet to be served
        self.paths: Paths | None = None  # once it has diverged

        self.block = block
        self.number = number
        self.slot = slot
        self.arrival = 0  # at its scheduler; the oldest has the lowest
        self.barrier: object = None  # the op that it waits at
        self.votes = 0
        self.copies: CopyQueue | None = None

    @property
    def is_blocked(self) -> bool:
        """It waits for other warps, or has nothing left to issue."""
        return self.step is None or (self.holds > 0 and not self.is_starved)

    @property
    def awaits_memory(self) -> bool:
        reason = self.operands & (1 << REASON_BITS) - 1
        is_pending = self.operands >> REASON_BITS > self.block.sm.calendar.now
        return self.is_starved or (is_pending and reason == LONG_SCOREBOARD)

    def queue(self, segment: Segment, effects: vec[vec[Effect]], row: i64) -> None:
        """Take a segment that has been computed."""
        self.computed += 1
        if self.computed == 1:
            self.segment, self.effects, self.row = segment, effects, row
            return
        record, last = _Record(segment, effects, row), self._last_record
        if last is None:
            self._next_record = record
        else:
            last.next = record
        self._last_record = record

    def forget_effects(self) -> None:
        self.effects = vec[vec[Effect]]()
        self._next_record = self._last_record = None

    def offer(self) -> None:
        """Join the next batch, if the next segment can be computed."""
        segment = self.upcoming
        if self.is_listed or segment is None or self.computed >= _MOST_SEGMENTS_AHEAD:
            return
        if not self.debts & segment.needs:
            self.is_listed = True
            segment.waiting = append(segment.waiting, self.slot << LANES | self.lanes)
            if self.is_starved:
                self.is_starved = False
                self.release(self.block.sm.calendar.now)

    def delay(self, cycle: i64, reason: i64) -> None:
        if cycle > self.not_before:
            self.not_before, self.reason = cycle, reason

    def hold(self, reason: i64) -> None:
        self.holds += 1
        self.reason = reason
        if reason != BARRIER and not self.may_wake_at_once:
            self.may_wake_at_once = True
            self.scheduler.light_sleepers += 1
        self.scheduler.post(self.position, NEVER, NO_PIPE)

    def release(self, cycle: i64) -> None:
        self.holds -= 1
        if self.may_wake_at_once and not self.holds:
            self.may_wake_at_once = False
            self.scheduler.light_sleepers -= 1
        self.not_before = max(self.not_before, cycle)
        self.wake()

    def wake(self) -> None:
        self.scheduler.wake_at(self.update_readiness())

    def update_readiness(self) -> i64:
        step = self.step
        if step is None or self.holds:
            self.scheduler.post(self.position, NEVER, NO_PIPE)
            return NEVER
        operands: i64 = 0
        for entry in step.waits_for:
            operands = max(operands, self.scoreboard[entry])
        self.operands = operands
        ready = max(self.not_before, operands >> REASON_BITS)
        self.scheduler.post(self.position, ready, step.pipe)
        return ready

    def expect(self, step: Step, cycle: i64) -> None:
        """Note when the registers that a step writes will be ready."""
        for entry in step.writes:
            self.scoreboard[entry] = cycle << REASON_BITS | step.result_reason

    def advance(self, now: i64) -> None:
        """Move past the step that was just issued."""
        self.index += 1
        if self.index < len(self.segment.steps):
            self.step = self.segment.steps[self.index]
        else:
            self._finish_segment()
        step = self.step
        if step is not None and step.chunk != self.chunk:
            self.chunk = step.chunk
            self.delay(self.block.sm.fetch(step.chunk, now), NO_INSTRUCTION)
        self.update_readiness()

    def _finish_segment(self) -> None:
        if self.segment.patience:  # it may be spinning, and must not keep younger warps from the pipes
            self.scheduler.dismiss(self)
            self.scheduler.adopt(self)
        self.computed -= 1
        record = self._next_record
        if record is None:
            self.forget_effects()
        else:
            self.segment, self.effects, self.row = record.segment, record.effects, record.row
            self._next_record = record.next
            if record.next is None:
                self._last_record = None
        self.offer()
        self.begin_segment()

    def begin_segment(self) -> None:
        segment = self.segment if self.computed else self.upcoming
        self.index = 0
        if segment is None:
            self.step = None
        else:
            self.step = segment.steps[0]
