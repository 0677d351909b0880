"""Watches a launch for races and for reads of uninitialised memory."""

from collections import defaultdict
from collections.abc import Callable, Hashable

import numpy as np

from ptxsim.checks.races import explanation
from ptxsim.checks.races.explanation import Party, Place
from ptxsim.checks.races.history import LANE_BITS, Events, History, Kind, Piece
from ptxsim.checks.races.judge import Judge, kind_of
from ptxsim.checks.races.order import Ledger
from ptxsim.checks.races.strong import StrongAccess
from ptxsim.checks.races.synchronisation import BLOCK, DEVICE, Synchronisation, reach_of
from ptxsim.functional.batch import Batch
from ptxsim.functional.engine import Observer
from ptxsim.functional.lanes import LANE, WARP_SIZE, of_first_lane, spread, to_flags
from ptxsim.functional.launch import Launch
from ptxsim.functional.meetings import Meeting, WarpBarrier
from ptxsim.functional.memory import SHARED_REGION, Buffer, region_base
from ptxsim.functional.memory_ops import AsyncCopy, Atomic, MemoryOp, Wait
from ptxsim.functional.ops import WEAK
from ptxsim.functional.port import Arrivals
from ptxsim.functional.spaces import Access
from ptxsim.functional.special import RESERVED_REGION
from ptxsim.functional.stack import aligned
from ptxsim.functional.wave import Wave
from ptxsim.ptx.types import Array
from ptxsim.results import Finding


class RaceDetector(Observer):
    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._ledger = Ledger()
        self._sync = Synchronisation(self._ledger, launch.warps_per_block)
        self._histories: defaultdict[Buffer | str, History] = defaultdict(History)
        self._waves: set[Wave] = set()
        self._numbers: dict[MemoryOp, int] = {}
        self._findings: dict[Hashable, Finding] = {}
        # One history serves the shared memory of all blocks, and one the local memory of all threads.
        self._strides = {
            "shared": aligned(launch.shared_size, 16),
            "local": aligned(launch.program.kernel.frame_size, 16),
        }
        self._has_releases = any(
            op.ordering.releases or (isinstance(op, Atomic) and op.follows_copies)
            for block in launch.program.blocks
            for op in block.ops
        )

    def findings(self) -> list[Finding]:
        for memory, history in self._histories.items():
            if history.is_written or isinstance(memory, str):
                self._examine(memory, history)
        return sorted(self._findings.values(), key=lambda finding: (finding.kind, finding.details["line"]))

    def _warps_of(self, batch: Batch) -> Array:
        berths, numbers = np.divmod(batch.slots, self._launch.warps_per_block)
        warps: Array = batch.wave.block_in[berths] * self._launch.warps_per_block + numbers
        return warps

    def _for_each_warp(
        self, batch: Batch, op: Wait | None, lanes: Array, act: Callable[[int, int], None]
    ) -> None:
        """Call `act` with each row and its warp, when that issues."""
        warps = self._warps_of(batch).tolist()

        def issued(rows: list[int]) -> None:
            for row in rows:
                act(row, warps[row])

        batch.wave.port.when_issued(op, lanes, issued)

    def on_arrivals(self, batch: Batch, arrivals: Arrivals) -> None:
        barriers = dict(
            zip(
                arrivals.rows.tolist(),
                np.stack([arrivals.barriers, arrivals.warps_expected], 1).tolist(),
                strict=True,
            )
        )

        def arrive(row: int, warp: int) -> None:
            name, expected = barriers[row]
            self._sync.arrive(warp, name, expected, arrivals.waits)

        self._for_each_warp(batch, None, np.bincount(arrivals.rows, minlength=batch.size), arrive)

    def on_meeting(self, batch: Batch, ops: list[Meeting], present: Array, group: Array) -> None:
        if not isinstance(ops[0], WarpBarrier):
            return
        groups = (spread(group, batch.size) * to_flags(present)).tolist()
        live = batch.wave.live[batch.slots].tolist()

        def meet(row: int, warp: int) -> None:
            for lanes in set(groups[row]) - {0}:
                self._sync.meet(warp, lanes, lanes == live[row])

        self._for_each_warp(batch, None, present, meet)

    def on_wait(self, batch: Batch, op: Wait, active: Array | None) -> None:
        masks = batch.masks(active)
        lanes, spared = (
            masks.tolist(),
            of_first_lane(op.amount.read(batch), masks).tolist() if op.amount else [],
        )
        actions: dict[str, Callable[[int, int], None]] = {
            "fence": lambda row, warp: self._sync.fence(warp, lanes[row], op.ordering),
            "commit": lambda row, warp: self._sync.commit_copies(warp),
            "copies": lambda row, warp: self._sync.wait_for_copies(warp, spared[row]),
        }
        if op.reason in actions:
            self._for_each_warp(batch, op, masks, actions[op.reason])

    def on_access(self, batch: Batch, op: MemoryOp, access: Access, words: Array | None) -> None:
        self._waves.add(batch.wave)
        warps = self._warps_of(batch)
        piece = self._piece(batch, op, access, words, warps)
        if piece is None:
            return
        memory = access.buffer if access.space == "global" else access.space
        history, number = self._histories[memory], self._numbers.setdefault(op, len(self._numbers))
        history.is_written |= kind_of(op, access.space) <= Kind.STRONG_WRITE
        masks, warp_list = batch.masks(piece.active), warps.tolist()
        follow_up = (
            self._strong_access(batch, op, access, piece, warp_list) if op.ordering is not WEAK else None
        )

        def issued(rows: list[int]) -> None:
            steps = self._ledger.record([warp_list[row] for row in rows], number)
            history.add(piece, rows, steps)
            if follow_up:
                for row, step in zip(rows, steps, strict=True):
                    follow_up.issued(row, step)
            elif isinstance(op, AsyncCopy) and access.space == "shared":
                for row, step in zip(rows, steps, strict=True):
                    self._sync.start_copy(warp_list[row], step)

        batch.wave.port.when_issued(op, masks, issued)
        if follow_up and follow_up.reach == DEVICE:
            batch.wave.port.when_performed(op, access, masks, follow_up.performed)
        if history.is_due:
            self._examine(memory, history)
            self._forget_finished_blocks(memory, history, batch.wave)

    def _forget_finished_blocks(self, memory: Buffer | str, history: History, current: Wave) -> None:
        self._waves = {wave for wave in self._waves if wave is current or wave.live.any()}
        if isinstance(memory, str):
            owners = 1 if memory == "shared" else self._launch.warps_per_block * WARP_SIZE
            blocks = np.concatenate([wave.block_in for wave in self._waves])
            history.keep_only(blocks, owners * self._strides[memory])

    def _piece(
        self, batch: Batch, op: MemoryOp, access: Access, words: Array | None, warps: Array
    ) -> Piece | None:
        offsets, active = spread(access.offsets, batch.size), access.active
        if access.space == "shared":
            starts = warps // self._launch.warps_per_block * self._strides["shared"]
            offsets = offsets + (starts - batch.wave.shared_origin[batch.slots])[:, None]
        elif access.space == "local":
            # Calls fill parameters unseen, and reuse their frames, so only the kernel's own variables count.
            offsets = offsets % batch.wave.stack.stride
            active = batch.narrowed(
                (offsets < self._launch.program.kernel.frame_size) & (True if active is None else active)
            )
            if op.cost != "memory" or (active is not None and not active.any()):
                return None
            offsets = offsets + (warps[:, None] * WARP_SIZE + LANE) * self._strides["local"]
        elif access.space != "global":
            return None
        return Piece(access.size, offsets, active, None if words is None else access.by_lane(words))

    def _strong_access(
        self, batch: Batch, op: MemoryOp, access: Access, piece: Piece, warps: list[int]
    ) -> StrongAccess:
        start = access.buffer.base if access.space == "global" else region_base(SHARED_REGION)
        can_synchronise = access.space != "local" and self._has_releases
        addresses = piece.offsets + start if can_synchronise else None
        reach = reach_of(op.ordering) if access.space == "global" else BLOCK
        return StrongAccess(
            self._ledger, self._sync, op, reach, warps, batch.masks(piece.active).tolist(), addresses
        )

    def _examine(self, memory: Buffer | str, history: History) -> None:
        lot = history.take_lot()
        if lot is None:
            return
        launch, space = self._launch, memory if isinstance(memory, str) else "global"
        base = 0 if isinstance(memory, str) else memory.base
        judge = Judge(self._ledger, list(self._numbers), space, base, lot, launch.warps_per_block)
        if space != "local":
            self._report(explanation.race, memory, lot, judge, *judge.races(history.first_new_step))
        if space != "global":
            reads = judge.never_written(history.first_new_step)
            reads = reads[~self._is_reserved(space, lot.cells[reads] * lot.granule)]
            self._report(explanation.uninitialised, memory, lot, judge, reads)
        history.keep(lot, judge.kinds, self._ledger.now, judge.is_settled)

    def _is_reserved(self, space: str, offsets: Array) -> Array:
        """The driver prepares some shared memory, which cooperative groups read without writing."""
        start = self._launch.program.static_shared.offsets.get(RESERVED_REGION)
        if space != "shared" or start is None:
            return np.zeros(len(offsets), bool)
        return np.asarray((offsets - start) % self._strides[space] < RESERVED_REGION.size)

    def _report(
        self,
        explain: Callable[..., Finding],
        memory: Buffer | str,
        lot: Events,
        judge: Judge,
        *parties: Array,
    ) -> None:
        """Make one finding for each combination of instructions."""
        ops = list(self._numbers)
        combinations = np.ravel_multi_index(
            [judge.op_numbers[indices] for indices in parties], [len(ops)] * len(parties)
        )
        for combination in np.unique(combinations):
            cases = np.flatnonzero(combinations == combination)
            first = [indices[cases[0]] for indices in parties]
            key = explain, frozenset(ops[judge.op_numbers[index]].instruction for index in first)
            if key not in self._findings:
                offset = int(lot.cells[first[0]]) * lot.granule
                place = Place.of(
                    self._launch,
                    memory,
                    offset % self._strides[memory] if isinstance(memory, str) else offset,
                )
                self._findings[key] = explain(
                    self._launch, place, *(self._party(int(lot.events[i])) for i in first)
                )
            self._findings[key].count += len(np.unique(lot.events[parties[-1][cases]]))

    def _party(self, event: int) -> Party:
        step, lane = event >> LANE_BITS, event % WARP_SIZE
        block, warp = divmod(self._ledger.warps[step], self._launch.warps_per_block)
        return Party(list(self._numbers)[self._ledger.ops[step]], block, warp * WARP_SIZE + lane)
