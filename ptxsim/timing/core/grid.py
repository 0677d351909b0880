"""What all the SMs of a launch share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final, final

from librt.vecs import vec
from mypy_extensions import i64

from ptxsim.config.settings import Settings
from ptxsim.timing.core.coalescer import NOTHING, AccessPattern, Coalescer
from ptxsim.timing.core.counters import Counters
from ptxsim.timing.core.event_queue import CalendarQueue
from ptxsim.timing.core.execution import Execution
from ptxsim.timing.core.in_flight import InFlight
from ptxsim.timing.core.jitter import Jitter
from ptxsim.timing.core.links import Links
from ptxsim.timing.core.machine_ops import MachineOp
from ptxsim.timing.core.mover import Mover
from ptxsim.timing.core.stalls import COLUMNS
from ptxsim.timing.core.trace import Trace
from ptxsim.timing.core.warp import Warp


@final
class GridContext:
    def __init__(
        self,
        settings: Settings,
        launch: Any,
        schedule: Any,
        events: CalendarQueue,
        links: Links,
        seed: int,
        executor: Execution,
        mover: Mover,
        coalescer: Coalescer,
        on_deadline: Callable[[], int],
    ) -> None:
        """It takes a Launch and a Schedule. `on_deadline` returns its next, in warp instructions."""
        self.settings: Final = settings
        self.launch: Final = launch
        self.executor: Final = executor
        self.mover: Final = mover
        self.events = events
        self.jitter: Final = Jitter(seed)
        self.counters: Final = Counters(links)
        self.pc_counters = vec[i64]([0] * (len(schedule.machine_ops) * COLUMNS))
        self.trace: Trace | None = None  # to be set before the start
        machine_ops: list[MachineOp] = schedule.op_at
        self.op_at = vec[MachineOp](machine_ops)
        self.blank_scoreboard = vec[i64]([0] * int(schedule.scoreboard_size))
        self.coalescer: Final = coalescer
        self.last_destination: AccessPattern = NOTHING  # of an asynchronous copy
        self.issuing: InFlight | None = None  # the instruction with effects that is being executed
        self.issuing_at: i64 = 0  # while Python attends to a step, which may be ahead of the event queue
        self.clock_mhz: i64 = settings.sm.clock_mhz
        # How long before it is ready a warp knows of it, after a barrier, a load or its start
        self.least_notice: i64 = min(
            settings.sm.barrier_latency,
            settings.interconnect.latency,
            settings.dispatch.block_latency,
        )
        self.clock_origin: i64 = 0  # the system's cycle at which the event queue began
        self.started_early = False
        self.awaits_grids = False  # those that its launch depends on
        self.waiting_for_grids: list[Warp] = []
        self._on_deadline = on_deadline
        self._deadline: i64 = 0

    def begin_flight(self, warp: Warp, op: MachineOp, now: i64) -> InFlight:
        """Most are over as soon as they have issued, so one object serves many."""
        flight = self.issuing
        if flight is None:
            flight = self.issuing = InFlight(warp, op, now)
        else:
            flight.begin_again(warp, op, now)
        return flight

    def end_basic_block(self) -> None:
        if self.executor.instructions() >= self._deadline:
            on_deadline = self._on_deadline
            self._deadline, self.events.must_pause = on_deadline(), True
