"""Calls and returns. A function has one set of registers, which recursive calls save and restore."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from ptxsim.functional.batch import Batch, Move
from ptxsim.functional.control import Terminator, group_by
from ptxsim.functional.lanes import spread, to_flags
from ptxsim.functional.operands import Source
from ptxsim.functional.ops import Op, Origin
from ptxsim.functional.parcels import Parcel
from ptxsim.functional.stack import MAX_CALL_DEPTH, Threads
from ptxsim.ptx.syntax import Function
from ptxsim.ptx.types import Array

if TYPE_CHECKING:
    from ptxsim.functional.blocks import Block


@dataclass(eq=False)
class Routine:
    """A decoded kernel or device function."""

    function: Function
    entry: Block
    parameters: list[Parcel] = field(default_factory=list)
    results: list[Parcel] = field(default_factory=list)
    frame_size: int = 0
    frame_alignment: int = 16
    calls: list[Call] = field(default_factory=list)


def signature_problem(callee: Routine, arguments: list[Parcel], results: list[Parcel]) -> str | None:
    for what, given, declared in (
        ("arguments", arguments, callee.parameters),
        ("results", results, callee.results),
    ):
        sizes = [[parcel.size for parcel in parcels] for parcels in (declared, given)]
        if sizes[0] != sizes[1]:
            return f"{callee.function.name} has {what} of {sizes[0]} bytes, not {sizes[1]}"
    return None


class Call(Terminator):
    resumes = True

    def __init__(
        self, origin: Origin, callee: Routine | Source, arguments: list[Parcel], results: list[Parcel]
    ) -> None:
        super().__init__(origin, [*arguments, *([callee] if isinstance(callee, Source) else [])], results)
        self.polls = True
        self.callee = callee
        self.arguments = arguments
        self.results = results
        self.number = 0  # its place in the program's list of calls
        self.saves: list[int] = []

    def transfer(self, batch: Batch, lanes: Array) -> list[Move]:
        if isinstance(self.callee, Routine):
            groups = [(self.callee, lanes)]
        else:
            pointers = group_by(self.callee.read(batch), lanes)
            groups = [(self._callee_at(batch, *group), group[1]) for group in pointers]
        arguments = [argument.read(batch) for argument in self.arguments]
        for callee, chosen in groups:
            self._enter(batch, callee, to_flags(chosen), arguments)
        batch.write_back()
        return [(callee.entry, chosen) for callee, chosen in groups]

    def _callee_at(self, batch: Batch, pointer: int, lanes: Array) -> Routine:
        callee = batch.wave.launch.program.routine_at.get(pointer)
        if callee is None:
            problem = f"calls address {pointer:#x}, which is no function of this module"
        elif mismatch := signature_problem(callee, self.arguments, self.results):
            problem = f"calls through a pointer of the wrong type: {mismatch}"
        else:
            return callee
        raise batch.wave.fault_in("trap", self, batch, to_flags(lanes), problem)

    def _enter(self, batch: Batch, callee: Routine, active: Array, arguments: list[Array]) -> None:
        stack, threads = batch.wave.stack, threads_of(batch, active)
        if stack.depth[threads].max() >= MAX_CALL_DEPTH:
            problem = f"calls {callee.function.name} past the call depth limit of {MAX_CALL_DEPTH}"
            deepest = active & (stack.depth[batch.slots] >= MAX_CALL_DEPTH)
            raise batch.wave.fault_in("trap", self, batch, deepest, problem)
        stack.save("call", threads, np.array(self.number, np.int32))
        stack.save("frame", threads, stack.frame[threads].astype(np.int32))
        stack.save("top", threads, stack.top[threads].astype(np.int32))
        for register in self.saves:
            stack.save(register, threads, spread(batch.get(register), batch.size)[active])
        stack.frame[threads] = grow_stack(self, batch, active, callee.frame_size, callee.frame_alignment)
        stack.depth[threads] += 1
        for parameter, value in zip(callee.parameters, arguments, strict=True):
            parameter.write(batch, value, active)

    def resume(self, batch: Batch, active: Array, results: list[Array]) -> None:
        stack, threads = batch.wave.stack, threads_of(batch, active)
        stack.frame[threads] = stack.saved("frame", threads)
        stack.top[threads] = stack.saved("top", threads)
        for register in self.saves:
            value = spread(batch.get(register), batch.size).copy()
            value[active] = stack.saved(register, threads)
            batch.set(register, value)
        for result, value in zip(self.results, results, strict=True):
            result.write(batch, value, active)


class Return(Terminator):
    def __init__(self, origin: Origin, results: list[Parcel]) -> None:
        super().__init__(origin, results)
        self._results = results

    def transfer(self, batch: Batch, lanes: Array) -> list[Move]:
        stack, active = batch.wave.stack, to_flags(lanes)
        threads = threads_of(batch, active)
        results = [result.read(batch) for result in self._results]
        stack.depth[threads] -= 1
        numbers = np.zeros(active.shape, np.int32)
        numbers[active] = stack.saved("call", threads)
        moves = []
        for number, chosen in group_by(numbers, lanes):
            call = batch.wave.launch.program.calls[number]
            call.resume(batch, to_flags(chosen), results)
            moves.append((call.next, chosen))
        batch.write_back()
        return moves


def grow_stack(op: Op, batch: Batch, active: Array, size: int | Array, alignment: int) -> Array:
    """Add `size` bytes to the stack of each active lane, and return their addresses."""
    stack, threads = batch.wave.stack, threads_of(batch, active)
    starts: Array = stack.top[threads] + -stack.top[threads] % alignment
    if (too_large := starts + size > stack.capacity).any():
        guilty = active.copy()
        guilty[active] = too_large
        raise batch.wave.fault_in(
            "trap", op, batch, guilty, f"overflows its stack of {stack.capacity >> 10} KiB"
        )
    stack.raise_top(threads, starts + size)
    return starts


def threads_of(batch: Batch, active: Array) -> Threads:
    rows, lanes = np.nonzero(active)
    return batch.slots[rows], lanes
