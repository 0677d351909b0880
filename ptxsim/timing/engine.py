"""Timed mode: the timing core picks the warp, and the executor runs its instruction when it issues."""

from collections.abc import Callable
from functools import partial
from itertools import islice, zip_longest
from typing import Any

import numpy as np

from ptxsim.common.arena import BytesArena
from ptxsim.common.arrays import Array
from ptxsim.functional import loops
from ptxsim.functional.engine import Engine, Monitor
from ptxsim.functional.executor import Executor
from ptxsim.functional.launch import Launch
from ptxsim.functional.memory.service import differ_alike, serve
from ptxsim.functional.native.builtins import builtin
from ptxsim.functional.state.ctas import start_cta
from ptxsim.functional.units.cluster_barriers import ClusterBarriers
from ptxsim.functional.units.copy_engine import CopyEngine
from ptxsim.functional.units.launch_control import LaunchControl
from ptxsim.functional.units.register_pools import RegisterPools
from ptxsim.functional.units.tensor.unit import TensorUnit
from ptxsim.functional.units.tensor_memory.unit import TensorMemories
from ptxsim.ir.phases import PhaseTest, PhaseUpdate
from ptxsim.timing.busy_period import BusyPeriod
from ptxsim.timing.core.coalescer import NOTHING, Coalescer
from ptxsim.timing.core.event_queue import NEVER, Inert
from ptxsim.timing.core.execution import Execution
from ptxsim.timing.core.grid import GridContext
from ptxsim.timing.core.lines import LINE_BITS, LINE_BYTES
from ptxsim.timing.core.mover import Mover
from ptxsim.timing.core.policies import POLICIES
from ptxsim.timing.core.stalls import COLUMNS
from ptxsim.timing.dispatcher import Dispatcher
from ptxsim.timing.memory.cache_events import StaleHit
from ptxsim.timing.memory.hierarchy import Hierarchy
from ptxsim.timing.memory.packets import Packet
from ptxsim.timing.memory.requests import Read
from ptxsim.timing.metrics import metrics_of
from ptxsim.timing.profile import line_costs, timeline
from ptxsim.timing.schedule import schedule_for
from ptxsim.timing.units.bulk_copies import TimedCopyEngine
from ptxsim.timing.units.clusters import TimedClusterBarriers, TimedLaunchControl
from ptxsim.timing.units.register_pools import TimedRegisterPools
from ptxsim.timing.units.tensor_memory import TimedTensorMemories
from ptxsim.timing.units.warpgroup import TimedTensorUnit
from ptxsim.timing.variation import Variation, leading_lanes

_LONGEST_RUN = 8192  # warp instructions, after which the host has its turn
_WARPS_WORTH_WINDOWS = 512
_CACHE_NUMBERS = 1 << 31


class TimedEngine(Engine):
    def __init__(
        self,
        launch: Launch,
        monitors: list[Monitor],
        variation: Variation,
        period: BusyPeriod,
        on_stale_hit: Callable[[StaleHit], None],
    ) -> None:
        self.schedule = schedule = schedule_for(launch)
        # A cluster keeps its slots while any of its blocks runs.
        slots = min(launch.blocks, launch.sm_count * launch.blocks_per_sm * launch.blocks_per_cluster)
        executor = Executor(launch, schedule.executable, slots, BytesArena)
        super().__init__(executor, monitors)
        self._variation = variation
        self._watched_from = 0
        self._settings = settings = period.settings
        self.period = period
        self.memory = period.memory
        self._events = events = period.loop.events
        self.first_cycle = events.now
        self._stopped_at: int | None = None
        executor.residents.set(is_timed=1, is_recording=1, clock_mhz=settings.sm.clock_mhz)
        self._leaders = leading_lanes(schedule.executable, variation.seed)
        executor.residents.set(leaders=0 if self._leaders is None else self._leaders.ctypes.data)

        self._line = BytesArena(LINE_BYTES)
        mover = Mover(serve(), executor.context["found"].data, self._line.array.data, self._line.address)
        execution = Execution(executor, builtin(loops.step, (int, int)), builtin(start_cta, (int,) * 5))
        number, links = launch.memory.gpu, self.memory.links_of(launch.memory.gpu)
        self.grid = grid = GridContext(
            settings,
            launch,
            schedule,
            events,
            links,
            variation.seed,
            execution,
            mover,
            Coalescer(differ_alike()),
            self._deadline,
        )
        grid.clock_origin = period.origin
        gpu, first_cache = (
            period.gpus[number],
            period.grids * launch.sm_count % (_CACHE_NUMBERS - launch.sm_count),
        )
        hierarchy = Hierarchy(grid, self.memory, gpu.egress, first_cache, self._l1_lines(), on_stale_hit)
        entry_pc = schedule.executable.pcs[schedule.executable.program.kernel.entry]
        self.dispatcher = dispatcher = Dispatcher(gpu, hierarchy, entry_pc)
        executor.units[CopyEngine] = TimedCopyEngine(executor, dispatcher)
        executor.units[ClusterBarriers] = TimedClusterBarriers(executor, dispatcher)
        executor.units[RegisterPools] = TimedRegisterPools(executor, dispatcher)
        executor.units[TensorUnit] = TimedTensorUnit(executor, dispatcher)
        executor.units[TensorMemories] = TimedTensorMemories(executor, dispatcher)
        executor.units[LaunchControl] = TimedLaunchControl(executor, dispatcher)
        executor.dependencies.on_trigger = partial(setattr, events, "must_pause", True)

    def _deadline(self) -> int:
        return min(self.call_monitors(), self.warp_instructions + _LONGEST_RUN)

    def _l1_lines(self) -> int:
        """L1 gets what is left by the smallest split that holds the blocks' shared memory."""
        launch, settings = self.launch, self._settings
        blocks = min(launch.blocks_per_sm, -(-launch.blocks // launch.sm_count))
        needed = blocks * (launch.shared_size + settings.sm.shared_reserved)
        split = min((size for size in settings.shared.splits if size >= needed), default=needed)
        return max((settings.l1.size - split * settings.l1.includes_shared) // LINE_BYTES, 1)

    def start(self, is_early: bool) -> None:
        """A dependent launch that `is_early` was prepared while the launch before it ran."""
        dispatch = self._settings.dispatch
        if self._is_worth_windows():
            self.period.use_windows(self.dispatcher)
        self.period.grids += 1
        if self._variation.is_warm:
            self.dispatcher.warm_lines = self._lines_left_behind()
        self._deadline()
        self.dispatcher.begin_at(
            self.first_cycle + (dispatch.block_latency if is_early else dispatch.launch_latency)
        )

    @property
    def last_cycle(self) -> int:
        """Of the busy period, by which it must have ended."""
        limit = self._variation.max_cycles
        return NEVER if limit is None else min(self.first_cycle + limit, NEVER)

    @property
    def is_done(self) -> bool:
        return self.dispatcher.ended_at < NEVER and self.dispatcher.ended_at <= self.last_cycle

    def hold_waiting_warps(self) -> None:
        self.grid.started_early = self.grid.awaits_grids = True

    def release_waiting_warps(self) -> None:
        super().release_waiting_warps()
        self.dispatcher.release_waiting_warps()

    def close(self) -> None:
        self._stopped_at = self.first_cycle + self.cycles
        self.dispatcher.close(self._stopped_at)
        super().close()

    def _is_worth_windows(self) -> bool:
        launch, memory = self.launch, self.dispatcher.memory
        is_large = launch.resident_blocks * launch.warps_per_block >= _WARPS_WORTH_WINDOWS
        needs_one_queue = self.period.grids or self.grid.jitter.is_on or memory.group_lines or memory.tap
        return is_large and not needs_one_queue and self._sms_meet_only_in_l2()

    def _sms_meet_only_in_l2(self) -> bool:
        """Those of a cluster do not, and mbarriers and the host's units keep one time for all."""
        ops = self.executor.executable.ops
        is_plain = not any(op.host or isinstance(op, PhaseTest | PhaseUpdate) for op in ops)
        return is_plain and self.launch.cluster == (1, 1, 1)

    def _lines_left_behind(self) -> list[tuple[Read, int]]:
        """As many lines as a private cache holds, from the start of each buffer, shared out evenly."""
        most, spans = max(self.dispatcher.memory.l1_lines, self.dispatcher.memory.group_lines), []
        for buffer in self.launch.memory.buffers:
            if not buffer.is_constant:
                nobody = Read(None, self.memory.region(buffer), NOTHING, 0, POLICIES["keep"])
                lines = range(
                    buffer.base >> LINE_BITS, buffer.base + buffer.size + LINE_BYTES - 1 >> LINE_BITS
                )
                spans.append([(nobody, line) for line in lines[:most]])
        return list(islice((line for lines in zip_longest(*spans) for line in lines if line), most))

    @property
    def effort(self) -> int:
        return self.warp_instructions + 25 * self.grid.counters.l1_wavefronts

    @property
    def blocks_started(self) -> int:
        return self.dispatcher.started

    @property
    def blocks_finished(self) -> int:
        return self.dispatcher.finished

    def may_start_blocks(self) -> bool:
        """A block whose threads have all exited gives way when their last accesses are done."""
        alive = int(np.count_nonzero(self.executor.residents.ctas["running"]))
        return self.launch.blocks > self.blocks_started > self.blocks_finished + alive

    def watch_late_writes(self, is_on: bool) -> None:
        grid = self.grid
        grid.mover.has_changed_nothing = is_on
        # SMs may be this far ahead.
        self._watched_from = grid.events.now + grid.least_notice + self.dispatcher.memory.lookahead

    def is_memory_at_rest(self) -> bool:
        return self.grid.mover.has_changed_nothing and all(
            event.request.issued_at > self._watched_from
            if isinstance(event, Packet)
            else isinstance(event, Inert)
            for event in self.period.loop.pending()
        )

    @property
    def cycles(self) -> int:
        if self.is_done:
            return self.dispatcher.ended_at - self.first_cycle
        now = max(self._events.now, self.grid.issuing_at) if self._stopped_at is None else self._stopped_at
        return min(now, self.last_cycle) - self.first_cycle

    @property
    def pc_counters(self) -> Array:
        return np.array(self.grid.pc_counters, np.int64).reshape(-1, COLUMNS)

    def metrics(self) -> dict[str, float]:
        return metrics_of(self.dispatcher, self.schedule, self.pc_counters, self.cycles)

    def line_costs(self) -> list[dict[str, Any]]:
        return line_costs(self.launch.program.module, self.schedule, self.pc_counters)

    def timeline(self) -> dict[str, list[dict[str, int]]]:
        return timeline(self.schedule, self.grid.trace, self.first_cycle) if self.grid.trace else {}
