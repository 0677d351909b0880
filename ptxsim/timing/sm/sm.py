"""A streaming multiprocessor as one grid uses it: what happens when a warp issues an instruction.

Grids on one SM share its datapath and its links. Each has cache lines of its own.
"""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64

from ptxsim.timing.core.event_queue import NEVER
from ptxsim.timing.core.lines import count_lanes
from ptxsim.timing.core.machine_ops import CONTROL_PIPE, GLOBAL_PIPE, MEMORY_PIPE, MachineOp
from ptxsim.timing.core.stalls import MEMBAR, NO_INSTRUCTION, SLEEPING
from ptxsim.timing.core.warp import Multiprocessor, ThreadBlock, Warp
from ptxsim.timing.memory.group import GroupCache
from ptxsim.timing.memory.hierarchy import Hierarchy
from ptxsim.timing.memory.l1 import L1
from ptxsim.timing.sm.datapath import Datapath
from ptxsim.timing.sm.fetch import Fetch
from ptxsim.timing.sm.lsu import LSU
from ptxsim.timing.sm.mbarriers import Mbarriers
from ptxsim.timing.sm.scheduler import Scheduler


class BlockListener:
    def end(self, block: ThreadBlock) -> None:
        """Its last warp has exited, and it knows when that one's accesses will be done."""
        raise NotImplementedError


@final
class SM(Multiprocessor):
    def __init__(
        self,
        memory: Hierarchy,
        datapath: Datapath,
        group: GroupCache | None,
        mbarriers: Mbarriers,
        listener: BlockListener,
    ) -> None:
        grid, settings = memory.grid, memory.grid.settings
        number, events = datapath.number, datapath.events
        super().__init__(number, settings, grid.counters, grid.pc_counters, grid.mover, events, grid.events)
        self.datapath: Final = datapath
        self._grid: Final = grid
        self._executor: Final = grid.executor
        self._listener: Final = listener
        self.barrier_unit: Final = grid.counters.link(
            "barrier_unit", number, settings.sm.barrier_arrivals_per_cycle
        )
        self.fetch: Final = Fetch(settings, grid.counters, number)
        self._jump_latency: i64 = settings.sm.jump_latency
        self._divergence_latency: i64 = settings.sm.divergence_latency
        self._barrier_latency: i64 = settings.sm.barrier_latency
        self._warp_interval: i64 = settings.dispatch.warp_interval
        self._first_scheduler: i64 = datapath.warps  # or small grids would all crowd the same one
        self._may_hold_early_lines = grid.started_early  # from before the grids that it depends on ended
        self.places: i64 = 0  # CTA slots that the grid holds here
        self.free_places: list[int] = []  # below those
        self._blocks: i64 = 0
        self._active_since: i64 = 0
        self.l1: Final = L1(memory, self, group)
        self._lsu: Final = LSU(memory, self, self.l1, mbarriers)

    def accept(self, block: ThreadBlock) -> None:
        place, cycle = block.place, block.starts_at
        if not self._blocks:
            self._active_since = cycle
            first_chunk = block.warps[0].chunk  # comes with the launch
            self.fetch.bring(first_chunk, 0)
        self._blocks += 1
        stride = len(block.warps) | 1  # odd, so that the blocks' first warps, often the busiest, are spread
        for warp in block.warps:
            hardware_warp = self._first_scheduler + place * stride + warp.number
            self.datapath.scheduler_for(hardware_warp, self._grid).adopt(warp)
            warp.scoreboard = self._grid.blank_scoreboard[:]
            warp.not_before = warp.free_since = (
                cycle + warp.number * self._warp_interval + self._grid.jitter.delay()
            )
            warp.wake()

    def _scheduler_of(self, warp: Warp) -> Scheduler:
        return self.datapath.schedulers[warp.sub_core.number]

    def issue(self, warp: Warp, op: MachineOp, now: i64) -> None:
        if (warp.unserved or warp.is_stepped) and warp.stalls_for_results(op, now):
            return
        if op.is_plain:
            self.issue_plain(warp, op, now, self._scheduler_of(warp).dispatch(warp, op, now))
        elif self._launch(warp, op, now):
            self._advance(warp, op, now)

    def issue_plain(self, warp: Warp, op: MachineOp, now: i64, late: i64) -> None:
        if not op.may_lag:
            self._execute(warp, op, now)
        warp.expect(op, now + op.latency + late)
        self._advance(warp, op, now)

    def _advance(self, warp: Warp, op: MachineOp, now: i64) -> None:
        self.counters.thread_instructions += op.slots * warp.threads
        if self._grid.trace is not None:
            self._grid.trace.note_issue(warp, op, now)
        following = self._branch(warp, op) if op.ends_block else op.next
        if following is None:
            warp.op = None
            warp.update_readiness()
            self._retire_if_done(warp, now)
        else:
            self._fetch(warp, following, now)
        if op.ends_block:
            self._grid.end_basic_block()

    def _fetch(self, warp: Warp, op: MachineOp, now: i64) -> None:
        warp.op = op
        if op.chunk != warp.chunk:
            warp.chunk = op.chunk
            warp.delay(self.fetch.enter(op.chunk, warp.sub_core.number, now), NO_INSTRUCTION)
        warp.post(op)

    def _execute(self, warp: Warp, op: MachineOp, now: i64) -> None:
        execute = self._executor.step
        status: i64 = execute(warp.address, op.pc)
        if status:
            self._grid.issuing_at = now
            self._executor.finish_step(warp.slot, op.last_pc, status)
            self._grid.issuing_at = 0

    def _branch(self, warp: Warp, op: MachineOp) -> MachineOp | None:
        """Follow the SIMT stack."""
        if op.ends_polling_turn:  # it may be spinning, and must not keep younger warps from the pipes
            self._scheduler_of(warp).dismiss(warp)
            self._scheduler_of(warp).adopt(warp)
        active = self._executor.active(warp.slot)
        warp.threads, threads_before = count_lanes(active), warp.threads
        if active:
            pc = self._executor.pc(warp.slot)
            if op.pipe == CONTROL_PIPE and pc != op.last_pc + 1:
                warp.not_before += self._jump_latency
            if warp.threads < threads_before and active != self._executor.live(warp.slot):
                warp.not_before += self._divergence_latency
            return self._grid.op_at[pc]
        warp.has_exited = not self._executor.live(warp.slot)
        return None

    def _launch(self, warp: Warp, op: MachineOp, now: i64) -> bool:
        """Start an instruction that has effects, unless it has to wait."""
        scheduler, grid = self._scheduler_of(warp), self._grid
        if op.pipe == GLOBAL_PIPE and not self.l1.port.admits(warp, op.writes_global, now):
            return False
        if op.drains and self._must_drain(warp, op):
            return False
        if op.awaits_grids and grid.awaits_grids:
            warp.hold(SLEEPING)
            grid.waiting_for_grids.append(warp)
            self._executor.await_grids(warp.slot, op.last_pc)
            return False
        if op.awaits_grids and self._may_hold_early_lines:
            self._may_hold_early_lines = False
            self.l1.invalidate()
        scheduler.dispatch(warp, op, now)
        flight = grid.begin_flight(warp, op, now)
        warp.flights += 1
        if op.reads_clock:
            self._executor.set_clock(grid.clock_origin + now)
        self._execute(warp, op, now)
        self._lsu.start(flight, now)
        if op.ends_block:
            self._follow_barriers(warp, now)
        if flight.unfinished > 1:
            warp.expect(op, NEVER)
        if flight.unfinished > 1 or flight.sequel is not None:
            grid.issuing = None
        flight.finished(now)
        if op.pipe >= MEMORY_PIPE:
            scheduler.occupy(op.pipe, self.data_stage.free_at() - self.queue_cycles)
        return True

    def _must_drain(self, warp: Warp, op: MachineOp) -> bool:
        """A release comes here twice: to start waiting, and to issue."""
        if warp.has_drained or not self._executor.passing(warp.slot, op.guard):
            warp.has_drained = False
            return False
        on_drain = self._executor.on_drain
        if on_drain is not None:
            on_drain(warp.slot, op.last_pc)
        warp.has_drained = True
        warp.hold(MEMBAR)
        self.l1.port.release_when_drained(warp, op)
        return True

    def arrive(self, warp: Warp, now: i64) -> None:
        self.barrier_unit.reserve(now, 1)
        self._let_past(warp, self.barrier_unit.free_at())

    def _follow_barriers(self, warp: Warp, now: i64) -> None:
        if self._executor.is_blocked(warp.slot):
            warp.wait_at_barrier()
        elif not self._executor.live(warp.slot):
            self._let_past(warp, now)

    def _let_past(self, last: Warp, cycle: i64) -> None:
        released = self._executor.released()
        if released >> last.number & 1:
            last.wait_at_barrier()
        for warp in last.block.warps if released else []:
            if released >> warp.number & 1:
                warp.pass_barrier(cycle + self._barrier_latency)

    def land(self, warp: Warp, cycle: i64) -> None:
        warp.flights -= 1
        warp.done_at = max(warp.done_at, cycle)
        if warp.op is None:
            self._retire_if_done(warp, self.events.now)
        elif warp.operands >= NEVER:
            warp.wake()

    def _retire_if_done(self, warp: Warp, now: i64) -> None:
        if warp.has_exited and not warp.flights:
            block, end = warp.block, max(now, warp.done_at)
            self._scheduler_of(warp).dismiss(warp)
            self.counters.warp_cycles += end - block.starts_at
            block.ends_at = max(block.ends_at, end)
            block.unfinished -= 1
            if not block.unfinished:
                self._listener.end(block)

    def leave_windows(self) -> None:
        self.events = self.shared_events
        self.l1.port.leave_windows()

    def stop_counting(self, now: i64) -> None:
        """The launch has been cut short."""
        if self._blocks:
            self.counters.sm_cycles += max(now - self._active_since, 0)
            self._blocks = 0

    def vacate(self, now: i64) -> None:
        self._blocks -= 1
        if not self._blocks:
            self.counters.sm_cycles += now - self._active_since
