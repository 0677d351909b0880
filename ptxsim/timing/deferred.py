"""The port of timed mode: an access becomes an effect, which happens when its instruction issues."""

import numpy as np

from ptxsim.functional.batch import Batch
from ptxsim.functional.lanes import WARP_SIZE, of_first_lane
from ptxsim.functional.memory_ops import Atomic, Load, Probe, Receiver, Store, Wait
from ptxsim.functional.operands import raw_dtype
from ptxsim.functional.ops import Op
from ptxsim.functional.port import Arrivals, Port
from ptxsim.functional.spaces import Access
from ptxsim.functional.wave import Wave
from ptxsim.ptx.types import Array
from ptxsim.settings import Settings
from ptxsim.timing.coalescing import Coalesced, dense_offsets, wavefronts
from ptxsim.timing.core.effects import (
    BarrierArrival,
    Effect,
    LocalAccess,
    Reading,
    SharedLoad,
    SharedUpdate,
    Sleep,
)
from ptxsim.timing.core.requests import POLICIES, GlobalAtomic, GlobalLoad, GlobalStore
from ptxsim.timing.core.steps import Inbox
from ptxsim.timing.segments import Stretch

_LONGEST_SLEEP_NS = 1_000_000


class DeferringPort(Port):
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._step_of: dict[Op, int] = {}
        self.effects: list[list[Effect]] = []

    def begin(self, stretch: Stretch) -> None:
        self._step_of = stretch.step_of
        self.effects = [[] for _ in range(stretch.step_count)]

    def _add(self, op: Op, effect: Effect) -> None:
        self.effects[self._step_of[op]].append(effect)

    def _time_private_access(self, batch: Batch, op: Op, access: Access) -> None:
        if op.cost == "memory":
            self._add(op, LocalAccess(_lanes(batch, access), max(access.size // 4, 1)))

    def load(self, batch: Batch, op: Load, access: Access) -> Array | None:
        if access.space == "global":
            coalesced = Coalesced(access, batch.size)
            policy = POLICIES[self._settings[f"l1.{op.route}"]]
            picks = coalesced.picks_from_lines()
            self._add(op, GlobalLoad(_lanes(batch, access), picks, coalesced.parts, access, policy))
        elif access.space == "shared":
            self._add(op, _shared_load(batch, access))
        else:
            self._time_private_access(batch, op, access)
            return super().load(batch, op, access)
        return None

    def store(self, batch: Batch, op: Store, access: Access, words: Array) -> None:
        if access.space == "global":
            coalesced = Coalesced(access, batch.size)
            data = coalesced.as_lines(coalesced.in_part_order(words))
            self._add(
                op, GlobalStore(_lanes(batch, access), coalesced.parts, access, coalesced.masks(), data)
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

    def probe(self, batch: Batch, op: Probe, active: Array | None) -> None:
        self._add(op, Reading(batch.masks(active).tolist(), op.quantity))

    def wait(self, batch: Batch, op: Wait, active: Array | None) -> None:
        lanes = batch.masks(active)
        if op.amount:
            nanoseconds = np.minimum(of_first_lane(op.amount.read(batch), lanes), _LONGEST_SLEEP_NS)
            self._add(op, Sleep(lanes.tolist(), nanoseconds.tolist()))
        else:
            self._add(op, Effect(lanes.tolist()))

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
    slots, lanes = np.array(inbox.slots), np.array(inbox.lanes, np.uint32)
    picks = np.frombuffer(b"".join(inbox.picks), np.uint32).reshape(-1, WARP_SIZE)
    starts = np.array(inbox.starts)[:, None] // op.size
    raw = np.frombuffer(b"".join(inbox.data), raw_dtype(op.size)).take(picks + starts)
    inbox.clear()
    while len(slots):  # a warp appears twice if its lanes went to different places
        distinct, first = np.unique(slots, return_index=True)
        batch = Batch(wave, distinct, lanes[first])
        op.receive(batch, raw.take(first, axis=0), None)
        batch.write_back()
        if len(first) == len(slots):
            break
        slots, lanes, raw = (np.delete(array, first, axis=0) for array in (slots, lanes, raw))


def _lanes(batch: Batch, access: Access) -> list[int]:
    lanes: list[int] = batch.masks(access.active).tolist()
    return lanes


def _row_bounds(batch: Batch, access: Access) -> list[int]:
    """Where each warp's lanes begin in a flat list of the active ones."""
    return [0, *np.bitwise_count(batch.masks(access.active)).cumsum().tolist()]


def _shared_load(batch: Batch, access: Access) -> Effect:
    offsets = dense_offsets(access, batch.size)
    starts, ends = offsets.min(axis=1), offsets.max(axis=1) + access.size
    picks = ((offsets - starts[:, None]) // access.size).astype(np.uint32).tobytes()
    passes = wavefronts(offsets, access.size).tolist()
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
