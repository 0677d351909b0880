"""What each machine instruction costs."""

from collections.abc import Sequence
from itertools import chain

from msgspec.structs import asdict

from ptxsim.config.settings import Settings
from ptxsim.functional.memory.transfers import PLANE_BYTES, word_count
from ptxsim.ir.bulk_copies import BulkGroup
from ptxsim.ir.control import FallThrough, Jump, Predication, Switch
from ptxsim.ir.convergence import Align, BlockBarrier, Collective
from ptxsim.ir.memory_ops import (
    AsyncCopy,
    Atomic,
    GridDependency,
    Load,
    MemoryOp,
    Probe,
    Store,
    TextureLoad,
    Wait,
)
from ptxsim.ir.ops import WEAK, Op
from ptxsim.ir.phases import ClusterAcquire, PhaseTest, PhaseUpdate
from ptxsim.lowering import Emitted
from ptxsim.timing.core import stalls, steps
from ptxsim.timing.core.links import ticks
from ptxsim.timing.core.policies import routes
from ptxsim.timing.core.steps import CONTROL_PIPE, GLOBAL_PIPE, MEMORY_PIPE, NO_PIPE, PIPES, Step
from ptxsim.timing.core.tags import CODE_CHUNK_BYTES

_INSTRUCTION_BYTES = 16
_WRITING = Store | Atomic
_STEERING = FallThrough | Jump | Switch | Collective | Align | Predication
_MAY_LEAVE_SM = ("global", "generic", "local")
_SLOW_PIPES = (MEMORY_PIPE, PIPES.index("sfu"))  # whose results the hardware has to track
_ACCESSES = {
    Load: steps.LOAD,
    Store: steps.STORE,
    Atomic: steps.ATOMIC,
    AsyncCopy: steps.COPY,
    MemoryOp: steps.OTHER,
}
_WAITS = {"sleep": steps.SLEEP, "commit": steps.COMMIT_COPIES, "copies": steps.WAIT_FOR_COPIES}
_STALL_REASONS = {"branch": stalls.BRANCH_RESOLVING, "barrier": stalls.BARRIER, "fence": stalls.MEMBAR}


def steps_of(listings: Sequence[list[Emitted]], settings: Settings) -> dict[Op, Step]:
    """In the order in which they lie in the code."""
    maker = _StepMaker(settings)
    made: dict[Op, Step] = {}
    address = 0
    for emitted in chain.from_iterable(listings):
        step = maker.step(emitted)
        step.counters_at, step.chunk = len(made) * stalls.COLUMNS, address // CODE_CHUNK_BYTES
        made[emitted.op] = step
        address += emitted.count * _INSTRUCTION_BYTES
        if emitted.merged_into:
            made[emitted.merged_into.op].width += 1
    return made


class _StepMaker:
    def __init__(self, settings: Settings) -> None:
        self._rows = {"none": (NO_PIPE, 0, 0)}
        for name, cost in asdict(settings.cost).items():
            self._rows[name] = PIPES.index(cost.pipe), cost.latency, cost.interval
        self._atomic = settings.atomic
        self._routes = routes(settings)
        self._sm = settings.sm
        trip = 2 * settings.interconnect.latency + settings.l2.latency
        self._fence_latencies = {
            "cluster": trip + settings.fence.cluster_latency,
            "gpu": trip + settings.fence.gpu_latency,
            "sys": trip + settings.fence.sys_latency,
        }

    def step(self, emitted: Emitted) -> Step:
        op, (pipe, latency, interval) = emitted.op, self._rows[emitted.cost if emitted.count else "none"]
        if emitted.repeats > 1:
            latency += (emitted.repeats - 1) * (latency if emitted.cost.endswith("_divide") else interval)
            interval *= emitted.repeats
        if self._sm.register_banks and pipe and interval <= emitted.read_conflicts:
            interval = 1 + emitted.read_conflicts
        if pipe == MEMORY_PIPE and isinstance(op, MemoryOp) and op.space in _MAY_LEAVE_SM:
            pipe = GLOBAL_PIPE

        latency += emitted.delay + self._sm.guard_latency * emitted.is_guard if pipe else 0
        step = Step(op.written or op, pipe, latency, interval)
        step.slots = emitted.count
        if isinstance(op, TextureLoad):
            step.slots = step.interval = 0
        step.stall = latency if pipe == CONTROL_PIPE else 0
        step.stall_reason = _STALL_REASONS.get(emitted.cost, stalls.WAIT)
        if emitted.branches and emitted.count:
            step.stall = latency
        if emitted.rejoins:
            step.stall = max(step.stall, step.slots) + self._rows["branch"][1] + self._sm.jump_latency
        if emitted.spills:
            step.stall = max(step.stall, step.slots + emitted.spills * 2 * self._rows["memory"][2])
        step.is_plain = op.is_pure or _has_no_effects(op, emitted.cost)
        if pipe == GLOBAL_PIPE:
            step.result_reason = stalls.LONG_SCOREBOARD
        elif pipe in _SLOW_PIPES:
            step.result_reason = stalls.SHORT_SCOREBOARD
        elif self._sm.register_banks and step.is_plain and emitted.writes and pipe:
            step.bank = emitted.bank
        step.writes_global = isinstance(op, _WRITING)
        if op.ordering is not WEAK and op.ordering.leaves_sm:
            step.drains = op.ordering.releases or isinstance(op, Wait)
            step.is_system_wide = op.ordering.scope == "sys"
            step.invalidates = op.ordering.acquires
            step.fence_latency = self._fence_latencies[str(op.ordering.scope)]
        step.reads_clock = isinstance(op, Probe) and op.polls
        step.is_strong = op.ordering is not WEAK
        step.synchronises = step.is_strong or op.polls or isinstance(op, BlockBarrier)
        if isinstance(op, MemoryOp):
            self._describe_access(step, op)
        elif isinstance(op, GridDependency):
            step.awaits_grids = op.waits
        elif isinstance(op, Wait | ClusterAcquire):
            step.kind = _WAITS.get(op.reason if isinstance(op, Wait) else "", steps.FENCE)
        elif isinstance(op, BulkGroup):
            waits = steps.WAIT_FOR_BULK_READS if op.reads_only else steps.WAIT_FOR_BULK
            step.kind = steps.COMMIT_BULK if op.spared is None else waits
        return step

    def _describe_access(self, step: Step, op: MemoryOp) -> None:
        step.kind = _kind_of_access(op)
        step.policy, step.is_in_memory = self._routes[op.route], op.cost == "memory"
        step.data_bytes = word_count(op.size) * PLANE_BYTES * (len(op.data) if isinstance(op, Atomic) else 1)
        if isinstance(op, Atomic):
            step.is_integer_sum, cost = op.is_integer_sum, self._atomic
            step.atomic_in_sm = ticks(cost.integer_sm_cycles if op.is_integer_sum else cost.other_sm_cycles)
            step.atomic_in_l2 = ticks(cost.integer_l2_cycles if op.is_integer_sum else cost.other_l2_cycles)


def _kind_of_access(op: MemoryOp) -> int:
    if isinstance(op, PhaseUpdate):
        return steps.ARRIVAL_AFTER_COPIES if op.follows_copies else steps.PHASE_UPDATE
    if isinstance(op, PhaseTest):
        return steps.TRY_WAIT if op.may_suspend else steps.TEST_WAIT
    return next(kind for class_, kind in _ACCESSES.items() if isinstance(op, class_))


def _has_no_effects(op: Op, cost: str) -> bool:
    if isinstance(op, Load):
        return not op.depends_on_others and cost not in ("memory", "constant")
    return isinstance(op, _STEERING)
