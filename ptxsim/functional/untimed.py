"""Functional mode: runs whole blocks together, as fast as NumPy allows."""

from collections.abc import Hashable
from zlib import crc32

import numpy as np

from ptxsim.functional.barriers import Barrier, BlockBarriers
from ptxsim.functional.batch import Batch
from ptxsim.functional.blocks import Block
from ptxsim.functional.bulk import CopyUnit
from ptxsim.functional.engine import AT_BARRIER, Deadlock, Engine, Position, parked_positions
from ptxsim.functional.lanes import all_of, any_of
from ptxsim.functional.launch import Launch
from ptxsim.functional.memory_ops import Probe, Wait
from ptxsim.functional.ops import Op
from ptxsim.functional.phases import ClusterBarrier
from ptxsim.functional.port import Arrivals, Port
from ptxsim.functional.tensor.unit import TensorUnit
from ptxsim.functional.wave import Wave
from ptxsim.ptx.types import Array

_WAVE_WARPS = 1024  # enough to hide Python's overhead, few enough to stay in the host's cache
_WAVE_LOCAL_BYTES = 256 << 20

Places = dict[int, Array]  # by the rank of a block, the lanes of each slot that wait at it


class FunctionalEngine(Engine):
    """Runs one wave at a time. If a wave spins, later ones start too, up to what the GPU holds."""

    blocks_started: int = 0
    blocks_finished: int = 0

    def __init__(self, launch: Launch) -> None:
        super().__init__(launch)
        self._runs: list[_WaveRun] = []

    def run(self) -> None:
        while self.blocks_finished < self.launch.blocks:
            self._admit_wave()
            if not any(run.ready for run in self._runs):
                raise Deadlock
            for run in self._runs.copy():
                run.take_turn()
                if not run.unfinished:
                    self._runs.remove(run)
                    del run.wave  # it refers back to its run, and nothing collects cycles during a launch

    def _admit_wave(self) -> None:
        launch = self.launch
        room = launch.sm_count * launch.blocks_per_sm - self.blocks_started + self.blocks_finished
        warps = min(_WAVE_WARPS, _WAVE_LOCAL_BYTES // (32 * launch.program.kernel.frame_size + 1))
        size = launch.blocks_per_cluster
        blocks = min(max(warps // launch.warps_per_block, size), launch.blocks - self.blocks_started, room)
        if blocks := blocks - blocks % size:
            self._runs.append(_WaveRun(self, blocks))
            self.blocks_started += blocks

    def positions(self) -> list[Position]:
        return [position for run in self._runs for position in run.positions()]

    def memory_digest(self) -> Hashable:
        buffers = [crc32(buffer.data.data) for buffer in self.launch.memory.buffers]
        return *buffers, *(run.wave.memory_digest() for run in self._runs)


class _ClusterUnit(CopyUnit):
    """Counts each warp's arrivals at its cluster's barrier."""

    def __init__(self, slots: int, warps_per_cluster: int) -> None:
        self._warps_per_cluster = warps_per_cluster
        self._arrivals = np.zeros(slots, np.int64)
        self.waiting: dict[int, Op] = {}  # by slot

    def meet_cluster(self, batch: Batch, op: ClusterBarrier, rows: Array) -> None:
        if op.waits:
            self.waiting |= dict.fromkeys(batch.slots[rows].tolist(), op)
        else:
            self._arrivals[batch.slots[rows]] += 1

    def still_waiting(self, live: Array) -> Array:
        """Let go of the warps that no running warp lags behind, and flag the rest."""
        counts = np.where(live != 0, self._arrivals, self._arrivals.max()).reshape(
            -1, self._warps_per_cluster
        )
        is_early = self._arrivals > counts.min(axis=1).repeat(self._warps_per_cluster)
        self.waiting = {slot: op for slot, op in self.waiting.items() if is_early[slot]}
        flags = np.zeros(len(live), bool)
        flags[list(self.waiting)] = True
        return flags


class _WaveRun(Port):
    """Runs the lowest-ranked block at which any lane waits, with all the warps that wait there."""

    def __init__(self, engine: FunctionalEngine, blocks: int) -> None:
        self._engine = engine
        self._launch = launch = engine.launch
        warps = launch.warps_per_block
        self.copy_unit = self._cluster = _ClusterUnit(blocks * warps, launch.blocks_per_cluster * warps)
        self.tensor_unit = TensorUnit()
        self.wave = wave = Wave(launch, blocks, self)
        wave.start(np.arange(blocks), engine.blocks_started)
        self.unfinished = blocks
        self.ready: Places = {launch.program.kernel.entry.rank: wave.live.copy()}
        self._yielded: Places = {}
        self._held: Places = {}  # behind a barrier
        self._running: tuple[Batch, Block] | None = None
        self._turns: dict[int, tuple[int, int]] = {}  # by loop: lanes in the last turn, turns alike
        self._barriers: dict[int, BlockBarriers] = {}  # by berth, while one is part way
        self._is_held = np.zeros(wave.size, bool)
        self._awaits_cluster = np.zeros(wave.size, bool)
        self._held_by: dict[int, Op] = {}
        self._holds_changed = False
        self._votes = np.zeros((wave.size, 1), np.uint64)

    def take_turn(self) -> None:
        """Run until every lane has exited, is blocked, or has yielded."""
        while self.ready:
            rank = min(self.ready)
            lanes = self.ready.pop(rank)
            slots = lanes.nonzero()[0]
            self._follow(Batch(self.wave, slots, lanes.take(slots)), self._launch.program.blocks[rank])
        self.ready, self._yielded = self._yielded, {}
        unfinished = np.count_nonzero(self._running_warps()) if any_of(self.wave.live) else 0
        self._engine.blocks_finished += self.unfinished - int(unfinished)
        self.unfinished = int(unfinished)

    def _follow(self, batch: Batch, block: Block) -> None:
        """Run from block to block for as long as the batch stays whole and is the next in line."""
        engine = self._engine
        while not (block.patience and self._must_yield(batch, block)):
            self._running = batch, block
            for observer in self._launch.observers:
                observer.on_block(engine, batch, block)
            block.plan.run(batch)
            engine.warp_instructions += block.instructions * batch.size
            if self._cluster.waiting:
                self._awaits_cluster = self._cluster.still_waiting(self.wave.live)
                self._holds_changed = True
            if len(batch.moves) == 1 and batch.moves[0][1] is batch.lanes and not self._holds_changed:
                block = batch.moves[0][0]
                if not self.ready or block.rank < min(self.ready):
                    continue
            for target, lanes in batch.moves:
                self._add(self.ready, target.rank, batch.slots, lanes)
            break
        else:
            self._add(self._yielded, block.rank, batch.slots, batch.lanes)
        batch.write_back()
        self._running = None
        if self._barriers:
            self._notice_exits()
        if self._holds_changed:
            self._sort_held_from_ready()

    def _must_yield(self, batch: Batch, block: Block) -> bool:
        lanes = int.from_bytes(batch.lanes.tobytes()).bit_count()
        lanes_before, turns = self._turns.get(block.rank, (0, 0))
        turns = turns + 1 if lanes >= lanes_before else 0
        self._turns[block.rank] = lanes, (turns if turns < block.patience else 0)
        return turns >= block.patience

    def _add(self, places: Places, rank: int, slots: Array, lanes: Array) -> None:
        if rank in places:
            places[rank][slots] |= lanes
        else:
            places[rank] = waiting = np.zeros(self.wave.size, np.uint32)
            waiting[slots] = lanes

    def _running_warps(self) -> Array:
        """For each berth, the number of its warps that have not exited."""
        by_berth = self.wave.live.reshape(-1, self._launch.warps_per_block)
        counts: Array = np.count_nonzero(by_berth, axis=1)
        return counts

    def arrive(self, batch: Batch, arrivals: Arrivals) -> None:
        is_plain = arrivals.votes is None and not (self._barriers or any_of(arrivals.warps_expected))
        is_plain = is_plain and all_of(arrivals.barriers == arrivals.barriers[0])
        if is_plain and len(arrivals.rows) == np.count_nonzero(self.wave.live):
            return
        self._notice_exits()
        running = self._running_warps().tolist()
        slots = batch.slots[arrivals.rows]
        votes = np.zeros_like(slots) if arrivals.votes is None else arrivals.votes
        columns = (slots, arrivals.barriers, arrivals.warps_expected, votes)
        self._is_held[slots] = arrivals.waits
        self._holds_changed = True
        for slot, name, expected, vote in zip(*(column.tolist() for column in columns), strict=True):
            self._held_by[slot] = arrivals.op
            berth = slot // self._launch.warps_per_block
            if berth not in self._barriers:
                self._barriers[berth] = BlockBarriers(running[berth])
            self._open(berth, self._barriers[berth].arrive(slot, name, expected, vote, arrivals.waits))

    def _notice_exits(self) -> None:
        running = self._running_warps().tolist()
        for berth, barriers in list(self._barriers.items()):
            while barriers.pending and barriers.running > running[berth]:
                self._open(berth, barriers.leave())

    def _open(self, berth: int, complete: list[Barrier]) -> None:
        for barrier in complete:
            self._is_held[barrier.waiting] = False
            self._votes[barrier.waiting] = barrier.votes
            self._holds_changed = True
        if not self._barriers[berth].pending:
            del self._barriers[berth]

    def _sort_held_from_ready(self) -> None:
        ready: Places = {}
        held: Places = {}
        is_held = self._is_held | self._awaits_cluster
        for rank in self.ready.keys() | self._held.keys():
            lanes = np.bitwise_or.reduce([p[rank] for p in (self.ready, self._held) if rank in p])
            for places, chosen in ((ready, lanes * ~is_held), (held, lanes * is_held)):
                if chosen.any():
                    places[rank] = chosen
        self.ready, self._held, self._holds_changed = ready, held, False

    def probe(self, batch: Batch, op: Probe, active: Array | None) -> Array:
        if op.quantity == "votes":
            return self._votes[batch.slots]
        berths, warps = np.divmod(batch.slots[:, None], self._launch.warps_per_block)
        if op.quantity == "warp":
            return warps.astype(np.uint64)
        if op.quantity == "sm":
            return (self.wave.block_in[berths] % self._launch.sm_count).astype(np.uint64)
        return np.array([self._engine.warp_instructions], np.uint64)  # a clock only has to advance

    def wait(self, batch: Batch, op: Wait, active: Array | None) -> None:
        """Every access is performed at once, so there is never anything to wait for."""

    def positions(self) -> list[Position]:
        wave, blocks = self.wave, self._launch.program.blocks
        positions = [p for slot in wave.rendezvous.parked for p in parked_positions(wave, slot)]
        current: Places = {}
        if self._running:
            self._add(current, self._running[1].rank, self._running[0].slots, self._running[0].lanes)
        for places in (current, self.ready, self._yielded, self._held):
            for rank, lanes in places.items():
                for slot in np.flatnonzero(lanes).tolist():
                    op, reason = blocks[rank].ops[0], None
                    if places is self._held:
                        op, reason = self._cluster.waiting.get(slot) or self._held_by[slot], AT_BARRIER
                    positions.append(Position(wave, slot, int(lanes[slot]), op, reason))
        return positions
