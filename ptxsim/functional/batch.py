"""Warps that run the same instructions together."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final, final

import numpy as np

from ptxsim.functional.lanes import ALL_LANES, all_of, blend, spread, to_flags, to_masks
from ptxsim.ptx.types import Array

if TYPE_CHECKING:
    from ptxsim.functional.blocks import Block
    from ptxsim.functional.engine import Observer
    from ptxsim.functional.locator import Located
    from ptxsim.functional.port import Port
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
        self.located: dict[int, Located] = {}  # by address register
        self.values: dict[int, Array] = {}  # by register, each seen as the type that last used it
        self._registers: RegisterFile = wave.registers
        self._selection = None if self.size == wave.size else slots
        self._changed: set[int] = set()

    def get(self, register: int) -> Array:
        """A register's bits."""
        registers, value = self._registers, self.values.get(register)
        if value is None:
            value = self.values[register] = registers.read(register, self._selection)
        elif value.dtype is not registers.dtypes[register]:
            value = value.view(registers.dtypes[register])
        return value

    def set(self, register: int, value: Array, only: Array | None = None) -> None:
        """`value` may be of any type that has the register's size."""
        if only is not None:
            old = self.get(register)
            value = blend(only, value.view(old.dtype), old)
        self.values[register] = value
        self._changed.add(register)

    def forget(self, registers: tuple[int, ...]) -> None:
        """Drop dead values, so that they are never written back and their memory stays in cache."""
        for register in registers:
            self.values.pop(register, None)
            self.located.pop(register, None)

    def write_back(self) -> None:
        only = None if self.is_converged else self.active
        for register in self._changed.intersection(self.values):
            self._registers.write(register, self._selection, self.get(register), only)
        self._changed.clear()
        self.values.clear()
        self.located.clear()

    def narrowed(self, flags: Array | None) -> Array | None:
        """The active lanes among `flags`, as [warps, 32]. None means every lane."""
        if flags is None or all_of(flags):
            return self.active
        return spread(flags, self.size) if self.active is None else self.active & flags

    def masks(self, active: Array | None) -> Array:
        return np.full(self.size, ALL_LANES, np.uint32) if active is None else to_masks(active)
