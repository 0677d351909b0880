"""Sets aside, without sorting them, the accesses that can be in no race. In most kernels that is all."""

from collections.abc import Iterator, Sequence

import numpy as np

from ptxsim.checks.races.lots import Events
from ptxsim.checks.races.order import LANE_BITS
from ptxsim.checks.races.precedence import Precedence
from ptxsim.checks.races.roles import Role
from ptxsim.checks.races.rows import Rows, filled, windows
from ptxsim.ptx.types import Array

# Accesses that lay the same claim to a location cannot race. A claim is the thread's number plus one;
# or for a strong access whose scope covers everyone, minus its size.
_UNCLAIMED = 0
_BY_THREAD = 1
_EXCLUSIVE = -1 << 10  # may race even with its own thread's accesses
_EPOCH_BITS = 32


class Screen:
    """`reach` is the scope that covers all who can touch the memory."""

    def __init__(self, order: Precedence, roles: Sequence[Role], reach: int) -> None:
        self._order = order
        self._writes = np.array([role.writes for role in roles])
        self._claims = np.array([_claim_of(role, reach) for role in roles])

    def contested(self, parts: list[Rows]) -> Iterator[list[Events]]:
        """By window, the accesses to locations that are written, and have claims that differ."""
        for window, near in windows(parts):
            if found := self._contested_in(window, near):
                yield found

    def contested_in_a_phase(self, parts: list[Rows], stride: int) -> Iterator[list[Events]]:
        """For shared memory in which a block's barrier orders all that came before it.

        Each phase between two barriers is screened as if it were a memory of its own.
        """
        phases = np.unique(np.concatenate([self._phases(self._writing(part)) for part in parts]))
        if not len(phases):
            return
        for found in self.contested(filled([self._moved(part, phases, stride) for part in parts])):
            for index, events in enumerate(found):
                numbers, within = np.divmod(events.cells, stride // events.granule)
                blocks = phases[numbers] >> _EPOCH_BITS
                found[index] = events._replace(cells=blocks * (stride // events.granule) + within)
            yield found

    def _phases(self, rows: Rows) -> Array:
        return np.asarray(self._order.blocks(rows.steps) << _EPOCH_BITS | self._order.epochs(rows.steps))

    def _moved(self, rows: Rows, phases: Array, stride: int) -> Rows:
        """Those in the given phases, moved to where the memory of each is."""
        own = self._phases(rows)
        numbers = phases.searchsorted(own)
        is_given = phases.take(numbers, mode="clip") == own
        rows = rows.pick(is_given)
        rows.table["start"] = numbers[is_given] * stride + rows.table["start"] % stride
        return rows

    def _writing(self, rows: Rows) -> Rows:
        return rows.pick(self._writes[self._order.roles[rows.steps]])

    def _contested_in(self, window: range, parts: list[Rows]) -> list[Events]:
        granule = min((part.size for part in filled(list(map(self._writing, parts)))), default=0)
        if not granule:
            return []
        accesses = [part.events(window) for part in parts]
        places = [events.places(window, granule) for events in accesses]
        held = np.zeros(len(window) // granule, np.int64)
        claims = []
        for events, where in zip(accesses, places, strict=True):
            roles = self._order.roles[events.events >> LANE_BITS]
            claim, writes = self._claims[roles], np.flatnonzero(self._writes[roles])
            claims.append(np.where(claim == _BY_THREAD, self._order.threads(events.events) + 1, claim))
            held[where[:, writes]] = claims[-1][writes]

        is_contested = np.zeros(len(held), bool)
        for claim, where in zip(claims, places, strict=True):
            found = held[where]
            is_contested[where[(found != _UNCLAIMED) & ((found != claim) | (found == _EXCLUSIVE))]] = True
        if not is_contested.any():
            return []
        return [
            events.pick(np.logical_or.reduce(is_contested[where]))
            for events, where in zip(accesses, places, strict=True)
        ]


def _claim_of(role: Role, reach: int) -> int:
    if role.lasts_until or role.proxy != "generic" or role.is_non_coherent:
        return _EXCLUSIVE
    return -role.size if role.is_strong and role.reach >= reach else _BY_THREAD
