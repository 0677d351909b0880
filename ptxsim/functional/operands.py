"""Decoded operands. Each reads or writes its value for a whole batch, in the instruction's type."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cache
from typing import Any, final

import numpy as np
from mypy_extensions import trait

from ptxsim.functional.batch import Batch
from ptxsim.functional.lone.rows import Row
from ptxsim.ptx.types import Array, DType, Type


@cache
def raw_dtype(size: int) -> DType:
    return np.dtype(f"u{size}" if size <= 8 else f"V{size}")


def split(whole: Array, dtype: DType) -> Array:
    """The parts of each value along a new last axis, the lowest bits first."""
    return whole[..., None].view(dtype)


def join(parts: Array) -> Array:
    """The inverse of `split`."""
    return np.ascontiguousarray(parts).view(raw_dtype(parts.itemsize * parts.shape[-1]))[..., 0]


def stack(values: Sequence[Array]) -> Array:
    shape = np.broadcast_shapes(*{value.shape for value in values})
    stacked = np.empty((*shape, len(values)), values[0].dtype)
    for index, value in enumerate(values):
        stacked[..., index] = value
    return stacked


def pack(values: Sequence[Array]) -> Array:
    """Values side by side as one run of bits, the first lowest."""
    if len(values) == 1:
        return values[0].view(raw_dtype(values[0].itemsize))
    return join(stack(values))


def unpack(whole: Array, dtype: DType) -> list[Array]:
    """The inverse of `pack`."""
    parts = split(whole, dtype)
    return [parts[..., index].copy() for index in range(parts.shape[-1])]


class _Operand:
    registers: tuple[int, ...] = ()


@trait
class Source(_Operand):
    @abstractmethod
    def read(self, batch: Batch) -> Any: ...

    def row(self, batch: Batch) -> Row | None:
        """Its bits, if the batch is a lone warp and they are at hand."""
        return None

    def as_sum(self) -> tuple["Source", int]:
        """An address as a base and a signed constant."""
        return self, 0


@trait
class Target(_Operand):
    @abstractmethod
    def write(self, batch: Batch, value: Any, only: Array | None) -> None: ...


class Constant(Source):
    def __init__(self, bits: int, type_: Type) -> None:
        self.bits = bits
        value = np.frombuffer(bits.to_bytes(max(type_.size, 1), "little"), type_.dtype)
        self.value = value[None] if type_.count > 1 else value

    def read(self, batch: Batch) -> Array:
        return self.value


@final
class Register(Source, Target):
    """A register seen as `type_`. A wider one is cut when read, and extended when written."""

    def __init__(self, index: int, held: DType, type_: Type) -> None:
        self.registers = (index,)
        self.index = index
        self.held = held
        self._dtype = type_.dtype
        self._raw = type_.raw.dtype
        self._is_packed: bool = type_.count > 1
        self._is_signed: bool = type_.is_signed and not self._is_packed
        self._is_plain = held is self._raw and not self._is_packed

    def read(self, batch: Batch) -> Array:
        if self._is_plain:
            return batch.get_as(self.index, self._dtype)
        return self.as_typed(batch.get(self.index))

    def row(self, batch: Batch) -> Row | None:
        return batch.row(self.index) if batch.is_lone and self._is_plain else None

    def write(self, batch: Batch, value: Array, only: Array | None) -> None:
        batch.set(self.index, self.as_held(value), only)

    def as_typed(self, bits: Any) -> Array:
        value: Array = bits.astype(self._raw, copy=False)
        return split(value, self._dtype) if self._is_packed else value.view(self._dtype)

    def as_held(self, value: Array) -> Array:
        """In some type of the register's size."""
        if value.dtype is not self._dtype:
            value = value.astype(self._dtype)
        if self._is_packed:
            value = join(value)
        if self.held is not self._raw:
            value = (value if self._is_signed else value.view(self._raw)).astype(self.held)
        return value


class Sink(Target):
    """The destination `_`."""

    def write(self, batch: Batch, value: Any, only: Array | None) -> None:
        pass


class Sources(Source):
    """A vector operand, read as a list."""

    def __init__(self, items: Sequence[Source]) -> None:
        self.items = items
        self.registers = tuple(register for item in items for register in item.registers)

    def read(self, batch: Batch) -> list[Array]:
        return [item.read(batch) for item in self.items]


class Targets(Target):
    def __init__(self, items: Sequence[Target]) -> None:
        self.items = items
        self.registers = tuple(register for item in items for register in item.registers)

    def write(self, batch: Batch, value: Sequence[Array], only: Array | None) -> None:
        for item, part in zip(self.items, value, strict=True):
            item.write(batch, part, only)


class Quadword(Source, Target):
    """A .b128 register, which is held as two of 64 bits."""

    def __init__(self, low: int, high: int) -> None:
        self.registers = (low, high)

    def read(self, batch: Batch) -> Array:
        return pack([batch.get(register) for register in self.registers])

    def write(self, batch: Batch, value: Array, only: Array | None) -> None:
        for register, half in zip(self.registers, unpack(value, raw_dtype(8)), strict=True):
            batch.set(register, half, only)


class Derived(Source):
    """Other operands put through a function: `!p`, `[r+4]`, an address in another space."""

    def __init__(self, function: Any, *inputs: Source) -> None:
        self._function = function
        self._inputs = inputs
        self.registers = tuple(register for source in inputs for register in source.registers)

    def read(self, batch: Batch) -> Any:
        return self._function(*[source.read(batch) for source in self._inputs])

    def as_sum(self) -> tuple[Source, int]:
        match self._inputs:
            case base, Constant(value=term) if self._function is np.add and term.itemsize >= 4:
                return base, term.view(f"i{term.itemsize}").item()
        return self, 0


class FrameAddress(Source):
    """The local address of a variable in the running function's stack frame."""

    def __init__(self, offset: int, dtype: DType) -> None:
        self._offset = offset
        self._dtype = dtype

    def read(self, batch: Batch) -> Array:
        return (batch.wave.stack.frame.take(batch.slots, axis=0) + self._offset).astype(self._dtype)
