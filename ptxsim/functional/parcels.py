"""The arguments and results of calls, wherever they are kept."""

from collections.abc import Sequence

import numpy as np

from ptxsim.functional.batch import Batch
from ptxsim.functional.lanes import WARP_SIZE, spread
from ptxsim.functional.memory import BYTE
from ptxsim.functional.operands import Sink, Source, Sources, Target, Targets, split
from ptxsim.ptx.types import Array, DType


class Parcel(Source, Target):
    """An argument or a result, which travels as [warps, 32, size] bytes."""

    size: int


class InRegisters(Parcel):
    def __init__(self, parts: Sequence[Source | Target], dtype: DType) -> None:
        self._sources = Sources([part for part in parts if isinstance(part, Source)])
        self._targets = Targets([part if isinstance(part, Target) else Sink() for part in parts])
        self._dtype = dtype
        self.registers = self._sources.registers
        self.size = len(parts) * dtype.itemsize

    def read(self, batch: Batch) -> Array:
        parts = [split(spread(part, batch.size), BYTE) for part in self._sources.read(batch)]
        return np.concatenate(parts, axis=-1)

    def write(self, batch: Batch, value: Array, only: Array | None) -> None:
        parts = np.ascontiguousarray(value).view(self._dtype)
        self._targets.write(batch, list(np.moveaxis(parts, -1, 0)), only)


class InFrame(Parcel):
    """A .param variable."""

    def __init__(self, offset: int, size: int) -> None:
        self.offset = offset
        self.size = size

    def _places(self, batch: Batch) -> Array:
        stack = batch.wave.stack
        threads = batch.slots[:, None] * WARP_SIZE + np.arange(WARP_SIZE)
        places: Array = (threads * stack.stride + stack.frame[batch.slots])[..., None]
        return places + np.arange(self.offset, self.offset + self.size)

    def read(self, batch: Batch) -> Array:
        return batch.wave.stack.memory.data.take(self._places(batch), mode="clip")

    def write(self, batch: Batch, value: Array, only: Array | None) -> None:
        active = batch.narrowed(only)
        chosen = ... if active is None else active
        batch.wave.stack.memory.data[self._places(batch)[chosen]] = value[chosen]


class Discarded(Parcel):
    """The result `_`."""

    def __init__(self, size: int) -> None:
        self.size = size

    def read(self, batch: Batch) -> Array:
        return np.zeros((batch.size, WARP_SIZE, self.size), BYTE)

    def write(self, batch: Batch, value: Array, only: Array | None) -> None:
        pass
