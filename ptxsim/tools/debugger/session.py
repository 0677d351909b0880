"""One run of a launch under the debugger, which has a say before each op."""

from collections.abc import Mapping
from typing import NamedTuple, cast

from ptxsim.api.modules import Kernel
from ptxsim.checks.cache_terms import Lanes
from ptxsim.common.results import Finding, Report
from ptxsim.functional import loops
from ptxsim.functional.lanes import WARP_SIZE, coordinates, first_lane
from ptxsim.functional.native.builtins import builtin
from ptxsim.functional.residents import ResidentWarp
from ptxsim.functional.state.layouts import FAULT, JUMPED
from ptxsim.ir.memory_ops import MemoryOp
from ptxsim.ir.ops import Op
from ptxsim.ir.phases import PhaseTest
from ptxsim.system.grids import RunningGrid
from ptxsim.timing.engine import TimedEngine
from ptxsim.timing.memory.cache_events import COHERENT, Cause, Tap
from ptxsim.tools.debugger.coroutine import Coroutine
from ptxsim.tools.debugger.inspection import Element, Inspection
from ptxsim.tools.debugger.stops import (
    Breakpoint,
    Reason,
    Stop,
    ThreadId,
    block_number,
    instruction_starts,
    thread_number,
)
from ptxsim.tools.plan import Plan


class Order(NamedTuple):
    """All that decides where a run next stops, so that giving the same orders again replays it."""

    breakpoints: Mapping[int, Breakpoint]
    watches: Mapping[int, tuple[str, int]]  # each element, and the block whose shared memory is meant
    focus: ThreadId
    is_step: bool
    last_issue: int | None = None  # at which it was interrupted


class Session:
    """`foreseen` are findings that are made after the fact. It stops where their threads reach them."""

    def __init__(self, plan: Plan, foreseen: list[Finding]) -> None:
        self._plan = plan
        self._foreseen = foreseen
        self._order = Order({}, {}, ThreadId(0, 0), is_step=False)
        self._told: list[Finding] = []
        self._watched: dict[int, tuple[Element, object]] = {}  # each with its value
        self._awaited: list[tuple[Finding, list[Breakpoint]]] = []
        self._notable: set[int] = set()  # PCs
        self._has_started = self._has_stepped = False
        self._reached: dict[int, int] = {}  # by slot, the PC of an op that it has come to and has yet to run
        self.issues = 0
        self.focus = ThreadId(0, 0)
        self.report: Report | None = None
        self.stop: Stop
        self._coroutine = Coroutine(self._run)
        self._coroutine.resume()

    def go(self, order: Order) -> Stop:
        self._order, self.focus, self._has_stepped = order, order.focus, False
        elements = {
            number: self.inspection.element(*watch, "watch") for number, watch in order.watches.items()
        }
        self._watched = {number: (element, element.value()) for number, element in elements.items()}
        self._tap.lines.clear()
        self._tap.lines.update(each.location.line for each in elements.values() if each.location)
        points = [*order.breakpoints.values(), *(point for _, points in self._awaited for point in points)]
        self._notable = self.inspection.notable_pcs.union(*(point.pcs for point in points))
        self._coroutine.resume()
        return self.stop

    def choose(self, focus: ThreadId) -> None:
        self.focus = focus
        self.stop = self._stop(self.stop.reason, self.stop.message, self.stop.finding)

    def close(self) -> None:
        self._coroutine.close()

    def _run(self) -> None:
        run = self._plan.run(prepare=self._prepare)
        self.report, self.inspection.has_ended = run.report, True
        for finding in run.report.findings:
            if not self._was_told(finding):
                self._tell(finding)
        ending = "has finished" if run.buffers is not None else "has failed, and its writes are undone"
        self.stop = self._stop("end", f"the launch {ending}")

    def _prepare(self, kernel: Kernel) -> None:
        kernel.function.program.keeps_dead_registers = True
        kernel.context.system.on_start, kernel.context.system.on_failure = self._attach, self._tell

    def _attach(self, grid: RunningGrid) -> None:
        self._engine = engine = cast(TimedEngine, grid.engine)
        self.launch, self._executor = grid.launch, engine.executor
        self.executable = engine.executor.executable
        self.starts = instruction_starts(self.executable)
        self.inspection = Inspection(engine)
        self._awaited = [(finding, self._sites_of(finding)) for finding in self._foreseen]
        self._native_step, self._one_op = engine.grid.executor.step, builtin(loops.one_op, (int,))
        engine.grid.executor.step, engine.grid.executor.on_drain = self._issue, self._before_drain
        engine.period.leave_windows()  # or L2 would be ahead of the SMs
        engine.dispatcher.memory.tap = self._tap = Tap(set(), self._on_cache_event)
        grid.stale_reads.on_finding = self._tell

    def _thread_of(self, party: Mapping[str, list[int]]) -> ThreadId:
        return ThreadId(
            block_number(self.launch, party["block"]), thread_number(self.launch, party["thread"])
        )

    def _sites_of(self, finding: Finding) -> list[Breakpoint]:
        parties = [
            party for party in (finding.details, finding.details.get("other")) if party and "thread" in party
        ]
        return [
            Breakpoint(
                frozenset(
                    pc for pc in self.starts if self.executable.ops[pc].instruction.line == party["line"]
                ),
                *self._thread_of(party),
            )
            for party in parties
        ]

    def _issue(self, address: int, last_pc: int) -> int:
        """In place of `loops.step`."""
        residents, order = self._executor.residents, self._order
        warp = residents.warp((address - residents.warp_arena.address) // residents.warp_bytes)
        self.issues += 1
        is_interrupted = self._coroutine.is_interrupted or self.issues == order.last_issue
        if is_interrupted or not self._has_started:
            self._focus_on(warp, int(warp.state["active"]))
            self._pause("interrupt" if self._has_started else "start", "")
            self._has_started = True
        self._look_at_shared_memory()
        if self._is_of_note(warp, last_pc):
            return self._go_op_by_op(warp, last_pc)
        return cast(int, self._native_step(address, last_pc))

    def _is_of_note(self, warp: ResidentWarp, last_pc: int) -> bool:
        pcs = range(int(warp.state["pc"]), last_pc + 1)
        return self._is_stepped(warp) or warp.slot in self._reached or not self._notable.isdisjoint(pcs)

    def _is_stepped(self, warp: ResidentWarp) -> bool:
        return self._order.is_step and warp.id == self.focus.warp_in(self.launch)

    def _go_op_by_op(self, warp: ResidentWarp, last_pc: int) -> int:
        log = self._executor.log
        if not log.listeners:
            log.head["count"] = 0
        log.head["first_of_step"], self._executor.context["released"] = log.head["count"], 0
        while True:
            pc, status = int(warp.state["pc"]), self._run_op(warp)
            if status >= JUMPED or pc == last_pc:
                return 0 if status <= JUMPED else status

    def _before_drain(self, slot: int, last_pc: int) -> None:
        """A release stops before it waits, while the stores that it waits for are still in flight."""
        warp = self._executor.residents.warp(slot)
        if self._has_started and self._is_of_note(warp, last_pc):
            while (pc := int(warp.state["pc"])) < last_pc and self.executable.ops[pc].is_pure:
                self._run_op(warp)
            self._reach(warp, pc)

    def _reach(self, warp: ResidentWarp, pc: int) -> None:
        if self._reached.get(warp.slot) != pc and pc in self.starts:
            self._reached[warp.slot] = pc
            self._before_instruction(warp, pc)

    def _run_op(self, warp: ResidentWarp) -> int:
        self._reach(warp, pc := int(warp.state["pc"]))
        op = self.executable.ops[pc]
        if self._is_stepped(warp):
            self._has_stepped = True
            self._engine.dispatcher.warp_in(warp.slot).is_stepped |= isinstance(op, MemoryOp | PhaseTest)
        self.inspection.note_write(warp, op)
        if (status := int(self._one_op(warp.address))) < FAULT:
            self._reached.pop(warp.slot, None)
        if self._is_stepped(warp) and not warp.state["live"]:
            self._pause("step", "the warp has exited")
        return status

    def _before_instruction(self, warp: ResidentWarp, pc: int) -> None:
        launch, has_stopped = self.launch, False
        if not (active := self.inspection.lanes_at(warp, pc)):
            return
        for finding, points in self._awaited:
            reached = [
                point for point in points if pc in point.pcs and point.lanes_in(launch, warp.id) & active
            ]
            points[:] = [point for point in points if point not in reached]
            if reached and not points and not self._was_told(finding):
                self._focus_on(warp, reached[0].lanes_in(launch, warp.id))
                self._told.append(finding)
                self._pause("finding", "", finding)
                has_stopped = True
        if self._is_stepped(warp) and self._has_stepped:
            self._focus_on(warp, active)
            self._pause("step", "")
        elif not (self._order.is_step or has_stopped):
            for number, point in self._order.breakpoints.items():
                if pc in point.pcs and (lanes := point.lanes_in(launch, warp.id) & active):
                    self._focus_on(warp, lanes)
                    self._pause("breakpoint", f"breakpoint {number}")
                    break

    def _focus_on(self, warp: ResidentWarp, lanes: int) -> None:
        """Stay with the chosen thread, if it is among them."""
        if self.focus.warp_in(self.launch) != warp.id or not lanes >> self.focus.lane & 1:
            self.focus = ThreadId(warp.block, warp.number * WARP_SIZE + first_lane(lanes))

    def _on_cache_event(self, _event: str, level: int, line: int, _sectors: int, cause: Cause) -> None:
        for number, (element, _) in list(self._watched.items()):
            if (
                level == COHERENT
                and (location := element.location)
                and location.line == line
                and cause.request
            ):
                lane = Lanes.of(cause.request, line).nearest(location.byte)
                self._note_change(
                    number, ThreadId(cause.block, cause.warp * WARP_SIZE + lane), cast(Op, cause.op)
                )

    def _look_at_shared_memory(self) -> None:
        for number in [number for number, (element, _) in self._watched.items() if not element.location]:
            self._note_change(number, None, None)

    def _note_change(self, number: int, writer: ThreadId | None, op: Op | None) -> None:
        if number not in self._watched:
            return
        element, old = self._watched[number]
        self._watched[number] = element, (new := element.value())
        if None not in (old, new) and repr(new) != repr(old):  # so that a NaN equals itself
            message = f"watch {number}: {element.name} was {old}, and is now {new}"
            if writer and op:
                self.focus = writer
                message += f" in L2, written by{self.launch.cite(op)}"
            self._pause("watch", message)

    def _was_told(self, finding: Finding) -> bool:
        return any(finding.identity == told.identity for told in self._told)

    def _tell(self, finding: Finding) -> None:
        self._told.append(finding)
        if "thread" in finding.details:
            self.focus = self._thread_of(finding.details)
        self._pause("finding", "", finding)

    def _pause(self, reason: Reason, message: str, finding: Finding | None = None) -> None:
        if self._order.is_step and (warp := self.inspection.warp_of(self._order.focus)):
            self._engine.dispatcher.warp_in(warp.slot).is_stepped = False
        self.stop = self._stop(reason, message, finding)
        self._coroutine.pause()

    def _stop(self, reason: Reason, message: str, finding: Finding | None = None) -> Stop:
        launch, (block, thread), stack = self.launch, self.focus, self.inspection.stack(self.focus)
        line = stack[0].instruction.line if stack else None
        source = launch.program.module.source_of(stack[0].instruction) if stack else None
        place = launch.position_of(block), coordinates(thread, launch.block)
        return Stop(reason, self._engine.cycles, *place, line, source, message, finding)
