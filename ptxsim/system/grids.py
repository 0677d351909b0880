"""A launch as a stream's work, and while it runs: with its engine and all that watches it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import NamedTuple

from ptxsim.checks.progress import ProgressWatch
from ptxsim.checks.spins import SpinWatch
from ptxsim.checks.stale import StaleReads
from ptxsim.checks.watch import Watch
from ptxsim.common.errors import Error
from ptxsim.common.results import Finding, Report
from ptxsim.functional.engine import Monitor
from ptxsim.functional.launch import Fault, Launch
from ptxsim.functional.memory.shadows import take_writes_as_set
from ptxsim.functional.operations import Timeline
from ptxsim.system.modes import Mode
from ptxsim.system.sampling import estimate_of
from ptxsim.system.work import Work
from ptxsim.timing.core.trace import Trace
from ptxsim.timing.engine import TimedEngine
from ptxsim.timing.samples import Estimate


class Probes(NamedTuple):
    """What is wanted of a launch, besides its cost and its findings."""

    progress: Callable[[int, int], None] | None = None
    watch: Sequence[str] = ()
    profile: bool = False
    trace: bool = False
    time_only: bool = False

    def check_untimed(self) -> None:
        if self.time_only:
            raise Error("a launch for its time alone needs timed mode, since functional mode has no cycles")
        if self.watch or self.profile or self.trace:
            wish = "watching" if self.watch else "a profile" if self.profile else "a trace"
            raise Error(f"{wish} needs timed mode, since functional mode has no caches and no cycles")


Probing = Callable[[Launch], AbstractContextManager[Probes]]


class GridWork(Work):
    """`probing` is entered when it starts. One that `may_start_early` is a programmatic dependent launch."""

    def __init__(self, launch: Launch, probing: Probing, may_start_early: bool = False) -> None:
        super().__init__(launch.operation)
        self.launch = launch
        self.probing = probing
        self.may_start_early = may_start_early
        self.prerequisite: GridWork | None = None  # until that has ended
        self.dependent: GridWork | None = None
        self.report: Report | None = None  # once it has run
        self.children: list[Child] = []  # that its threads have launched; it ends after them
        self.parent: GridWork | None = None
        self.has_printed = False


class Child(NamedTuple):
    work: GridWork
    timeline: Timeline
    is_tail: bool  # it waits for its parent's threads, and for all the children that are not


class RunningGrid:
    """If it is sampled, it has an `estimate` of its cost, and runs in functional mode."""

    def __init__(self, work: GridWork, mode: Mode, is_alone: bool) -> None:
        self.work = work
        self.launch = launch = work.launch
        self.estimate: Estimate | None = None
        self._sample_faults: list[Finding] = []
        settings = launch.program.machine.settings
        with ExitStack() as stack:
            self._probes = probes = stack.enter_context(work.probing(launch))
            if not launch.is_timed:
                probes.check_untimed()
            if probes.time_only and not is_alone:
                raise Error("a launch for its time alone cannot be undone while other grids run")
            may_overlap = not is_alone or work.dependent or work.prerequisite
            if mode.variation.samples and launch.is_timed and not may_overlap:
                self._sample()
            self.is_undone = probes.time_only
            launch = launch.part([], launch.sm_count) if self.estimate and probes.time_only else launch
            self.stale_reads = StaleReads(launch, settings)
            self.spins = SpinWatch(launch.is_timed or bool(launch.listeners), self.stale_reads)
            monitors: list[Monitor] = [self.spins]
            if probes.progress:
                monitors.append(ProgressWatch(probes.progress))
            self._watch = Watch(launch, settings, probes.watch)
            self.engine = engine = mode.engine_for(launch, monitors, self.stale_reads.on_hit)
            stack.callback(engine.close)
            if not launch.is_selected:
                stack.callback(take_writes_as_set, launch.memory)
            if work.prerequisite:
                engine.hold_waiting_warps()
            if isinstance(engine, TimedEngine):
                engine.grid.trace = Trace() if probes.trace else None
                self.stale_reads.first_cycle = engine.first_cycle
                self._watch.attach(engine)
                engine.start(is_early=work.prerequisite is not None)
            self.close = stack.pop_all().close

    def _sample(self) -> None:
        if self._probes.watch or self._probes.trace:
            raise Error(f"{'watching' if self._probes.watch else 'a trace'} needs every block, not a sample")
        try:
            self.estimate = estimate_of(self.launch)
        except Fault as fault:  # the run in functional mode will most likely end with it too
            self._sample_faults = [fault.finding]
        self.launch.is_timed = not (self.estimate or self._sample_faults)

    def report(self, fatal: list[Finding]) -> Report:
        """Once it is closed."""
        launch, engine = self.launch, self.engine
        heard = [finding for listener in launch.listeners for finding in listener.findings()]
        # Decoded again as a whole, since the bytes of one character may come from several calls.
        output = "".join(launch.printed).encode(errors="surrogateescape").decode(errors="surrogateescape")
        findings = [*(fatal or self._sample_faults), *self.stale_reads.findings(), *heard]
        report = Report(
            engine.cycles, engine.warp_instructions, engine.metrics(), findings, output, self._watch.events()
        )
        if isinstance(engine, TimedEngine):
            report.lines = engine.line_costs() if self._probes.profile else []
            report.timeline = engine.timeline()
        elif (estimate := self.estimate) and not fatal:
            report.cycles, report.metrics = estimate.cycles, estimate.metrics
            report.warp_instructions = report.warp_instructions or estimate.warp_instructions
            report.lines = estimate.lines if self._probes.profile else []
        return report
