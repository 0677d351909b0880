"""Timed mode: the timing core drives, and asks for instructions to be computed as it needs them."""

from collections.abc import Callable, Hashable
from itertools import islice, zip_longest
from typing import NamedTuple, cast

import numpy as np

from ptxsim.functional.batch import Batch
from ptxsim.functional.control import Exit
from ptxsim.functional.engine import AT_BARRIER, Deadlock, Engine, Position, parked_positions
from ptxsim.functional.lanes import WARP_SIZE
from ptxsim.functional.launch import Launch
from ptxsim.functional.meetings import BlockBarrier
from ptxsim.functional.memory import REGION_BITS, region_base
from ptxsim.functional.ops import WEAK, Op
from ptxsim.functional.wave import Wave
from ptxsim.settings import Settings
from ptxsim.timing.core.events import NEVER
from ptxsim.timing.core.feeder import Feeder, Outcome
from ptxsim.timing.core.gpu import GPU
from ptxsim.timing.core.lines import LINE_BITS, LINE_BYTES
from ptxsim.timing.core.sightings import StaleHit
from ptxsim.timing.core.trail import Trail
from ptxsim.timing.deferred import DeferringPort, deliver
from ptxsim.timing.metrics import memory_metrics
from ptxsim.timing.segments import Schedule

_WARPS_PREPARED_AHEAD = 1024


class Variation(NamedTuple):
    """What may differ between two runs of one launch on one GPU."""

    seed: int
    is_warm: bool
    max_cycles: int | None


class OutOfTime(Exception):
    """The launch reached its limit of cycles."""


def _synchronises(op: Op) -> bool:
    return op.ordering is not WEAK or op.polls or isinstance(op, BlockBarrier)


class TimedEngine(Engine):
    def __init__(
        self,
        launch: Launch,
        schedule: Schedule,
        settings: Settings,
        variation: Variation,
        on_stale_hit: Callable[[StaleHit], None],
        trail: Trail,
    ) -> None:
        super().__init__(launch)
        self._schedule = schedule
        self._variation = variation
        self._settings = settings
        self._port = DeferringPort(settings)
        self._buffers = {buffer.base >> REGION_BITS: buffer for buffer in launch.memory.buffers}
        self._digested_at = 0
        self._trail = trail
        self._syncs = [
            [(op, index) for op, index in stretch.step_of.items() if _synchronises(op)]
            for stretch in schedule.stretches
        ]
        schedule.reset()

        resident = launch.sm_count * launch.blocks_per_sm
        # A cluster keeps its berths while any of its blocks runs.
        clusters = resident + _WARPS_PREPARED_AHEAD // (launch.warps_per_block * launch.blocks_per_cluster)
        berths = min(launch.blocks, clusters * launch.blocks_per_cluster)
        self._wave = Wave(launch, berths, self._port)
        threads = range(launch.threads_per_block, 0, -WARP_SIZE)
        warp_lanes = [(1 << min(left, WARP_SIZE)) - 1 for left in threads]
        first_rank = launch.program.kernel.entry.rank
        feeder = Feeder(
            schedule.entries,
            first_rank,
            warp_lanes,
            launch.blocks,
            launch.blocks_per_cluster,
            berths,
            self._start,
            self._compute,
        )
        registers = schedule.scoreboard_size
        self.gpu = GPU(
            settings, variation.seed, feeder, registers, self._l1_lines(), self._fetch, on_stale_hit
        )
        self._port.cells = self.gpu.l2.cells

    def _l1_lines(self) -> int:
        """L1 gets what the blocks' shared memory leaves."""
        launch = self.launch
        blocks = min(launch.blocks_per_sm, -(-launch.blocks // launch.sm_count))
        shared = blocks * (launch.shared_size + self._settings["sm.shared_reserved"])
        taken = shared if self._settings["l1.includes_shared"] else 0
        return int(max((self._settings["l1.size"] - taken) // LINE_BYTES, 1))

    def run(self) -> None:
        gpu, limit = self.gpu, self._variation.max_cycles
        gpu.start(self.launch.blocks_per_sm)
        if self._variation.is_warm:
            gpu.warm(self._lines_left_behind())
        is_in_time = gpu.calendar.run(NEVER if limit is None else min(limit, NEVER))
        self._note_progress()
        if not is_in_time:
            raise OutOfTime
        if self.blocks_finished < self.launch.blocks:
            raise Deadlock
        self._write_back()
        self.gpu.close()

    def _lines_left_behind(self) -> list[int]:
        """As many lines as a private cache holds, from the start of each buffer, shared out evenly."""
        spans = [
            range(buffer.base >> LINE_BITS, buffer.base + buffer.size + LINE_BYTES - 1 >> LINE_BITS)
            for buffer in self._buffers.values()
            if not buffer.is_constant
        ]
        in_turn = (line for lines in zip_longest(*spans) for line in lines if line is not None)
        return list(islice(in_turn, max(self.gpu.l1_lines, self.gpu.group_lines)))

    def _note_progress(self) -> None:
        self.blocks_started, self.blocks_finished = self.gpu.dispatcher.started, self.gpu.dispatcher.finished

    def _start(self, berths: list[int], first_block: int) -> None:
        self._wave.start(np.array(berths), first_block)

    def _compute(self, number: int, slots: list[int], lanes: list[int]) -> Outcome:
        wave, stretch = self._wave, self._schedule.stretches[number]
        for op, inbox in stretch.deliveries:
            if inbox.slots:
                deliver(wave, op, inbox)
        batch = Batch(wave, np.array(slots), np.array(lanes, np.uint32))
        if stretch.is_first:
            self._note_progress()
            for observer in self.launch.observers:
                observer.on_block(self, batch, stretch.block)
            self.warp_instructions += stretch.block.instructions * batch.size
        self._port.begin(stretch)
        stretch.plan.run(batch)
        batch.write_back()
        for sync, index in self._syncs[number]:
            self._trail.follow(sync, self._port.effects[index])
        moves = [
            (block.rank, lanes if masks is batch.lanes else masks.tolist()) for block, masks in batch.moves
        ]
        may_exit = stretch.is_last and isinstance(stretch.block.terminator, Exit)
        exited = np.flatnonzero(wave.live[batch.slots] == 0).tolist() if may_exit else []
        return Outcome(self._port.effects, moves, exited)

    def _fetch(self, line: int) -> bytes:
        buffer = self._buffers[line >> REGION_BITS - LINE_BITS]
        start = (line << LINE_BITS) - buffer.base
        return buffer.data[start : start + LINE_BYTES].tobytes().ljust(LINE_BYTES, b"\0")

    def _write_back(self) -> None:
        views: dict[int, memoryview] = {}
        for line, cell in self.gpu.l2.cells.items():
            if cell.is_changed:
                region = line >> REGION_BITS - LINE_BITS
                if region not in views:
                    self._buffers[region].begin_writing()
                    views[region] = self._buffers[region].data.data
                start = (line << LINE_BITS) - region_base(region)
                place = views[region][start : start + LINE_BYTES]
                place[:] = cell.data[: len(place)]

    def positions(self) -> list[Position]:
        wave, positions = self._wave, []
        for warp in (warp for block in self.gpu.dispatcher.resident.values() for warp in block.warps):
            parked = parked_positions(wave, warp.slot)
            positions += parked
            lanes = int(wave.live[warp.slot]) & ~sum(position.lanes for position in parked)
            if warp.barrier:
                positions.append(Position(wave, warp.slot, lanes, cast(Op, warp.barrier), AT_BARRIER))
            elif warp.step:
                positions.append(Position(wave, warp.slot, lanes, cast(Op, warp.step.op), None))
        return positions

    def memory_digest(self) -> Hashable:
        packets = (packet for sm in self.gpu.sms for packet in sm.l1.port.in_flight.values())
        last_time, self._digested_at = self._digested_at, self.gpu.calendar.now
        if any(packet.request.flight.issued_at < last_time for packet in packets):
            return None
        cells = hash(tuple(cell.data for cell in self.gpu.l2.cells.values() if cell.is_changed))
        return cells, self._wave.memory_digest()

    @property
    def cycles(self) -> int:
        return self.gpu.calendar.now

    def metrics(self) -> dict[str, float]:
        return {
            "gpu__time_duration.sum": self.cycles * 1000 / self._settings["sm.clock_mhz"],
            "sm__cycles_elapsed.avg": self.cycles,
            **super().metrics(),
            **memory_metrics(self.gpu.counters),
        }
