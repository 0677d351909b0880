"""Places in memory that the lanes of a batch touch, known to be in bounds and aligned."""

from __future__ import annotations

import numpy as np

from ptxsim.functional.lanes import WARP_SIZE, spread
from ptxsim.functional.operands import raw_dtype
from ptxsim.functional.reach import Reach
from ptxsim.ptx.types import Array


class Access:
    """The part of one instruction's accesses that falls in one buffer."""

    def __init__(self, reach: Reach, active: Array | None, size: int, displacement: int = 0) -> None:
        window = reach.window
        self.space = window.space
        self.buffer = window.buffer
        self.is_remote = window.is_remote  # some lanes reach the shared memory of another block
        self.active = active
        self.size = size
        self.reach = reach
        self.displacement = displacement

    def in_lanes(self, active: Array | None) -> Access:
        return Access(self.reach, active, self.size, self.displacement)

    def byte(self, number: int) -> Access:
        return Access(self.reach, self.active, 1, self.displacement + number)

    @property
    def offsets(self) -> Array:
        """In bytes; in bounds even in lanes that are not active."""
        offsets = self.reach.offsets()
        return offsets + self.displacement if self.displacement else offsets

    def words(self) -> Array:
        return self.buffer.words(raw_dtype(self.size))

    def indices(self) -> Array:
        indices = self.reach.indices(self.size)
        return indices + self.displacement // self.size if self.displacement else indices

    def of_active_lanes(self, value: Array, warps: int) -> Array:
        """A flat list of the active lanes' values, warp by warp."""
        full = spread(value, warps)
        return full.ravel() if self.active is None else full[self.active]

    def by_lane(self, flat: Array) -> Array:
        """The inverse of `of_active_lanes`, with zeros in the other lanes."""
        if self.active is None:
            return flat.reshape(-1, WARP_SIZE)
        full = np.zeros(self.active.shape, flat.dtype)
        full[self.active] = flat
        return full

    def read(self) -> Array:
        return self.reach.read(self.size, self.displacement)

    def write(self, words: Array, warps: int) -> None:
        """`words` has one for each active lane."""
        if self.active is not None or not self.reach.write_every_lane(self.size, self.displacement, words):
            self.words()[self.of_active_lanes(self.indices(), warps)] = words
