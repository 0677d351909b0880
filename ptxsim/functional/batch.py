"""Warps that run the same instructions together."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final, final

import numpy as np
from mypy_extensions import i64

from ptxsim.functional.lanes import ALL_LANES, all_of, blend, spread, to_flags, to_masks
from ptxsim.functional.lone import rows
from ptxsim.functional.lone.rows import Row, row_of
from ptxsim.ptx.types import Array, DType

if TYPE_CHECKING:
    from ptxsim.functional.blocks import Block
    from ptxsim.functional.engine import Observer
    from ptxsim.functional.locator import Located
    from ptxsim.functional.port import Port
    from ptxsim.functional.reach import Window
    from ptxsim.functional.registers import RegisterFile
    from ptxsim.functional.wave import Wave

Move = tuple["Block", Array]  # where lanes go next, and their masks by row
_ALL_OF_A_WARP: Final = ALL_LANES.to_bytes(4)


@final
class Batch:
    """Some lanes of some warps, with the registers that they have touched so far.

    Row i of every value belongs to the warp in `slots[i]`, and slots ascend.
    """

    def __init__(self, wave: Wave, slots: Array, lanes: Array) -> None:
        self.wave = wave
        self.port: Port = wave.port
        self.observers: list[Observer] = wave.launch.observers
        self.slots = slots
        self.lanes = lanes
        self.size = len(slots)
        self.moves: list[Move] = []
        masks = lanes.tobytes()
        self.active = None if masks == _ALL_OF_A_WARP * self.size else to_flags(lanes)
        self.is_converged = self.active is None or masks == wave.live.take(slots).tobytes()
        self.is_lone: bool = self.size == 1 and rows.ARE_USED
        self.lone_lanes: i64 = lanes.item() if self.is_lone else 0
        self.located: dict[int, Located] = {}  # by address register
        self.windows: dict[int, Window] = {}  # of the buffers, by region
        self._values: dict[int, Array | Row] = {}  # by register, each in the form in which it was last used
        self._registers: RegisterFile = wave.registers
        self._selection = None if self.size == wave.size else slots
        self._changed: set[int] = set()

    def get(self, register: int) -> Array:
        """A register's bits."""
        return self.get_as(register, self._registers.dtypes[register])

    def get_as(self, register: int, dtype: DType) -> Array:
        """The same as `get(register).view(dtype)`, and the same array each time."""
        value = self._values.get(register)
        if value is None:
            value = self._registers.read(register, self._selection)
        elif isinstance(value, Row):
            value = value.to_array().astype(self._registers.dtypes[register])
        elif value.dtype is dtype:
            return value
        array: Array = value if value.dtype is dtype else value.view(dtype)
        self._values[register] = array
        return array

    def row(self, register: int) -> Row:
        """A register's bits, in a lone warp."""
        value = self._values.get(register)
        if isinstance(value, Row):
            return value
        self._values[register] = row = row_of(self.get(register) if value is None else value)
        return row

    def set(self, register: int, value: Array | Row, only: Array | None = None) -> None:
        """An array may be of any type that has the register's size. A row sets every lane."""
        if only is not None and not isinstance(value, Row):
            old = self.get(register)
            value = blend(only, value.view(old.dtype), old)
        self._values[register] = value
        self._changed.add(register)

    def forget(self, registers: tuple[int, ...]) -> None:
        """Drop dead values, so that they are never written back and their memory stays in cache."""
        for register in registers:
            if register in self._values:
                del self._values[register]
            if register in self.located:
                del self.located[register]

    def write_back(self) -> None:
        only = None if self.is_converged else self.active
        for register in self._changed.intersection(self._values):
            self._registers.write(register, self._selection, self.get(register), only)
        self._changed.clear()
        self._values.clear()
        self.located.clear()

    def narrowed(self, flags: Array | None) -> Array | None:
        """The active lanes among `flags`, as [warps, 32]. None means every lane."""
        if flags is None or all_of(flags):
            return self.active
        return spread(flags, self.size) if self.active is None else self.active & flags

    def lanes_in(self, chosen: Array) -> Array:
        """Its masks, with no lane outside the chosen rows."""
        lanes: Array = np.zeros_like(self.lanes)
        lanes[chosen] = self.lanes[chosen]
        return lanes

    def masks(self, active: Array | None) -> Array:
        return np.full(self.size, ALL_LANES, np.uint32) if active is None else to_masks(active)
