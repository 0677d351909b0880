"""A warp, and when its next instruction can issue."""

from __future__ import annotations

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from ptxsim.config.settings import Settings
from ptxsim.timing.core.copy_queue import BulkGroups, CopyQueue
from ptxsim.timing.core.counters import Counters
from ptxsim.timing.core.event_queue import NEVER, EventQueue
from ptxsim.timing.core.lines import SECTOR_BYTES
from ptxsim.timing.core.machine_ops import NO_PIPE, MachineOp
from ptxsim.timing.core.mover import Mover
from ptxsim.timing.core.stalls import BARRIER, LONG_SCOREBOARD, WAIT
from ptxsim.timing.core.sub_core import PIPE_BITS, SubCore
from ptxsim.timing.core.sync_history import SyncHistory
from ptxsim.timing.core.tags import CONSTANT_LINE_BYTES, TagCache

REASON_BITS: Final = 2  # a scoreboard entry is a cycle, above the reason for waiting until then


class Multiprocessor:
    """What the parts of an SM know of the whole, as one grid uses it.

    `events` are its own, and `shared_events` those of L2.
    """

    def __init__(
        self,
        number: i64,
        settings: Settings,
        counters: Counters,
        pc_counters: vec[i64],
        mover: Mover,
        events: EventQueue,
        shared_events: EventQueue,
    ) -> None:
        self.number = number
        self.counters: Final = counters
        self.pc_counters = pc_counters
        self.mover: Final = mover
        self.events = events
        self.shared_events: Final = shared_events
        l1, engine, cluster = settings.l1, settings.copy_engine, settings.cluster
        # Shared memory goes through these two as well. The bus counts the bytes of one lane.
        self.data_stage: Final = counters.link("data_stage", number, l1.wavefronts_per_cycle)
        self.return_bus: Final = counters.link("return_bus", number, l1.return_bytes_per_cycle / 32)
        self.copy_engine: Final = counters.link("copy_engine", number, engine.bytes_per_cycle / SECTOR_BYTES)
        self.cluster_link: Final = counters.link(
            "cluster_link", number, cluster.bytes_per_cycle / SECTOR_BYTES
        )
        self.shared_latency: i64 = settings.shared.latency
        self.cluster_latency: i64 = settings.cluster.latency
        self.queue_cycles: i64 = settings.l1.queue_cycles
        constants = settings.constant_cache
        self.constants: Final = TagCache(
            constants.size // CONSTANT_LINE_BYTES, constants.miss_latency, constants.perfect
        )

    def issue(self, warp: Warp, op: MachineOp, now: i64) -> None:
        """Execute a warp's next instruction, unless it turns out to have to wait."""
        raise NotImplementedError

    def issue_plain(self, warp: Warp, op: MachineOp, now: i64, late: i64) -> None:
        """The same for one that its scheduler has dispatched, and whose result is `late` by some cycles."""
        raise NotImplementedError

    def arrive(self, warp: Warp, now: i64) -> None:
        """At one of its block's barriers."""
        raise NotImplementedError

    def land(self, warp: Warp, cycle: i64) -> None:
        """One of a warp's in-flight instructions finishes in `cycle`."""
        raise NotImplementedError


@final
class Cluster:
    """Its blocks start together, and keep their consecutive CTA slots until the last one ends."""

    def __init__(self, first_slot: i64, size: i64) -> None:
        self.first_slot = first_slot
        self.unfinished = size


@final
class ThreadBlock:
    def __init__(self, cluster: Cluster, number: i64, sm: Multiprocessor, place: i64, starts_at: i64) -> None:
        self.cluster: Final = cluster
        self.number = number
        self.sm: Final = sm
        self.place = place  # on its SM
        self.warps: list[Warp] = []
        self.syncs: Final[SyncHistory] = {}
        self.unfinished: i64 = 0
        self.starts_at = starts_at
        self.ends_at: i64 = 0


@final
class Warp:
    """The timing of a warp. Its registers and its SIMT stack are the executor's."""

    sub_core: SubCore

    def __init__(
        self, block: ThreadBlock, number: i64, slot: i64, address: object, first: MachineOp, threads: i64
    ) -> None:
        # What every instruction touches lies together, for the host's cache.
        self.op: MachineOp | None = first
        self.address = address  # of its record; boxed once, for the calls of native code
        self.sm: Final = block.sm
        self.threads = threads  # that are active
        self.position: i64 = 0  # among its scheduler's warps
        self.scoreboard = vec[i64]()
        self.not_before: i64 = 0
        self.reason: i64 = WAIT  # for `not_before`
        self.operands: i64 = 0  # the latest scoreboard entry that its next op waits for
        self.free_since: i64 = 0  # when its last instruction had issued
        self.holds: i64 = 0  # reasons to wait that have no known end
        self.chunk: i64 = first.chunk
        self.unserved: i64 = 0  # registers that lack their bytes
        self.flights: i64 = 0
        self.done_at: i64 = 0  # of the flights that have finished
        self.has_drained = False
        self.may_wake_at_once = False
        self.is_starved = False  # its next op touches such a register
        self.is_at_barrier = False
        self.has_exited = False
        self.is_stepped = False  # by a debugger, so it waits for all its results

        self.block: Final = block
        self.number = number
        self.slot = slot
        self.arrival = 0  # at its scheduler; the oldest has the lowest
        self.copies: CopyQueue | None = None
        self.bulk_groups: BulkGroups | None = None

    @property
    def is_blocked(self) -> bool:
        """It waits for other warps, or has nothing left to issue."""
        return self.op is None or (self.holds > 0 and not self.is_starved)

    @property
    def awaits_memory(self) -> bool:
        reason = self.operands & (1 << REASON_BITS) - 1
        is_pending = self.operands >> REASON_BITS > self.sm.events.now
        return self.is_starved or (is_pending and reason == LONG_SCOREBOARD)

    def await_bytes(self, op: MachineOp) -> None:
        """The scoreboard knows only the instructions that are left, so folded ops wait by this."""
        for entry in op.serves:
            self.scoreboard[entry] += 1
        self.unserved += len(op.serves)

    def got_bytes(self, op: MachineOp) -> None:
        for entry in op.serves:
            self.scoreboard[entry] -= 1
        self.unserved -= len(op.serves)
        if self.is_starved and len(op.serves):
            self.is_starved = False
            self.release(self.sm.shared_events.now)

    def lacks_bytes(self, op: MachineOp) -> bool:
        if self.unserved:
            for entry in op.touches:
                if self.scoreboard[entry]:
                    return True
        return False

    def stalls_for_results(self, op: MachineOp, now: i64) -> bool:
        """If so, it is woken when they are there."""
        if self.is_stepped and self.done_at > now:
            self.delay(self.done_at, LONG_SCOREBOARD)
            self.update_readiness()
            return True
        if self.lacks_bytes(op) or (self.is_stepped and self.unserved > 0):
            self.is_starved = True
            self.hold(LONG_SCOREBOARD)
            return True
        return False

    def wait_at_barrier(self) -> None:
        self.is_at_barrier = True
        self.hold(BARRIER)

    def pass_barrier(self, cycle: i64) -> None:
        if self.is_at_barrier:
            self.is_at_barrier = False
            self.release(cycle)

    def delay(self, cycle: i64, reason: i64) -> None:
        if cycle > self.not_before:
            self.not_before, self.reason = cycle, reason

    def hold(self, reason: i64) -> None:
        self.holds += 1
        self.reason = reason
        if reason != BARRIER and not self.may_wake_at_once:
            self.may_wake_at_once = True
            self.sub_core.light_sleepers += 1
        self.sub_core.post(self.position, NEVER, NO_PIPE)

    def release(self, cycle: i64) -> None:
        self.holds -= 1
        if self.may_wake_at_once and not self.holds:
            self.may_wake_at_once = False
            self.sub_core.light_sleepers -= 1
        self.not_before = max(self.not_before, cycle)
        self.wake()

    def wake(self) -> None:
        self.sub_core.wake_at(self.update_readiness())

    def update_readiness(self) -> i64:
        op = self.op
        if op is not None:
            return self.post(op)
        self.sub_core.post(self.position, NEVER, NO_PIPE)
        return NEVER

    def post(self, op: MachineOp) -> i64:
        """Tell the scheduler when its next op will be ready, and return that cycle."""
        if self.holds:
            self.sub_core.post(self.position, NEVER, NO_PIPE)
            return NEVER
        operands: i64 = 0
        for index in range(len(op.waits_for)):
            operands = max(operands, self.scoreboard[op.waits_for[index]])
        self.operands = operands
        ready = max(self.not_before, operands >> REASON_BITS)
        self.sub_core.posts[self.position] = ready << PIPE_BITS | op.pipe
        return ready

    def expect(self, op: MachineOp, cycle: i64) -> None:
        """Note when the registers that an op writes will be ready."""
        for index in range(len(op.writes)):
            self.scoreboard[op.writes[index]] = cycle << REASON_BITS | op.result_reason
