"""The port of timed mode: an access becomes an effect, which happens when its instruction issues."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ptxsim.functional.batch import Batch
from ptxsim.functional.lanes import WARP_SIZE, of_first_lane
from ptxsim.functional.memory import Buffer
from ptxsim.functional.memory_ops import AsyncCopy, Atomic, Load, Probe, Receiver, Store, Wait
from ptxsim.functional.operands import raw_dtype
from ptxsim.functional.ops import Op
from ptxsim.functional.port import Arrivals, Port
from ptxsim.functional.spaces import Access
from ptxsim.functional.wave import Wave
from ptxsim.ptx.types import Array
from ptxsim.settings import Settings
from ptxsim.timing.bulk import TimedCopyUnit
from ptxsim.timing.coalescing import Coalesced, dense_offsets, wavefronts
from ptxsim.timing.core.copies import AfterCopies, Commit, Copy, KnownCopy, Land, WaitForCopies
from ptxsim.timing.core.effects import (
    BarrierArrival,
    Effect,
    LocalAccess,
    Notice,
    Reading,
    SharedLoad,
    SharedUpdate,
    Sleep,
)
from ptxsim.timing.core.l2 import Cell
from ptxsim.timing.core.lines import LINE_BITS, LINE_BYTES
from ptxsim.timing.core.policies import routes
from ptxsim.timing.core.requests import GlobalAtomic, GlobalEffect, GlobalLoad, GlobalStore
from ptxsim.timing.core.steps import Inbox
from ptxsim.timing.segments import Stretch
from ptxsim.timing.warpgroup import TimedTensorUnit

_WAITS: dict[str, Callable[[list[int], list[int]], Effect]] = {
    "fence": lambda lanes, _: Effect(lanes),
    "sleep": Sleep,
    "commit": lambda lanes, _: Commit(lanes),
    "copies": WaitForCopies,
}


class DeferringPort(Port):
    def __init__(self, settings: Settings) -> None:
        self._routes = routes(settings)
        self.copy_unit = TimedCopyUnit(settings, self._add)
        self.tensor_unit = TimedTensorUnit(settings, self._add)
        self._step_of: dict[Op, int] = {}
        self._known_wavefronts: dict[tuple[bytes, int], list[int]] = {}
        self.effects: list[list[Effect]] = []
        self.cells: dict[int, Cell] = {}  # the lines that the launch has touched

    def begin(self, stretch: Stretch) -> None:
        self._step_of = stretch.step_of
        self._known_wavefronts.clear()
        self.effects = [[] for _ in range(stretch.step_count)]

    def _add(self, op: Op, effect: Effect) -> None:
        self.effects[self._step_of[op]].append(effect)

    def _time_private_access(self, batch: Batch, op: Op, access: Access) -> None:
        if op.cost == "memory":
            self._add(op, LocalAccess(_lanes(batch, access), max(access.size // 4, 1)))

    def load(self, batch: Batch, op: Load, access: Access) -> Array | None:
        if access.space == "global":
            coalesced = Coalesced(access, batch.size)
            picks, policy = coalesced.picks_from_lines(), self._routes[op.route]
            self._add(op, GlobalLoad(_lanes(batch, access), picks, coalesced.parts, access, policy))
        elif access.space == "shared":
            self._add(op, _shared_load(batch, access, self._known_wavefronts))
        else:
            self._time_private_access(batch, op, access)
            return super().load(batch, op, access)
        return None

    def store(self, batch: Batch, op: Store, access: Access, words: Array) -> None:
        if access.space == "global":
            coalesced = Coalesced(access, batch.size)
            data = coalesced.as_lines(coalesced.in_part_order(words))
            self._add(
                op,
                GlobalStore(
                    _lanes(batch, access),
                    coalesced.parts,
                    access,
                    coalesced.masks(),
                    data,
                    self._routes[op.route],
                ),
            )
        elif access.space == "shared":
            self._add(op, _shared_store(batch, access, words))
        else:
            self._time_private_access(batch, op, access)
            super().store(batch, op, access, words)

    def atomic(self, batch: Batch, op: Atomic, access: Access, operands: list[Array]) -> Array | None:
        if access.space == "global":
            self._add(op, _global_atomic(batch, op, access, operands))
        elif access.space == "shared":
            self._add(op, _shared_atomic(batch, op, access, operands))
        else:
            self._time_private_access(batch, op, access)
            return super().atomic(batch, op, access, operands)
        return None

    def copy(self, batch: Batch, op: AsyncCopy, source: Access | None, destination: Access) -> None:
        memory, bounds = destination.words(), _row_bounds(batch, destination)
        indices = destination.of_active_lanes(destination.indices(), batch.size)
        lanes = _lanes(batch, destination)

        def lander(words_in: Callable[[bytes], Array], picks: Array) -> Land:
            def land(row: int, lines: bytes) -> None:
                span = slice(bounds[row], bounds[row + 1])
                memory[indices[span]] = words_in(lines).take(picks[span])

            return land

        if source and source.space == "global":
            coalesced = Coalesced(source, batch.size)
            picks = np.frombuffer(coalesced.picks_from_lines(), np.uint32).reshape(-1, WARP_SIZE)
            land = lander(
                partial(np.frombuffer, dtype=memory.dtype), source.of_active_lanes(picks, batch.size)
            )
            self._add(op, Copy(lanes, coalesced.parts, source, self._routes[op.route], land))
        else:
            known = (
                source.of_active_lanes(source.read(), batch.size)
                if source
                else np.zeros_like(indices, memory.dtype)
            )
            self._add(op, KnownCopy(lanes, lander(lambda _: known, np.arange(len(indices)))))

    def peek(self, buffer: Buffer, offset: int, size: int) -> bytes:
        data = bytearray(super().peek(buffer, offset, size))
        start = buffer.base + offset
        for line in range(start >> LINE_BITS, (start + len(data) - 1 >> LINE_BITS) + 1):
            if cell := self.cells.get(line):
                low, high = max(start, line << LINE_BITS), min(start + len(data), line + 1 << LINE_BITS)
                data[low - start : high - start] = cell.data[low % LINE_BYTES :][: high - low]
        return bytes(data)

    def when_issued(self, op: Op | None, lanes: Array, tell: Callable[[list[int]], None]) -> None:
        self.effects[self._step_of[op] if op else -1].append(Notice(lanes.tolist(), tell))

    def when_performed(
        self, op: Op, access: Access, lanes: Array, tell: Callable[[int, range | None], None]
    ) -> None:
        for effect in self.effects[self._step_of[op]]:
            if isinstance(effect, GlobalEffect) and effect.access is access:
                effect.on_arrival = lambda row, line: tell(
                    row, range(line << LINE_BITS, line + 1 << LINE_BITS)
                )

    def probe(self, batch: Batch, op: Probe, active: Array | None) -> None:
        self._add(op, Reading(batch.masks(active).tolist(), op.quantity))

    def wait(self, batch: Batch, op: Wait, active: Array | None) -> None:
        lanes = batch.masks(active)
        amounts = of_first_lane(op.amount.read(batch), lanes).tolist() if op.amount else []
        self._add(op, _WAITS[op.reason](lanes.tolist(), amounts))

    def arrive(self, batch: Batch, arrivals: Arrivals) -> None:
        """It happens at the segment's last step, which may be the exit of the lanes that were awaited."""
        table = np.zeros((4, batch.size), np.int64)
        votes = 0 if arrivals.votes is None else arrivals.votes
        for column, values in zip(table, (1, arrivals.barriers, arrivals.warps_expected, votes), strict=True):
            column[arrivals.rows] = values
        lanes, names, expected, tallies = table.tolist()
        self.effects[-1].append(BarrierArrival(arrivals.op, lanes, names, expected, tallies, arrivals.waits))


def deliver(wave: Wave, op: Receiver, inbox: Inbox) -> None:
    """Put all that has been served for one instruction in the registers."""
    slots, lanes = np.fromiter(inbox.slots, np.intp), np.fromiter(inbox.lanes, np.uint32)
    picks = np.frombuffer(b"".join(inbox.picks), np.uint32).reshape(-1, WARP_SIZE)
    starts = np.fromiter(inbox.starts, np.intp)[:, None] // op.size
    raw = np.frombuffer(b"".join(inbox.data), raw_dtype(op.size)).take(picks + starts)
    inbox.clear()
    order = slots.argsort(kind="stable")
    while len(order):  # a warp appears twice if its lanes went to different places
        is_repeat = np.zeros(len(order), bool)
        is_repeat[1:] = slots[order[1:]] == slots[order[:-1]]
        rows, order = order[~is_repeat], order[is_repeat]
        batch = Batch(wave, slots[rows], lanes[rows])
        op.receive(batch, raw.take(rows, axis=0), None)
        batch.write_back()


def _lanes(batch: Batch, access: Access) -> list[int]:
    lanes: list[int] = batch.masks(access.active).tolist()
    return lanes


def _row_bounds(batch: Batch, access: Access) -> list[int]:
    """Where each warp's lanes begin in a flat list of the active ones."""
    return [0, *np.bitwise_count(batch.masks(access.active)).cumsum().tolist()]


def _shared_load(batch: Batch, access: Access, known: dict[tuple[bytes, int], list[int]]) -> Effect:
    offsets = dense_offsets(access, batch.size)
    starts, ends = offsets.min(axis=1), offsets.max(axis=1) + access.size
    picks = ((offsets - starts[:, None]) // access.size).astype(np.uint32).tobytes()
    # Whole words conflict alike wherever they start, and unrolled loops repeat a few patterns.
    if access.size < 4 or (picks, access.size) not in known:
        known[picks, access.size] = wavefronts(offsets, access.size).tolist()
    passes = known[picks, access.size]
    memory = access.buffer.data.data
    return SharedLoad(_lanes(batch, access), picks, memory, starts.tolist(), ends.tolist(), passes)


def _shared_store(batch: Batch, access: Access, words: Array) -> Effect:
    memory, bounds = access.words(), _row_bounds(batch, access)
    indices = access.of_active_lanes(access.indices(), batch.size)

    def perform(row: int) -> bytes:
        lanes = slice(bounds[row], bounds[row + 1])
        memory[indices[lanes]] = words[lanes]
        return b""

    passes = wavefronts(dense_offsets(access, batch.size), access.size).tolist()
    return SharedUpdate(_lanes(batch, access), b"", perform, passes)


def _shared_atomic(batch: Batch, op: Atomic, access: Access, operands: list[Array]) -> Effect:
    memory, bounds, rule = access.words(), _row_bounds(batch, access), op.rules["shared"]
    indices = access.of_active_lanes(access.indices(), batch.size)

    def perform(row: int) -> bytes:
        lanes = slice(bounds[row], bounds[row + 1])
        found = rule.apply(memory, indices[lanes], [operand[lanes] for operand in operands], op.is_wanted)
        return b"" if found is None else found.tobytes()

    if op.follows_copies:
        return AfterCopies(_lanes(batch, access), perform)
    nth_active = np.arange(len(indices)) - np.repeat(bounds[:-1], np.diff(bounds))
    picks = access.by_lane(nth_active.astype(np.uint32)).tobytes()
    passes = wavefronts(dense_offsets(access, batch.size), access.size)
    return SharedUpdate(_lanes(batch, access), picks, perform, passes.tolist())


def _global_atomic(batch: Batch, op: Atomic, access: Access, operands: list[Array]) -> Effect:
    coalesced, rule, word = Coalesced(access, batch.size), op.rules["global"], raw_dtype(access.size)
    operands = [coalesced.in_part_order(operand) for operand in operands]
    bounds, indices = coalesced.bounds.tolist(), coalesced.words.astype(np.intp)

    def update(part: int, line: bytes) -> tuple[bytes, bytes]:
        lanes, memory = slice(bounds[part], bounds[part + 1]), np.frombuffer(line, word).copy()
        found = rule.apply(memory, indices[lanes], [operand[lanes] for operand in operands], op.is_wanted)
        return memory.tobytes(), b"" if found is None else found.tobytes()

    picks = coalesced.picks_from_replies()
    return GlobalAtomic(_lanes(batch, access), picks, coalesced.parts, access, coalesced.masks(), update)
