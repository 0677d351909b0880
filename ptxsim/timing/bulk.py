"""Bulk copies and cluster-wide operations in timed mode: turns them into the core's effects and journeys."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, cast

import numpy as np

from ptxsim.functional.barriers import bytes_expected
from ptxsim.functional.batch import Batch
from ptxsim.functional.bulk import CopyUnit
from ptxsim.functional.bulk_ops import BulkGroup
from ptxsim.functional.lanes import WARP_SIZE, of_first_lane, to_flags
from ptxsim.functional.operands import raw_dtype
from ptxsim.functional.ops import Op
from ptxsim.functional.phases import ClusterBarrier, PhaseTest, PhaseUpdate
from ptxsim.functional.spaces import Access
from ptxsim.functional.transfers import Span, Transfer
from ptxsim.ptx.types import Array
from ptxsim.settings import Settings
from ptxsim.timing.core.bulk import (
    CommitGroup,
    Fetch,
    Flush,
    Gather,
    Groups,
    Hop,
    Journey,
    StartCopies,
    WaitForGroups,
)
from ptxsim.timing.core.cluster import ClusterPhases, Crossing, MeetCluster
from ptxsim.timing.core.effects import Effect
from ptxsim.timing.core.lines import LINE_BITS, LINE_BYTES, SECTOR_BITS, SECTOR_BYTES, SECTORS
from ptxsim.timing.core.phases import Mbarriers, Test, Update
from ptxsim.timing.core.policies import POLICIES
from ptxsim.timing.core.requests import GlobalAtomic, GlobalEffect, GlobalStore, Parts

if TYPE_CHECKING:
    from ptxsim.timing.deferred import DeferringPort


class TimedCopyUnit(CopyUnit):
    def __init__(self, settings: Settings, add: Callable[[Op, Effect], None]) -> None:
        self._add = add
        self._engine_latency: int = settings["copy_engine.latency"]
        self._cluster_latency: int = settings["cluster.latency"]
        self._barriers: Mbarriers | None = None
        self._groups: defaultdict[int, Groups] = defaultdict(Groups)  # by slot
        self._clusters: dict[int, ClusterPhases] = {}
        self._latest_test: Test

    def _mbarriers(self, batch: Batch) -> Mbarriers:
        if self._barriers is None:
            self._barriers = Mbarriers(batch.wave.shared.data.data)
        return self._barriers

    def copy(self, batch: Batch, op: Op, masks: Array, plan: Callable[[int], list[Transfer]]) -> None:
        barriers = self._mbarriers(batch)
        self._add(
            op, StartCopies(masks.tolist(), lambda row: [self._journey(t, barriers) for t in plan(row)])
        )

    def _journey(self, transfer: Transfer, barriers: Mbarriers) -> Journey:
        source, latency = transfer.source, self._engine_latency
        if transfer.destination.space == "global":
            lines = _Lines(transfer.destination, transfer.lane)
            return Flush(lines.parts, latency, self._groups[transfer.slot], lambda: lines.writing(transfer))

        def land(words: Array, now: int) -> None:
            transfer.write(words)
            for offset in transfer.barriers:
                barriers.update(offset, bytes_expected(-transfer.byte_count), now)

        if isinstance(source, Span) and source.space == "global":
            lines = _Lines(source, transfer.lane)
            gather = Gather(lines.lanes, lines.parts, lines.access, POLICIES["bypass"])
            latency += self._cluster_latency * transfer.is_remote
            return Fetch(gather, latency, lambda now: land(lines.words_in(gather.data), now))

        taken: list[Array] = []
        return Hop(
            -(-transfer.byte_count // SECTOR_BYTES),
            latency if isinstance(source, Span) else 1,
            self._cluster_latency + 1,
            lambda: taken.append(transfer.read()),
            lambda now: land(taken[0], now),
        )

    def group(self, batch: Batch, op: BulkGroup, active: Array | None) -> None:
        lanes, groups = batch.masks(active).tolist(), [self._groups[slot] for slot in batch.slots.tolist()]
        if op.spared is None:
            self._add(op, CommitGroup(lanes, groups))
        else:
            queues = [each.reads if op.reads_only else each.writes for each in groups]
            self._add(op, WaitForGroups(lanes, queues, op.spared))

    def update(self, batch: Batch, op: PhaseUpdate, access: Access, changes: Array) -> None:
        masks, offsets = batch.masks(access.active), access.of_active_lanes(access.offsets, batch.size)
        lists = _by_row(to_flags(masks), offsets, changes)
        delay = self._cluster_latency * access.is_remote
        self._add(
            op, Update(masks.tolist(), lists[0], self._mbarriers(batch), *lists[1:], delay, op.follows_copies)
        )

    def test(self, batch: Batch, op: PhaseTest, access: Access, parities: Array) -> None:
        masks = batch.masks(access.active)
        flags, offsets = to_flags(masks), access.by_lane(access.of_active_lanes(access.offsets, batch.size))
        parities = access.by_lane(parities)
        keys = offsets + parities.astype(np.int64)
        if not (flags & (keys != of_first_lane(keys, masks)[:, None])).any():
            flags = to_flags(masks & -masks)  # one lane can speak for its warp
        picks, bounds, places, awaited = _by_row(flags, offsets[flags], parities[flags])
        whole = batch.wave.live[batch.slots].tolist()
        self._latest_test = Test(
            masks.tolist(), picks, self._mbarriers(batch), bounds, places, awaited, whole, op.may_suspend
        )
        self._add(op, self._latest_test)

    def when_woken(self, tell: Callable[[int], None]) -> None:
        self._latest_test.on_wake = tell

    def meet_cluster(self, batch: Batch, op: ClusterBarrier, rows: Array) -> None:
        """It happens at the segment's last step, which may be the exit of the lanes that were awaited."""
        lanes = np.bincount(rows, minlength=batch.size).tolist()
        effect = MeetCluster(op, lanes, op.waits, self._clusters, 2 * self._cluster_latency)
        cast("DeferringPort", batch.wave.port).effects[-1].append(effect)

    def acquire(self, batch: Batch, op: Op, active: Array | None) -> None:
        self._add(op, Effect(batch.masks(active).tolist()))

    def cross(self, batch: Batch, op: Op, access: Access) -> None:
        masks = batch.masks(access.active)
        sectors = -(-np.bitwise_count(masks).astype(np.int64) * access.size // SECTOR_BYTES)
        self._add(op, Crossing(masks.tolist(), sectors.tolist(), self._cluster_latency))


def _by_row(flags: Array, offsets: Array, values: Array) -> tuple[bytes, list[int], list[int], list[int]]:
    """The picks, bounds, offsets and values of a PhaseEffect in which the flagged lanes take part."""
    counts = flags.cumsum(axis=1, dtype=np.uint32)
    picks = np.maximum(counts, 1) - np.uint32(1)
    return (
        picks.tobytes(),
        [0, *counts[:, WARP_SIZE - 1].cumsum().tolist()],
        offsets.tolist(),
        values.tolist(),
    )


class _Lines:
    """The lines of global memory that a span touches, as an access with one row for each."""

    def __init__(self, span: Span, lane: int) -> None:
        lines, self._line_of = np.unique(span.offsets >> LINE_BITS, return_inverse=True)
        self._dtype = raw_dtype(span.size)
        self._in_line = span.offsets % LINE_BYTES // span.size
        self._places = self._line_of * (LINE_BYTES // span.size) + self._in_line
        sectors = np.zeros(len(lines), np.int64)
        np.bitwise_or.at(sectors, self._line_of, 1 << (span.offsets >> SECTOR_BITS & SECTORS - 1))
        numbers = lines + (span.buffer.base >> LINE_BITS)
        self.parts = Parts(list(range(len(lines) + 1)), numbers.tolist(), sectors.tolist())
        self.lanes = [1 << lane] * len(lines)
        self.access = Access("global", span.buffer, lines[:, None] << LINE_BITS, None, LINE_BYTES)

    def words_in(self, lines: list[bytes]) -> Array:
        words: Array = np.frombuffer(b"".join(lines), self._dtype).take(self._places)
        return words

    def _as_lines(self, words: Array) -> bytes:
        lines = np.zeros(len(self.lanes) * LINE_BYTES // self._dtype.itemsize, self._dtype)
        lines[self._places] = words
        return lines.tobytes()

    def writing(self, transfer: Transfer) -> GlobalEffect:
        words, rule = transfer.read(), transfer.rule
        masks = self._as_lines(np.frombuffer(b"\xff" * self._dtype.itemsize, self._dtype))
        if rule is None:
            return GlobalStore(
                self.lanes, self.parts, self.access, masks, self._as_lines(words), POLICIES["evict"]
            )

        def update(part: int, line: bytes) -> tuple[bytes, bytes]:
            memory, chosen = np.frombuffer(line, self._dtype).copy(), self._line_of == part
            rule.apply(memory, self._in_line[chosen], [words[chosen]], is_wanted=False)
            return memory.tobytes(), b""

        return GlobalAtomic(self.lanes, b"", self.parts, self.access, masks, update)
