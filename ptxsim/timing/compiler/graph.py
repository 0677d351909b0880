"""Ops as machine instructions, and the values that flow between them."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from ptxsim.functional.ops import Op


class Role(Enum):
    """The part that an op can play when ops are folded together."""

    OTHER = auto()
    COPY = auto()
    MODIFIER = auto()  # a negation or the like, which most instructions can apply to an operand
    EXTEND = auto()  # from 32 bits to 64, with the sign
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    SHIFT_LEFT = auto()
    UNSIGNED_DIVIDE = auto()
    LOGIC = auto()
    COMPARE = auto()


@dataclass(slots=True, eq=False)
class Value:
    """What one write puts in a register."""

    name: int  # values that must share a machine register have the same
    words: int  # 0 for a predicate
    producer: Emitted | None = None
    parts: tuple[Value, ...] | None = None  # if it has no register of its own, those that stand for it
    bits: int | None = None  # if it is a known constant
    alignment: int = 1  # a power of two that divides it
    is_immediate: bool = False
    is_uniform: bool = False  # the same in all of a warp's lanes
    is_needed: bool = False
    leaves_run: bool = False  # a later run reads it under its own name
    last_use: int = -1


class Emitted:
    """What ptxas makes of one op.

    `reads` and `writes` hold names for the scoreboard. One below `len(program.registers)` is that
    register, carried from one block to another; any other is written in one place only.
    """

    __slots__ = (
        "bank",
        "base",
        "constants",
        "cost",
        "count",
        "inputs",
        "merged_into",
        "offset",
        "op",
        "operands",
        "outputs",
        "position",
        "read_conflicts",
        "reads",
        "repeats",
        "role",
        "writes",
    )

    def __init__(self, op: Op, cost: str, count: int, repeats: int) -> None:
        self.op = op
        self.cost = cost  # a row of the cost table, or "none" if there is no instruction
        self.count = count  # machine instructions, each of which takes an issue slot
        self.repeats = repeats  # how many times in a row it pays its row of the cost table
        self.reads: list[int] = []
        self.writes: list[int] = []
        self.read_conflicts = 0  # extra cycles to read its operands, which a slow pipe hides
        self.bank = 0
        # A load that an earlier vector load does too. It is still served, but takes no time or bandwidth.
        self.merged_into: Emitted | None = None

        self.role = Role.OTHER
        self.position = 0
        self.inputs: list[Value] = []
        self.operands: list[Value] = []  # the inputs as registers
        self.outputs: list[Value] = []
        self.constants: tuple[Value, ...] = ()  # those that must first be put in registers
        self.base: Value | None = None  # an access is at this plus `offset`, if that is known
        self.offset: int | None = None

    def drop(self) -> None:
        self.cost, self.count, self.repeats = "none", 0, 0
