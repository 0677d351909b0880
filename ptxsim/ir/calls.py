"""Calls and returns. A function has one set of registers, which recursive calls save and restore."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from ptxsim.ir.control import Block, Terminator
from ptxsim.ir.operands import Constant, Meaning, Register, Source
from ptxsim.ir.ops import Action, Op, Origin
from ptxsim.ptx.syntax import Function, Variable


class InFrame(NamedTuple):
    """A .param variable."""

    offset: int
    size: int


class Discarded(NamedTuple):
    """The result `_`."""

    size: int


Part = Register | Constant | InFrame | Discarded
Argument = list[Part]  # or a result; a vector has several parts


def size_of(argument: Argument) -> int:
    return sum(p.size if isinstance(p, InFrame | Discarded) else max(p.type.size, 1) for p in argument)


def _registers_in(arguments: list[Argument]) -> set[int]:
    return {part.index for argument in arguments for part in argument if isinstance(part, Register)}


def _pass(op: Op, arguments: list[Argument], results: list[Argument]) -> None:
    op.reads |= _registers_in(arguments)
    op.writes |= _registers_in(results)


@dataclass(eq=False)
class Routine:
    """A decoded kernel or device function."""

    function: Function
    entry: Block
    parameters: list[Argument] = field(default_factory=list)
    results: list[Argument] = field(default_factory=list)
    frame_size: int = 0
    frame_alignment: int = 16
    # By declaration, name (or the number of one of `%r<8>`), and place in a vector
    registers: dict[tuple[Variable | None, str, int], int] = field(default_factory=dict)
    frame_offsets: dict[Variable, int] = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)

    @property
    def parameter_registers(self) -> set[int]:
        return _registers_in(self.parameters)


def signature_problem(callee: Routine, arguments: list[Argument], results: list[Argument]) -> str | None:
    for what, given, declared in (
        ("arguments", arguments, callee.parameters),
        ("results", results, callee.results),
    ):
        sizes = [list(map(size_of, each)) for each in (declared, given)]
        if sizes[0] != sizes[1]:
            return f"{callee.function.name} has {what} of {sizes[0]} bytes, not {sizes[1]}"
    return None


class Call(Terminator):
    resumes: ClassVar[bool] = True
    polls = True

    def __init__(
        self,
        origin: Origin,
        meaning: Meaning,
        callee: Routine | Source,
        arguments: list[Argument],
        results: list[Argument],
    ) -> None:
        super().__init__(origin, meaning, [callee] if isinstance(callee, Source) else [])
        _pass(self, arguments, results)
        self.callee = callee
        self.arguments = arguments
        self.results = results
        self.saves: list[int] = []


class Return(Terminator):
    def __init__(self, origin: Origin, meaning: Meaning, results: list[Argument]) -> None:
        super().__init__(origin, meaning)
        _pass(self, results, [])
        self.results = results


class SystemCall(Action):
    """A call of a function that the driver supplies."""

    only_prints = False

    def __init__(
        self, origin: Origin, meaning: Meaning, arguments: list[Argument], results: list[Argument]
    ) -> None:
        super().__init__(origin, meaning)
        _pass(self, arguments, results)
        self.arguments = arguments
        self.results = results
