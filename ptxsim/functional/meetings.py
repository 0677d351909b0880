"""Instructions at which lanes wait for each other: collectives and barriers.

Since Volta the lanes that meet may come by different paths, even to different instructions.
Usually they all come at once, and nothing is parked.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ptxsim.functional.barriers import BARRIER_COUNT
from ptxsim.functional.batch import Batch, Move
from ptxsim.functional.control import Terminator
from ptxsim.functional.lanes import ALL_LANES, WARP_SIZE, any_of, of_first_lane, spread, to_flags, to_masks
from ptxsim.functional.operands import Constant, Sink, Source, Target
from ptxsim.functional.ops import Op, Origin
from ptxsim.functional.port import Arrivals
from ptxsim.ptx.types import B32, Array

WHOLE_WARP = Constant(ALL_LANES, B32)


def agreed(op: Op, batch: Batch, operand: Array, lanes: Array, phrase: str) -> Array:
    """For each warp, an operand that it has only one of. Nothing says what happens if its lanes differ."""
    first = of_first_lane(operand, lanes)
    if operand.shape[-1] > 1 and any_of(others := to_flags(lanes) & (operand != first[:, None])):
        row, lane = divmod(int(others.argmax()), WARP_SIZE)
        own, other = map(phrase.format, (spread(operand, batch.size).item(row, lane), first.item(row)))
        problem = f"{own}, and another lane of its warp {other}; they must agree"
        raise batch.wave.fault_in("trap", op, batch, others, problem)
    return first


class Meeting(Terminator):
    """Waits for `members`, and does no more. Lanes meet if their ops have the same `key`."""

    resumes = True

    def __init__(
        self,
        origin: Origin,
        key: Hashable,
        members: Source = WHOLE_WARP,
        sources: Sequence[Source] = (),
        target: Target | None = None,
    ) -> None:
        self.key = key
        self.members = members
        self.sources = sources
        self.target = target or Sink()
        super().__init__(origin, [members, *sources], [self.target])

    def conclude(self, batch: Batch, rows: Array, group: Array, operands: list[Array]) -> Any:
        """Act for the given rows of the batch, once each lane's `group` is all there."""

    def transfer(self, batch: Batch, lanes: Array) -> list[Move]:
        members = self.members.read(batch)
        operands = [source.read(batch) for source in self.sources]
        is_everyone = lanes is batch.lanes and batch.is_converged
        if is_everyone:
            present = lanes
        else:
            awaited = np.bitwise_or.reduce(np.where(to_flags(lanes), members, 0), axis=1)
            absent = awaited & batch.wave.live[batch.slots] & ~lanes
            present = np.where(absent == 0, lanes, 0) if absent.any() else lanes

        moves: list[Move] = []
        if len(rows := present.nonzero()[0]):
            group = members & present[:, None]
            result = self.conclude(batch, rows, group, operands)
            for observer in batch.wave.launch.observers:
                observer.on_meeting(batch, [self], present, group)
            self.target.write(batch, result, None if present is batch.lanes else to_flags(present))
            moves.append((self.next, present))
        if present is not lanes:
            moves += batch.wave.rendezvous.park(batch, self, lanes ^ present, members, operands)
        return moves


class Align(Meeting):
    """Gathers the warp in front of an .aligned instruction, which then runs as any other op."""


class WarpBarrier(Meeting):
    """The one meeting of lanes that also orders their memory accesses."""


class Collective(Meeting):
    """A function of all the members' operands. It is given each lane's group last."""

    function: Callable[..., Any]

    def conclude(self, batch: Batch, rows: Array, group: Array, operands: list[Array]) -> Any:
        return self.function(*operands, group)


class BlockBarrier(Meeting):
    """The sources are the barrier's name, its thread count (0 for all), and a vote if any."""

    waits = True
    is_aligned = True

    def conclude(self, batch: Batch, rows: Array, group: Array, operands: list[Array]) -> None:
        lanes = group[:, 0]
        names = agreed(self, batch, operands[0], lanes, "names barrier {}")
        threads = agreed(self, batch, operands[1], lanes, "gives a barrier a count of {} threads")
        wrong = ((names >= BARRIER_COUNT) | (threads & WARP_SIZE - 1 != 0)) & (lanes != 0)
        if any_of(wrong):
            row = int(wrong.argmax())
            problem = (
                f"names barrier {names[row]} with a count of {threads[row]} threads; there are "
                f"{BARRIER_COUNT} barriers, and a count must be a multiple of {WARP_SIZE}"
            )
            raise batch.wave.fault_in("trap", self, batch, to_flags(lanes * wrong), problem)
        votes = None
        if len(operands) == 3:
            voters = np.bitwise_count(lanes).astype(np.int64)
            votes = (np.bitwise_count(lanes & to_masks(operands[2])) + (voters << 32))[rows]
        arrivals = Arrivals(self, rows, names.take(rows), threads.take(rows) // WARP_SIZE, votes, self.waits)
        batch.wave.port.arrive(batch, arrivals)
        for observer in batch.wave.launch.observers:
            observer.on_arrivals(batch, arrivals)


@dataclass
class Party:
    """Lanes of one warp that wait at a meeting."""

    op: Meeting
    lanes: int
    members: int
    operands: list[Array]


class Rendezvous:
    """The parked lanes of a wave, by slot."""

    def __init__(self) -> None:
        self.parked: dict[int, list[Party]] = {}

    def park(
        self, batch: Batch, op: Meeting, lanes: Array, members: Array, operands: list[Array]
    ) -> list[Move]:
        members = spread(members, batch.size)
        operands = [spread(operand, batch.size) for operand in operands]
        flags = to_flags(lanes)
        for row in np.flatnonzero(lanes).tolist():
            parties = self.parked.setdefault(int(batch.slots[row]), [])
            own_operands = [operand[row].copy() for operand in operands]
            for mask in np.unique(members[row][flags[row]]).tolist():
                alike = int(lanes[row] & to_masks(members[row] == mask)[0])
                parties.append(Party(op, alike, mask, own_operands))
        return self.reconsider(batch)

    def reconsider(self, batch: Batch) -> list[Move]:
        """Conclude the meetings in the batch's warps that wait for nobody any more."""
        moves: list[Move] = []
        if not self.parked:
            return moves
        for row in np.flatnonzero(np.isin(batch.slots, list(self.parked))).tolist():
            slot = int(batch.slots[row])
            meetings: dict[Hashable, list[Party]] = {}
            for party in self.parked.pop(slot):
                meetings.setdefault((party.op.key, party.members), []).append(party)
            for parties in meetings.values():
                present = sum(party.lanes for party in parties)
                if parties[0].members & int(batch.wave.live[slot]) & ~present:
                    self.parked.setdefault(slot, []).extend(parties)
                else:
                    moves += _conclude(batch, row, parties)
        return moves


def _conclude(batch: Batch, row: int, parties: list[Party]) -> list[Move]:
    def in_row(lanes: int) -> Array:
        masks = np.zeros(batch.size, np.uint32)
        masks[row] = lanes
        return masks

    masks = [np.array([party.lanes], np.uint32) for party in parties]
    operands = parties[0].operands
    for party, mask in zip(parties, masks, strict=True):
        pairs = zip(party.operands, operands, strict=False)
        operands = [np.where(to_flags(mask)[0], own, others) for own, others in pairs]
    group = in_row(sum(party.lanes for party in parties))[:, None]
    result = parties[0].op.conclude(batch, np.array([row]), group, operands)
    for observer in batch.wave.launch.observers:
        observer.on_meeting(batch, [party.op for party in parties], group[:, 0], group & parties[0].members)

    batch.write_back()
    for party in parties:
        if party.op.writes:
            own = Batch(batch.wave, batch.slots, in_row(party.lanes))
            party.op.target.write(own, result, None)
            own.write_back()
    return [(party.op.next, in_row(party.lanes)) for party in parties]
