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
from ptxsim.lowering import LoweredOp
from ptxsim.timing.core import machine_ops, stalls
from ptxsim.timing.core.links import ticks
from ptxsim.timing.core.machine_ops import CONTROL_PIPE, GLOBAL_PIPE, MEMORY_PIPE, NO_PIPE, PIPES, MachineOp
from ptxsim.timing.core.policies import routes
from ptxsim.timing.core.tags import CODE_CHUNK_BYTES

_INSTRUCTION_BYTES = 16
_WRITING = Store | Atomic
_STEERING = FallThrough | Jump | Switch | Collective | Align | Predication
_MAY_LEAVE_SM = ("global", "generic", "local")
_SLOW_PIPES = (MEMORY_PIPE, PIPES.index("sfu"))  # whose results the hardware has to track
_ACCESSES = {
    Load: machine_ops.LOAD,
    Store: machine_ops.STORE,
    Atomic: machine_ops.ATOMIC,
    AsyncCopy: machine_ops.COPY,
    MemoryOp: machine_ops.OTHER,
}
_WAITS = {
    "sleep": machine_ops.SLEEP,
    "commit": machine_ops.COMMIT_COPIES,
    "copies": machine_ops.WAIT_FOR_COPIES,
}
_STALL_REASONS = {"branch": stalls.BRANCH_RESOLVING, "barrier": stalls.BARRIER, "fence": stalls.MEMBAR}


def machine_ops_of(listings: Sequence[list[LoweredOp]], settings: Settings) -> dict[Op, MachineOp]:
    """In the order in which they lie in the code."""
    maker = _Costing(settings)
    made: dict[Op, MachineOp] = {}
    address = 0
    for lowered in chain.from_iterable(listings):
        machine_op = maker.machine_op(lowered)
        machine_op.counters_at, machine_op.chunk = len(made) * stalls.COLUMNS, address // CODE_CHUNK_BYTES
        made[lowered.op] = machine_op
        address += lowered.count * _INSTRUCTION_BYTES
        if lowered.merged_into and lowered.offset != lowered.merged_into.offset:
            made[lowered.merged_into.op].width += 1
    return made


class _Costing:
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

    def machine_op(self, lowered: LoweredOp) -> MachineOp:
        op = lowered.op
        may_leave_sm = isinstance(op, MemoryOp) and op.space in _MAY_LEAVE_SM
        has_pipe = lowered.count or (lowered.merged_into and may_leave_sm)  # its bytes must come from the L1
        pipe, latency, interval = self._rows[lowered.cost if has_pipe else "none"]
        if lowered.repeats > 1:
            latency += (lowered.repeats - 1) * (latency if lowered.cost.endswith("_divide") else interval)
            interval *= lowered.repeats
        if self._sm.register_banks and pipe and interval <= lowered.read_conflicts:
            interval = 1 + lowered.read_conflicts
        if pipe == MEMORY_PIPE and may_leave_sm:
            pipe = GLOBAL_PIPE

        latency += lowered.delay + self._sm.guard_latency * lowered.is_guard if pipe else 0
        machine_op = MachineOp(op.written or op, pipe, latency, interval)
        machine_op.slots = lowered.count
        if isinstance(op, TextureLoad) or lowered.merged_into:
            machine_op.slots = machine_op.interval = 0
        machine_op.stall = latency if pipe == CONTROL_PIPE else 0
        machine_op.stall_reason = _STALL_REASONS.get(lowered.cost, stalls.WAIT)
        if lowered.branches and lowered.count:
            machine_op.stall = latency
        if lowered.rejoins:
            machine_op.stall = (
                max(machine_op.stall, machine_op.slots) + self._rows["branch"][1] + self._sm.jump_latency
            )
        if lowered.spills:
            machine_op.stall = max(
                machine_op.stall, machine_op.slots + lowered.spills * 2 * self._rows["memory"][2]
            )
        machine_op.is_plain = op.is_pure or _has_no_effects(op, lowered.cost)
        if pipe == GLOBAL_PIPE:
            machine_op.result_reason = stalls.LONG_SCOREBOARD
        elif pipe in _SLOW_PIPES:
            machine_op.result_reason = stalls.SHORT_SCOREBOARD
        elif self._sm.register_banks and machine_op.is_plain and lowered.writes and pipe:
            machine_op.bank = lowered.bank
        machine_op.writes_global = isinstance(op, _WRITING)
        if op.ordering is not WEAK and op.ordering.leaves_sm:
            machine_op.drains = op.ordering.releases or isinstance(op, Wait)
            machine_op.is_system_wide = op.ordering.scope == "sys"
            machine_op.invalidates = op.ordering.acquires
            machine_op.fence_latency = self._fence_latencies[str(op.ordering.scope)]
        machine_op.reads_clock = isinstance(op, Probe) and op.polls
        machine_op.is_strong = op.ordering is not WEAK
        machine_op.synchronises = machine_op.is_strong or op.polls or isinstance(op, BlockBarrier)
        if isinstance(op, MemoryOp):
            self._describe_access(machine_op, op)
        elif isinstance(op, GridDependency):
            machine_op.awaits_grids = op.waits
        elif isinstance(op, Wait | ClusterAcquire):
            machine_op.kind = _WAITS.get(op.reason if isinstance(op, Wait) else "", machine_ops.FENCE)
        elif isinstance(op, BulkGroup):
            waits = machine_ops.WAIT_FOR_BULK_READS if op.reads_only else machine_ops.WAIT_FOR_BULK
            machine_op.kind = machine_ops.COMMIT_BULK if op.spared is None else waits
        return machine_op

    def _describe_access(self, machine_op: MachineOp, op: MemoryOp) -> None:
        machine_op.kind = _kind_of_access(op)
        machine_op.policy, machine_op.is_in_memory = self._routes[op.route], op.cost == "memory"
        machine_op.data_bytes = (
            word_count(op.size) * PLANE_BYTES * (len(op.data) if isinstance(op, Atomic) else 1)
        )
        if isinstance(op, Atomic):
            machine_op.is_integer_sum, cost = op.is_integer_sum, self._atomic
            machine_op.atomic_in_sm = ticks(
                cost.integer_sm_cycles if op.is_integer_sum else cost.other_sm_cycles
            )
            machine_op.atomic_in_l2 = ticks(
                cost.integer_l2_cycles if op.is_integer_sum else cost.other_l2_cycles
            )


def _kind_of_access(op: MemoryOp) -> int:
    if isinstance(op, PhaseUpdate):
        return machine_ops.ARRIVAL_AFTER_COPIES if op.follows_copies else machine_ops.PHASE_UPDATE
    if isinstance(op, PhaseTest):
        return machine_ops.TRY_WAIT if op.may_suspend else machine_ops.TEST_WAIT
    return next(kind for class_, kind in _ACCESSES.items() if isinstance(op, class_))


def _has_no_effects(op: Op, cost: str) -> bool:
    if isinstance(op, Load):
        return not op.depends_on_others and cost not in ("memory", "constant")
    return isinstance(op, _STEERING)
