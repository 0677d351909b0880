"""Finds reads, and updates, that no write comes before."""

from collections.abc import Iterator, Sequence

import numpy as np

from ptxsim.checks.races.lots import Events
from ptxsim.checks.races.order import LANE_BITS, NOT_YET
from ptxsim.checks.races.roles import Role
from ptxsim.checks.races.rows import Rows, filled, windows
from ptxsim.ptx.types import Array


def unwritten_reads(parts: list[Rows], roles: Sequence[Role], role_of_step: Array) -> Iterator[Events]:
    """In lots sorted by place and time, whose cells are the first bytes of the unwritten words."""
    writes, reads = np.array([(role.writes, role.verb != "writes") for role in roles]).T
    for window, near in windows(parts):
        writers, readers = (
            filled([part.pick(flags[role_of_step[part.steps]]) for part in near]) for flags in (writes, reads)
        )
        if not readers:
            continue
        granule = min(part.size for part in writers or readers)
        first_writes = np.full(len(window) // granule, NOT_YET << LANE_BITS)
        for part in writers:
            events = part.events(window)
            for places in events.places(window, granule):
                np.minimum.at(first_writes, places, events.events)
        found = [
            _too_early(doubtful, window, granule, first_writes)
            for part in readers
            for small in part.in_small_parts()
            if len((doubtful := small.pick(_may_be_too_early(small, window, granule, first_writes))).table)
        ]
        if found:
            offsets, readings = np.concatenate(found, axis=1)
            lot = Events(1, offsets, readings, np.zeros(len(offsets), np.uint8))
            yield lot.pick(np.lexsort((readings, offsets)))


def _may_be_too_early(rows: Rows, window: range, granule: int, first_writes: Array) -> Array:
    """A quick test of whole rows."""
    places = rows.offsets()
    places -= window.start
    places >>= granule.bit_length() - 1
    latest = first_writes.take(places, mode="clip")
    for word in range(1, rows.size // granule):
        np.maximum(latest, first_writes.take(places + word, mode="clip"), out=latest)
    return np.asarray(latest.max(axis=1) >> LANE_BITS >= rows.steps)


def _too_early(rows: Rows, window: range, granule: int, first_writes: Array) -> Array:
    """Offsets, above the events that read them."""
    events = rows.events(window)
    words, chosen = np.nonzero(first_writes[events.places(window, granule)] >= events.events)
    return np.stack([events.cells[chosen] * rows.size + words * granule, events.events[chosen]])
