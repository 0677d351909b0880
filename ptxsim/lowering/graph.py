"""Ops as machine instructions, and the values that flow between them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from ptxsim.ir.ops import Op

# The part that an op can play when ops are folded together. Not an Enum, whose members are slow to look up.
Role = Literal[
    "other",
    "copy",
    "modifier",  # a negation or the like, which most instructions can apply to an operand
    "extend",  # from 32 bits to 64, with the sign
    "add",
    "subtract",
    "multiply",
    "wide_multiply_add",
    "shift_left",
    "unsigned_divide",
    "logic",
    "compare",
]


@dataclass(slots=True, eq=False)
class Value:
    """What one write puts in a register."""

    name: int  # values that must share a machine register have the same
    words: int  # 0 for a predicate
    producer: LoweredOp | None = None
    parts: tuple[Value, ...] | None = None  # if it has no register of its own, those that stand for it
    bits: int | None = None  # if it is a known constant
    alignment: int = 1  # a power of two that divides it
    is_immediate: bool = False
    is_uniform: bool = False  # the same in all of a warp's lanes
    is_needed: bool = False
    is_needed_whole: bool = False  # or else only as an address that has one word
    leaves_run: bool = False  # a later run reads it under its own name
    last_use: int = -1


@dataclass(slots=True, eq=False)
class LoweredOp:
    """What ptxas makes of one op.

    `reads` and `writes` hold names for the scoreboard. One below `len(program.registers)` is that
    register, carried from one block to another; any other is written in one place only.
    """

    op: Op
    cost: str  # a row of the cost table, or "none" if there is no instruction
    count: int  # machine instructions, each of which takes an issue slot
    repeats: int  # how many times in a row it pays its row of the cost table
    position: int = 0
    reads: Sequence[int] = ()
    writes: Sequence[int] = ()
    read_conflicts: int = 0  # extra cycles to read its operands, which a slow pipe hides
    bank: int = 0
    delay: int = 0  # beyond the latency of its row
    temporaries: int = 0  # words that a long sequence needs while it runs
    is_guard: bool = False  # its result guards an instruction, which has to have it early
    is_hoisted: bool = False  # out of its loop
    branches: bool = False  # its sequence does, so its warp goes on only when that has ended
    rejoins: bool = False  # it is the first where paths meet, and pays for gathering the lanes
    spills: int = 0  # words that go to local memory and back to make room for it
    # A load that an earlier one does too. It is still served, but takes no issue slot.
    merged_into: LoweredOp | None = None

    role: Role = "other"
    inputs: list[Value] = field(default_factory=list)
    operands: Sequence[Value] = ()  # the inputs as registers
    outputs: list[Value] = field(default_factory=list)
    constants: Sequence[Value] = ()  # those that must first be put in registers
    base: Value | None = None  # an access is at this plus `offset`, if that is known
    offset: int | None = None
    pointers: frozenset[int] = frozenset()  # the parameters that its address comes from, if they are trusted

    def drop(self) -> None:
        self.cost, self.count, self.repeats = "none", 0, 0

    def merge_into(self, first: LoweredOp) -> None:
        self.merged_into, self.count, self.repeats = first, 0, 0


def immediate(bits: int) -> Value:
    return Value(-1, 0, None, (), bits, bits & -bits or 1 << 64, True)


def registers_of(values: list[Value]) -> tuple[Value, ...]:
    return tuple(
        {part: None for value in values for part in ((value,) if value.parts is None else value.parts)}
    )


def are_immediate(values: list[Value]) -> bool:
    return all(value.is_immediate for value in values)


def are_uniform(values: list[Value]) -> bool:
    return all(value.is_uniform or value.parts == () for value in values)


def as_declared(op: Op, position: int = 0) -> LoweredOp:
    count = int(op.cost != "none")
    return LoweredOp(op, op.cost, count, count, position)
