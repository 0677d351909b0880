"""Watches a launch for races: records each access, and each order.

Accesses are recorded a chunk at a time. Only the events that may order others are followed one by one.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ptxsim.checks.races.asynchrony import Asynchrony
from ptxsim.checks.races.copies import Copies
from ptxsim.checks.races.dependent_launch import DependentLaunch
from ptxsim.checks.races.examiner import Examiner
from ptxsim.checks.races.flags import FlagFilter
from ptxsim.checks.races.graph import Grid
from ptxsim.checks.races.mbarriers import Mbarriers, successful_lanes
from ptxsim.checks.races.order import NO_ROLE, Ledger
from ptxsim.checks.races.proxies import RELEASE_OF_MAPS
from ptxsim.checks.races.recording import Form, Recorder
from ptxsim.checks.races.roles import BLOCK, CLUSTER, DEVICE, SYSTEM, Kind, Role, reach_of, role_of
from ptxsim.checks.races.strong import StrongAccesses
from ptxsim.checks.races.surroundings import Digestion, Surroundings
from ptxsim.checks.races.survey import Survey
from ptxsim.checks.races.synchronisation import Synchronisation, lanes_alike
from ptxsim.checks.races.tensor_memory import TensorMemoryRaces
from ptxsim.checks.races.uses import Use
from ptxsim.common.arrays import Array
from ptxsim.common.results import Finding
from ptxsim.events import records
from ptxsim.events.copies import CopyStarted, Woken
from ptxsim.events.log import Chunk, Listener, Log
from ptxsim.events.records import ACCESS, CONST, GLOBAL, KINDS, REMOTE, SHARED, SPACES
from ptxsim.events.tensor_memory import CellsUsed, Committed
from ptxsim.events.tiles import TileReads
from ptxsim.functional.lanes import WARP_SIZE, to_masks
from ptxsim.functional.launch import Launch
from ptxsim.ir.bulk_copies import BulkGroup
from ptxsim.ir.convergence import BlockBarrier, WarpBarrier
from ptxsim.ir.memory_ops import (
    Atomic,
    GridDependency,
    MapRelease,
    MemoryOp,
    ProxyFence,
    SharedFence,
    Store,
    Wait,
)
from ptxsim.ir.ops import Op, Ordering
from ptxsim.ir.phases import ClusterAcquire, ClusterBarrier, PhaseTest, PhaseUpdate
from ptxsim.ir.tensor_memory import TensorFence, TensorWait
from ptxsim.ir.warpgroup import CommitGroup, WaitGroup

Follower = Callable[[int, int, Any], None]  # takes a warp, its lanes, and the event's record

_CASES = KINDS + CONST + 1  # of one op: each kind of event, and then an access to each space
_OPTIONAL_EVENTS = 64


class _Treatment(NamedTuple):
    """Of the events of one case."""

    role: int = NO_ROLE
    form: int = -1
    is_followed: bool = False
    may_spin: bool = False  # it adds nothing when it only repeats itself
    tests_phase: bool = False
    is_optional: bool = False  # a strong access that only other operations may care about
    is_heeded: bool = False
    write: int = -1  # its kind, if it may set a flag or overwrite one


class RaceDetector(Listener):
    def __init__(self, launch: Launch, grid: Grid, around: Surroundings) -> None:
        self._launch, self._around = launch, around
        self._survey = survey = launch.program.analysis(Survey)
        grid.sc_reaches, grid.writes_to_host = survey.sc_reaches, survey.may_set_flags
        self.ledger = ledger = Ledger(grid)
        ledger.catch_up(around.time)
        self.examiner = Examiner(launch, ledger)
        self._recorder = Recorder(self.examiner)
        self._sync = Synchronisation(ledger)
        self._async = Asynchrony(ledger, self._sync, launch)
        self._initialisation_fences: dict[int, Op] = {}  # by warp
        self._reaches = survey.reaches(SYSTEM if launch.memory.space.gpu_count > 1 else DEVICE)
        self._strong = StrongAccesses(ledger, self._sync, launch, self._reaches, around)
        self.dependency = DependentLaunch(launch, ledger, self._sync, around)
        self._optional_left = _OPTIONAL_EVENTS
        self._flag_filter = FlagFilter()
        self._mbarriers = Mbarriers(self._sync, self._async, self.examiner.shared_stride)
        self._copies = Copies(ledger, self.examiner, self._async, launch)
        self._tensor_memory = TensorMemoryRaces(launch, ledger, self._copies)
        self._is_known = np.zeros(0, bool)
        self._treatments = np.zeros((len(_Treatment._fields), 0), np.int32)
        self._followers: dict[int, Follower] = {}
        self._details: list[object] = []
        self._ops: Sequence[Op] = ()

    def subscribe(self, log: Log) -> None:
        self._around.logs[self.ledger.grid] = log

    def findings(self) -> list[Finding]:
        self._followers.clear()  # they refer back to this
        self._around.logs.pop(self.ledger.grid, None)
        findings = self.examiner.findings()
        self._around.time = max(self._around.time, self.ledger.time)
        return findings + self._tensor_memory.findings()

    def hear(self, chunk: Chunk) -> None:
        if not len(self._is_known):
            self._is_known = np.zeros(len(chunk.ops) * _CASES, bool)
            self._treatments = np.zeros((len(_Treatment._fields), len(self._is_known)), np.int32)
        self._around.digest(self.ledger, self._digest(chunk))

    def _digest(self, chunk: Chunk) -> Digestion:
        headers, ledger, examiner = chunk.headers, self.ledger, self.examiner
        kinds = headers["kind"]
        cases = headers["pc"] * np.int64(_CASES) + np.where(kinds == ACCESS, KINDS + headers["space"], kinds)
        for case in set(cases[~self._is_known[cases]].tolist()):
            self._treatments[:, case], self._is_known[case] = self._treatment(chunk, case), True
        roles, forms, is_followed, may_spin, tests_phase, is_optional, is_heeded, writes = (
            self._treatments.take(cases, axis=1)
        )
        if not self._survey.may_hand_over:
            is_followed[self._passed_over(kinds, is_optional, is_heeded)] = False
        else:
            strong, weak = (np.flatnonzero(writes == kind) for kind in (Kind.STRONG_WRITE, Kind.WEAK_WRITE))
            is_followed[weak] = False
            is_followed[self._flag_filter.overwriting(chunk, strong, weak)] = True
        if len(tests := np.flatnonzero(tests_phase)):
            is_followed[tests] = successful_lanes(chunk, tests) != 0
        is_remote = (headers["flags"] & REMOTE != 0) & (kinds == ACCESS)
        followed = np.flatnonzero(is_followed | is_remote)
        if len(followed):
            yield from self._follow(
                chunk, _without_spins(chunk, followed, may_spin[followed] != 0), cases, roles, is_remote
            )
        lasts = np.array([bool(role.lasts_until) for role in examiner.roles], bool)
        steps = ledger.extend(headers["warp"], roles, headers["lanes"], lasts)
        examiner.adviser.hear(chunk, steps)
        self._recorder.record(chunk.events, headers, steps, forms)
        if len(performed := np.flatnonzero(kinds == records.PERFORMED)):
            accesses = ledger.steps_of(headers["detail"][performed])
            examiner.turns.add(accesses, headers["base"][performed], steps[performed])
        examiner.note_exits(headers["warp"][kinds == records.EXIT])

    def _passed_over(self, kinds: Array, is_optional: Array, is_heeded: Array) -> Array:
        """A kernel with no fence tells others only that it has started, for which a few accesses will do."""
        optional = np.flatnonzero(is_optional)
        rest = optional[self._optional_left :]
        self._optional_left -= len(optional) - len(rest)
        if self._around.is_crowded:
            rest = rest[is_heeded[rest] == 0]
        if len(rest) < len(optional) or self._strong.awaits_arrivals:
            return rest
        return np.append(rest, np.flatnonzero(kinds == records.PERFORMED))

    def _follow(
        self, chunk: Chunk, indices: Array, cases: Array, roles: Array, is_remote: Array
    ) -> Digestion:
        ledger, events, followers, self._details = self.ledger, chunk.events, self._followers, chunk.details
        self._ops = chunk.ops
        added, after_first = ledger.added_after, chunk.first + 1
        columns = cases, chunk.headers["warp"], chunk.headers["lanes"], is_remote
        rows = zip(indices.tolist(), *(column[indices].tolist() for column in columns), strict=True)
        has_company = len(self._around.logs) > 1
        for index, case, warp, lanes, visits in rows:
            if has_company and case % _CASES == records.PERFORMED:
                ledger.now = chunk.first + index + len(added)
                yield int(events[index]["limit"])
            ledger.now = after_first + index + len(added)
            if visits:
                self._visit(int(roles[index]), warp, lanes, events[index])
            if follower := followers.get(case):
                follower(warp, lanes, events[index])

    def _treatment(self, chunk: Chunk, case: int) -> _Treatment:
        pc, kind = divmod(case, _CASES)
        op, space, treatment = chunk.ops[pc], kind - KINDS, _Treatment()
        follower = None
        if kind < KINDS:
            follower = self._follower_of(kind, op)
        elif isinstance(op, MemoryOp) and space in (GLOBAL, SHARED):
            role = role_of(op, SPACES[space], self._survey.flow_of(op))
            follower = self._follower_of_access(op, role, space)
            may_spin = role.is_strong and not (
                role.is_on_mbarrier or op.ordering.releases or self._launch.is_timed
            )
            form = self._recorder.number_of(Form(op, role, space))
            treatment = _Treatment(
                self.examiner.number_of(role), form, False, may_spin, isinstance(op, PhaseTest)
            )
            if role.is_strong and space == GLOBAL:
                treatment = treatment._replace(is_optional=True, is_heeded=role.use is not Use.NONE)
            if isinstance(op, Store | Atomic) and not role.is_on_mbarrier:
                treatment = treatment._replace(write=role.kind)
        if follower:
            self._followers[case] = follower
        return treatment._replace(is_followed=bool(follower))

    def _follower_of_access(self, op: MemoryOp, role: Role, space: int) -> Follower | None:
        if role.is_on_mbarrier and space == SHARED:
            if isinstance(op, PhaseUpdate):
                return partial(self._mbarriers.updated, op)
            return partial(self._mbarriers.tested if isinstance(op, PhaseTest) else self._initialise, op)
        if self._survey.may_hand_over or (role.is_strong and space == GLOBAL):
            stride = self.examiner.shared_stride * (space == SHARED)
            if role.is_strong:
                return partial(self._strong.issued, self._strong.manner_of(role, space, stride))
            if isinstance(op, Store):
                return partial(self._strong.overwritten, stride, op.size)
        if role.lasts_until:
            return lambda warp, *_: self._async.start("cp.async", warp, self.ledger.now - 1)
        return None

    def _follower_of(self, kind: int, op: Op) -> Follower | None:
        match kind, op:
            case records.OPENING, _:
                return self._sync.open_barrier
            case records.ARRIVAL, BlockBarrier(waits=False):
                return self._sync.pass_barrier
            case records.CONVERGENCE, WarpBarrier():
                return self._meet
            case records.CONVERGENCE, ClusterBarrier(waits=False):
                return lambda warp, lanes, _: self._async.arrive_in_cluster(warp, lanes)
            case records.PERFORMED, _:
                return self._strong.performed
            case records.DETAILED, _:
                return partial(self._follow_detail, op)
            case records.NOTICE, _:
                return self._follower_of_notice(op)
        return None

    def _follower_of_notice(self, op: Op) -> Follower | None:
        groups = self._async
        match op:
            case GridDependency(waits=False):
                return self.dependency.trigger
            case GridDependency():
                operation = self._launch.operation
                return None if operation.before_end is operation.before_start else self.dependency.wait
            case ProxyFence():
                return partial(self._fence_proxies, op)
            case MapRelease():
                return partial(self._release_maps, op)
            case SharedFence():
                return partial(self._fence_shared_memory, op)
            case Wait(reason="fence"):
                reaches = [reach for reach in self._reaches if reach <= reach_of(op.ordering)]
                return lambda warp, lanes, _: self._sync.fence(warp, lanes, op.ordering, reaches)
            case Wait(reason="commit"):
                return lambda warp, *_: groups.commit("cp.async", warp)
            case Wait(reason="copies"):
                return lambda warp, _, event: groups.wait("cp.async", warp, int(event["detail"]))
            case ClusterAcquire():
                return self._pass_cluster_barrier
            case BulkGroup():
                return partial(self._follow_bulk_group, op)
            case TensorWait():
                return partial(self._tensor_memory.wait, op)
            case TensorFence():  # it lets a relaxed mbarrier or flag order the accesses
                ordering = Ordering("acquire" if op.is_after_sync else "release", "cluster")
                return lambda warp, lanes, _: self._sync.fence(warp, lanes, ordering, (BLOCK, CLUSTER))
            case CommitGroup():
                return lambda warp, *_: groups.commit("wgmma", warp)
            case WaitGroup():
                return lambda warp, lanes, _: groups.wait_for_products(warp, lanes, op.spared)
        return None

    def _follow_detail(self, op: Op, warp: int, lanes: int, event: Any) -> None:
        match detail := self._details[event["detail"]]:
            case CopyStarted():
                self._copies.start(op, warp, lanes, detail)
            case TileReads():
                self._copies.read_tiles(op, warp, lanes, detail)
            case CellsUsed():
                self._tensor_memory.use(self._ops, int(event["pc"]), warp, lanes, detail)
            case Committed():
                self._tensor_memory.commit(warp, lanes, detail)
            case Woken():
                self._mbarriers.woken(op, warp, lanes, detail)

    def _follow_bulk_group(self, op: BulkGroup, warp: int, lanes: int, _event: Any) -> None:
        if op.spared is not None:
            self._async.wait_for_maps(warp, lanes, op.spared)
        for family in ("bulk reads",) if op.reads_only else ("bulk reads", "bulk writes"):
            if op.spared is None:
                self._async.commit(family, warp)
            else:
                self._async.wait(family, warp, op.spared)

    def _meet(self, warp: int, lanes: int, event: Any) -> None:
        for group in lanes_alike(lanes, event["values"][:WARP_SIZE].tolist()):
            if group:
                self._sync.meet(warp, group)

    def _fence_shared_memory(self, op: Op, warp: int, lanes: int, _event: Any) -> None:
        narrow = [reach for reach in self._reaches if reach <= CLUSTER]
        self._sync.fence_shared_memory(warp, lanes, op.ordering, narrow)
        if "mbarrier_init" in op.instruction.name:
            self._initialisation_fences[warp] = op

    def _initialise(self, op: Any, warp: int, lanes: int, event: Any) -> None:
        """An earlier fence.mbarrier_init counts too. CUTLASS relies on that, and ptxas makes it a NOP."""
        self._mbarriers.initialised(op, warp, lanes, event)
        if fence := self._initialisation_fences.get(warp):
            self._fence_shared_memory(fence, warp, lanes, event)

    def _pass_cluster_barrier(self, warp: int, lanes: int, _event: Any) -> None:
        self._async.acquire_in_cluster(warp, lanes)
        self.examiner.visits.note_cluster_wait(self.ledger.now - 1, warp)

    def _fence_proxies(self, op: ProxyFence, _warp: int, lanes: int, _event: Any) -> None:
        for space in op.spaces:
            self.examiner.fences.add(op.proxy, space, self.ledger.now - 1, lanes)

    def _release_maps(self, op: MapRelease, warp: int, lanes: int, _event: Any) -> None:
        self.examiner.fences.add(RELEASE_OF_MAPS, "global", self.ledger.now - 1, lanes)
        self._sync.fence(warp, lanes, op.ordering, [r for r in self._reaches if r <= reach_of(op.ordering)])

    def _visit(self, number: int, warp: int, lanes: int, event: Any) -> None:
        """Nothing but the phase's end tells of a relaxed arrival, so it is taken to be in time."""
        role, visit = (
            self.examiner.roles[number],
            (self.ledger.now - 1, warp, number, lanes, int(event["base"])),
        )
        if role.op.ordering.releases or not role.is_on_mbarrier:
            self.examiner.visits.add(*visit)
        if role.writes and not role.is_on_mbarrier:
            self.examiner.visits.add_store(*visit)


def _without_spins(chunk: Chunk, indices: Array, may_spin: Array) -> Array:
    """Leave out each access that repeats the two before it, by which every lane has seen the others."""
    repeats = may_spin[1:]
    for name in ("pc", "warp", "lanes", "base", "kind"):
        column = chunk.headers[name][indices]
        repeats = repeats & (column[1:] == column[:-1])
    if not len(again := np.flatnonzero(repeats)):
        return indices
    offsets = chunk.events["offsets"]
    moved = to_masks(offsets[indices[again]] != offsets[indices[again + 1]])
    repeats[again] = moved & chunk.headers["lanes"][indices[again]] == 0
    return np.delete(indices, np.flatnonzero(repeats[1:] & repeats[:-1]) + 2)
