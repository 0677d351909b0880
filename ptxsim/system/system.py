"""The GPUs, their memory and their clock, with the work that streams have given them."""

from collections.abc import Callable, Iterable
from heapq import heappop, heappush
from itertools import count

from ptxsim.checks.hangs import whereabouts
from ptxsim.common.errors import Error, natural
from ptxsim.common.garbage import without_garbage_collection
from ptxsim.common.results import Finding
from ptxsim.config.machine import Machine
from ptxsim.events.log import Listener
from ptxsim.functional.launch import Fault, Launch
from ptxsim.functional.memory.address_space import AddressSpace, DeviceMemory
from ptxsim.functional.memory.buffers import Buffer
from ptxsim.functional.memory.shadows import leftover_byte
from ptxsim.functional.operations import Observer, Timeline
from ptxsim.system.admission import Admission
from ptxsim.system.deadlock import Proof, Stuck, deadlock, is_time_for_proof, seem_stuck
from ptxsim.system.grids import GridWork, RunningGrid
from ptxsim.system.modes import Mode, OutOfTime, Timed, Untimed
from ptxsim.system.ordering import Ordering
from ptxsim.system.work import Copy, HostCall, Marker, Work
from ptxsim.timing.core.event_queue import NEVER
from ptxsim.timing.variation import Variation

MODES = ("timed", "functional")

ListenerFactory = Callable[[Launch], Listener]
HostWaits = Callable[[], list[str] | None]  # what its threads wait for, or None if any can still act


class System:
    """Nothing happens but in `advance`. `listeners` hear the events of every launch.

    Only the kernels whose names `selects` accepts are timed and checked.
    """

    def __init__(
        self,
        machine: Machine,
        mode: str = "timed",
        *,
        gpus: int = 1,
        check: bool = False,
        seed: int = 0,
        warm: bool = False,
        max_cycles: int | None = None,
        sample: bool = False,
        listeners: Iterable[ListenerFactory] = (),
        selects: Callable[[str], bool] | None = None,
    ) -> None:
        if mode not in MODES:
            raise Error(f"the mode must be timed or functional, not {mode!r}")
        self.is_timed = mode == "timed"
        limit = None if max_cycles is None else natural("the cycle limit", max_cycles)
        variation = Variation(natural("the seed", seed), warm, limit, sample)
        if not self.is_timed and (warm or limit is not None):
            raise Error("warm caches and a cycle limit need timed mode")
        if sample and not self.is_timed:
            raise Error("sampling needs timed mode, since functional mode has no cycles")
        if sample and (check or seed or warm or limit is not None):
            raise Error(
                "a sample times only some blocks, so it takes no checks, seed, warm caches or cycle limit"
            )
        self.is_checked = check
        self.machine = machine
        self.space = AddressSpace()
        self.space.leftover_byte = leftover_byte(variation.seed)
        self.memories: list[DeviceMemory] = []  # by GPU
        for _ in range(gpus):
            self.add_gpu()
        self.mode: Mode = (
            Timed(variation, machine.settings, self.space) if self.is_timed else Untimed(variation)
        )
        self.observers: list[Observer] = []
        self.pending: dict[Work, None] = {}  # in the order of submission
        self.running: list[RunningGrid] = []
        self.on_start: Callable[[RunningGrid], None] | None = None
        self.on_failure: Callable[[Finding], None] | None = None
        self.excuses_spinning: Callable[[], bool] | None = None  # if so, it has cancelled all work
        self.on_end: Callable[[Work], None] | None = None  # after the work's own
        self._listener_factories = [*(_checks(self.observers) if check else []), *listeners]
        self._selects = selects
        self._ordering = Ordering()
        self._admission = Admission(machine.settings, self.mode.gpus_of_blocks)
        self._agenda: list[tuple[int, int, Callable[[Work], None], Work]] = []  # a heap, by time and turn
        self._turns, self._grid_ids = count(), count(1)
        self._grids_since_idle = 0
        self._proof: Proof | None = None

    def add_gpu(self) -> DeviceMemory:
        self.memories.append(DeviceMemory(self.machine.settings.dram.size, self.space))
        return self.memories[-1]

    def vary(self, seed: int, warm: bool) -> None:
        """For the work that starts from now on."""
        self.space.leftover_byte = leftover_byte(seed)
        self.mode.vary(self.mode.variation._replace(seed=seed, is_warm=warm))

    @property
    def latest(self) -> dict[Timeline, Work]:
        """The last work of each timeline, unless the host has waited for it."""
        return self._ordering.latest

    @property
    def submitted(self) -> int:
        return self._ordering.submitted

    def submit(self, work: Work, timeline: Timeline) -> None:
        previous = self.latest.get(timeline)
        work.awaits = list(dict.fromkeys([*filter(None, [previous]), *work.awaits]))
        is_dependent = isinstance(work, GridWork) and work.may_start_early and isinstance(previous, GridWork)
        self._ordering.place(work, timeline, previous if is_dependent else None)
        if (
            isinstance(work, GridWork)
            and isinstance(previous, GridWork)
            and is_dependent
            and not previous.has_ended
        ):
            work.prerequisite, previous.dependent = previous, work
            previous.launch.has_dependents = previous.started_at is None
        self._take_on(work)

    def _take_on(self, work: Work) -> None:
        self.space.begin_use()
        self.pending[work] = None
        work.awaits = [each for each in work.awaits if not each.has_ended]
        for awaited in work.awaits:
            awaited.followers.append(work)
        for observer in self.observers:
            observer.submitted(work.operation)
        if not work.awaits:
            self._at(self.mode.now, self._begin, work)

    def note_wait(self, works: Iterable[Work]) -> None:
        """The host has seen them end, so all that it submits from now on comes after them."""
        clock = self._ordering.note_wait(works)
        for observer in self.observers:
            observer.host_waited(clock)
        if not self.latest:
            self._settle()

    def _settle(self) -> None:
        self.space.end_use()
        for observer in self.observers:
            observer.settled(self.submitted)

    def release(self, buffer: Buffer) -> None:
        self.space.release(buffer)
        for observer in self.observers:
            observer.freed(buffer)

    def advance(self, until: Callable[[], object], host_waits: HostWaits = list) -> bool:
        """Run until the condition holds. Return False if, before that, only the host can do anything.

        If any work fails, or an exception comes, all that has not ended is cancelled.
        """
        try:
            while not until():
                if not self._step(until, host_waits):
                    return False
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt):
                for note in self.whereabouts():
                    error.add_note(note)
            self._drop_all()
            raise
        return True

    def whereabouts(self) -> list[str]:
        is_alone = len(self.running) == 1
        return [("" if is_alone else f"{grid.work} ") + whereabouts(grid.engine) for grid in self.running]

    def seems_stuck(self) -> bool:
        """Whether all that runs waits for the host, by the look of it."""
        return not self._agenda and seem_stuck(self.running)

    def _step(self, until: Callable[[], object], host_waits: HostWaits) -> bool:
        if self._next_time() <= self.mode.now:
            self._end_proof()
            *_, action, due = heappop(self._agenda)
            action(due)
        elif work := self._admission.next_grid(self.running):
            self._end_proof()
            self._start_grid(work)
        elif self.running:
            with without_garbage_collection():
                self._run_grids(until, host_waits)
        elif self._agenda:
            self.mode.now = self._next_time()
        elif self.pending and (host := host_waits()) is not None:
            self._fail(*deadlock({}, self.pending, host))
        else:
            return False
        return True

    def _at(self, time: int, action: Callable[[Work], None], work: Work) -> None:
        heappush(self._agenda, (time, next(self._turns), action, work))

    def _next_time(self) -> int:
        return self._agenda[0][0] if self._agenda else NEVER

    def _begin(self, work: Work) -> None:
        """Nothing holds it up any more."""
        may_vary = self.mode.variation.seed and not isinstance(work, Marker)
        if may_vary and sum(not last.has_ended for last in self.latest.values()) > 1:
            self._at(self.mode.now + self.mode.delay(), self._start, work)
        else:
            self._start(work)

    def _start(self, work: Work) -> None:
        if isinstance(work, GridWork):
            self._admission.enqueue(work)
            return
        self._note_start(work)
        if isinstance(work, Copy):
            work.started_at, end = self.mode.book(work)
            self._at(end, self._land, work)
        elif isinstance(work, HostCall):
            work.begin(work)
        else:
            self._end(work)

    def _note_start(self, work: Work) -> None:
        work.started_at = self.mode.now
        for observer in self.observers:
            observer.started(work.operation)

    def _land(self, copy: Work) -> None:
        assert isinstance(copy, Copy)
        self.mode.note_copy(copy)
        copy.perform()
        self._end(copy)

    def note_return(self, call: HostCall) -> None:
        if not call.has_ended:
            self._at(self.mode.now, self._end, call)

    def _start_grid(self, work: GridWork) -> None:
        launch = work.launch
        launch.is_selected = not self._selects or self._selects(launch.program.kernel.function.name)
        launch.grid_id, launch.is_timed = next(self._grid_ids), self.is_timed and launch.is_selected
        self._note_start(work)
        self.space.add_briefly(launch.parameters)
        try:
            launch.listeners += [make(launch) for make in self._listener_factories if launch.is_selected]
            self.running.append(RunningGrid(work, self.mode, is_alone=not self.running))
        except BaseException:
            self.space.release(launch.parameters)
            raise
        self._grids_since_idle += 1
        if self.on_start:
            self.on_start(self.running[-1])

    def _run_grids(self, until: Callable[[], object], host_waits: HostWaits) -> None:
        """Until something happens that may let other work start."""
        try:
            while True:
                if not self.mode.run(self._next_time()):
                    stuck = {grid: grid.engine.positions() for grid in self.running}
                    self._fail(*deadlock(stuck, self.pending, host_waits() or []))
                elif not self._attend_to_grids() and (proved := self._prove_stuck(host_waits)):
                    self._give_up(proved, host_waits() or [])
                elif self._may_only_run() and not until():
                    continue
                return
        except Fault as fault:
            self._fail(self._grid_of(fault.launch).work, fault.finding)
        except OutOfTime as late:
            grid = self._grid_of(late.launch)
            problem = f"the launch reached its limit of {grid.engine.cycles:,} cycles"
            self._fail(grid.work, Finding("hang", f"{problem}, and {whereabouts(grid.engine)}"))

    def _give_up(self, spinning: Stuck, host: list[str]) -> None:
        if not (self.excuses_spinning and self.excuses_spinning()):
            self._fail(*deadlock(spinning, self.pending, host))

    def _may_only_run(self) -> bool:
        has_queue = any(self._admission.queues.values())
        return bool(self.running) and self._next_time() > self.mode.now and not has_queue

    def _grid_of(self, launch: Launch) -> RunningGrid:
        return next(grid for grid in self.running if grid.launch is launch)

    def _attend_to_grids(self) -> bool:
        """Return whether any has ended."""
        for grid in self.running:
            work = grid.work
            if grid.launch.has_dependents and work.dependent and grid.engine.lets_dependents_start():
                grid.launch.has_dependents = False
                work.followers.remove(work.dependent)
                self._let_go(work.dependent, work)
        done = [grid for grid in self.running if grid.engine.is_done]
        for grid in done:
            self._stop(grid, [])
            if not self.running:
                self._go_idle(undoes=grid.is_undone)
            if grid.estimate and grid.work.started_at is not None:
                self._at(
                    max(grid.work.started_at + grid.estimate.cycles, self.mode.now), self._end, grid.work
                )
            elif not grid.work.prerequisite:
                self._end(grid.work)
        return bool(done)

    def _prove_stuck(self, host_waits: HostWaits) -> Stuck | None:
        if self._proof and not self._proof.holds_so_far():
            self._end_proof()
        elif self._proof:
            return self._proof.conclusion()
        elif not self._agenda and is_time_for_proof(self.running) and host_waits() is not None:
            self._proof = Proof(self.running)
        return None

    def _end_proof(self) -> None:
        if self._proof:
            self._proof.close()
        self._proof = None

    def _stop(self, grid: RunningGrid, fatal: list[Finding] | None) -> None:
        """With None, it gets no report."""
        self._end_proof()
        try:
            grid.close()
            if fatal is not None:
                grid.work.report = grid.report(fatal)
                grid.work.findings = grid.work.report.findings
        finally:
            self.running.remove(grid)
            self.mode.remove(grid.engine)
            self.space.release(grid.launch.parameters)
            grid.launch.listeners = []

    def _go_idle(self, undoes: bool) -> None:
        """A launch cannot be undone if others ran beside it."""
        self.space.close_undo_logs(undoes=undoes and self._grids_since_idle == 1)
        self._grids_since_idle = 0

    def _let_go(self, follower: Work, awaited: Work) -> None:
        follower.awaits.remove(awaited)
        if not follower.awaits:
            self._at(self.mode.now, self._complete if follower.is_concluded else self._begin, follower)

    def _end(self, work: Work) -> None:
        self._conclude(work)
        if isinstance(work, GridWork) and work.children:
            self._adopt(work)
        else:
            self._complete(work)

    def _conclude(self, work: Work) -> None:
        if not work.is_concluded:
            work.is_concluded = True
            for observer in self.observers:
                work.findings += observer.ended(work.operation)

    def _adopt(self, parent: GridWork) -> None:
        parent.children.sort(key=lambda child: child.is_tail)
        last: dict[Timeline, Work] = {}
        for work, timeline, is_tail in parent.children:
            work.awaits = [last[timeline]] if timeline in last else [*last.values()] * is_tail
            work.parent, last[timeline] = parent, work
        self._ordering.place_children(parent, self.pending)
        parent.awaits = list(last.values())
        for child in parent.children:
            self._take_on(child.work)
        parent.children.clear()
        for awaited in parent.awaits:
            awaited.followers.append(parent)

    def _complete(self, work: Work) -> None:
        work.ended_at = self.mode.now
        del self.pending[work]
        followers, work.followers = work.followers, []
        for follower in followers:
            self._let_go(follower, work)
        self._tell_of_end(work)
        if isinstance(work, GridWork) and (dependent := work.dependent):
            work.dependent = dependent.prerequisite = None
            if dependent.report:
                self._at(self.mode.now, self._end, dependent)
            for grid in self.running:
                if grid.work is dependent:
                    grid.engine.release_waiting_warps()

    def _tell_of_end(self, work: Work) -> None:
        while work.on_end:
            work.on_end.pop(0)()
        if self.on_end:
            self.on_end(work)

    def _fail(self, culprit: Work, finding: Finding) -> None:
        culprit.findings = [finding]
        if self.on_failure:
            self.on_failure(finding)
        self.cancel_all(culprit)

    def cancel_all(self, culprit: Work | None = None) -> None:
        """The grids that are running report what they have done so far."""
        for grid in list(self.running):
            self._stop(grid, grid.work.findings)
        works = sorted(self.pending, key=lambda work: work is not culprit)
        for work in works:
            if work.started_at is not None:
                self._conclude(work)
        self._drop_all()
        for work in works:
            self._tell_of_end(work)

    def _drop_all(self) -> None:
        try:
            while self.running:
                self._stop(self.running[-1], None)
        finally:
            self._go_idle(undoes=True)
            for work in self.pending:
                work.ended_at, work.is_cancelled = self.mode.now, True
                work.awaits, work.followers = [], []
            self.pending, self._agenda = {}, []
            self._admission.queues.clear()
            self._ordering.settle()
            self._settle()


def _checks(observers: list[Observer]) -> list[ListenerFactory]:
    """Imported here, so that a run without them starts quickly."""
    from ptxsim.checks.barrier_misuse import BarrierMisuse
    from ptxsim.checks.memcheck.inspector import MemoryCheck
    from ptxsim.checks.races.across.observer import OperationRaces
    from ptxsim.checks.tensor_maps import RewrittenMaps
    from ptxsim.checks.wgmma_registers import WgmmaRegisters

    observers.append(races := OperationRaces())
    return [races.detector_for, MemoryCheck, BarrierMisuse, WgmmaRegisters, RewrittenMaps]
