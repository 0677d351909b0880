"""The syntax tree of a PTX module."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import NamedTuple

from ptxsim.common.errors import PtxError, printable
from ptxsim.ptx.types import Type

Shape = tuple[int, int, int]
Span = tuple[int, int]  # where a statement starts and ends in `Module.text`

ALL_BYTES = -1
_MANY_STATEMENTS = 10_000


class BadStatement(Exception):
    """A fault in one statement. Whoever knows its line turns it into a PtxError."""


class Unsigned(int):
    """An integer constant of type .u64. A plain int is an .s64."""


@dataclass(frozen=True, slots=True)
class Single:
    """A constant written as 0f and eight hex digits, which keeps its exact bits."""

    bits: int


@dataclass(slots=True, unsafe_hash=True)  # never changed, but freezing would make it slow to build
class Symbol:
    name: str
    offset: int = 0
    prefix: str = ""  # ! or -
    generic: bool = False
    byte: int | None = None  # the byte that an initialiser's mask picks

    @property
    def has_operators(self) -> bool:
        """Whether it is more than a name plus a constant."""
        return self.prefix != "" or self.generic or self.byte is not None

    @property
    def is_plain(self) -> bool:
        return not (self.offset or self.prefix or self.generic) and self.byte is None


@dataclass(frozen=True, slots=True)
class Element:
    array: str
    index: Operand


@dataclass(frozen=True, slots=True)
class Pair:
    """Two destinations, as in `d|p`."""

    first: Operand
    second: Operand


@dataclass(frozen=True, slots=True)
class Vector:
    items: list[Operand]


@dataclass(frozen=True, slots=True)
class Address:
    items: list[Operand]
    is_unified: bool = False


@dataclass(frozen=True, slots=True)
class Group:
    """A list in parentheses: the arguments or the results of a call."""

    items: list[Operand]


Operand = int | float | Single | Symbol | Element | Pair | Vector | Address | Group


@dataclass(frozen=True, slots=True)
class Location:
    """A place in the source that the PTX was compiled from."""

    file: int
    line: int
    inlined_at: Location | None


class SourceLine(NamedTuple):
    file: str  # with no folder
    number: int

    def __str__(self) -> str:
        return f"{printable(self.file)}:{self.number}"


@dataclass(slots=True, eq=False)
class Instruction:
    line: int
    location: Location | None
    guard: Symbol | None
    name: str  # the opcode and its modifiers
    operands: list[Operand]
    used_bytes: int = ALL_BYTES  # of a load that the compiler widened, a bit for each that the program reads
    span: Span | None = None
    forbids_unrolling: bool = False  # of the loop that it heads

    def used_parts(self, size: int, start: int = 0) -> list[range]:
        """The used ones among `size` bytes, as the fewest aligned parts whose sizes are powers of two."""
        every = (1 << size) - 1
        used, half = self.used_bytes >> start & every, size // 2
        if used in (0, every):
            return [range(start, start + size)] if used else []
        return self.used_parts(half, start) + self.used_parts(half, start + half)


@dataclass(slots=True, eq=False)
class Label:
    line: int
    name: str
    span: Span | None = None


@dataclass(slots=True, eq=False)
class TargetList:
    """The labels of an indexed branch, or the callees of an indirect call."""

    line: int
    name: str
    targets: list[str]
    is_for_calls: bool
    span: Span | None = None


@dataclass(slots=True, eq=False)
class Prototype:
    """The signature of an indirect call."""

    line: int
    name: str
    results: list[Variable]
    parameters: list[Variable]
    span: Span | None = None


@dataclass(slots=True, eq=False)
class Variable:
    line: int
    name: str
    space: str
    type: Type
    vector: int
    alignment: int
    dimensions: list[int]  # the first is 0 if the size was left open
    copies: int | None  # the N of name<N>
    initialiser: Operand | None
    is_pointer: bool
    is_extern: bool
    is_managed: bool = False
    span: Span | None = None  # of the whole declaration, which may declare others too

    @property
    def size(self) -> int:
        return self.type.size * self.vector * prod(self.dimensions)


@dataclass(slots=True, eq=False)
class Scope:
    statements: list[Statement]
    span: Span | None = None


Statement = Instruction | Label | TargetList | Prototype | Variable | Scope


@dataclass(slots=True, eq=False)
class Function:
    line: int
    name: str
    is_kernel: bool
    results: list[Variable]
    parameters: list[Variable]
    tuning: dict[str, list[int]]
    body: Scope | None
    forbids_unrolling: bool = False

    def launched_as(self, grid: Shape, block: Shape) -> tuple[Shape, Shape]:
        """The grid of blocks, and the block, that a launch with these shapes runs.

        With .blocksareclusters its grid counts clusters, and CUDA leaves its block at one thread.
        """
        if "blocksareclusters" not in self.tuning:
            return grid, block
        x, y, z = _shape(self.tuning["reqnctapercluster"])
        threads = _shape(self.tuning["reqntid"]) if block == (1, 1, 1) else block
        return (grid[0] * x, grid[1] * y, grid[2] * z), threads


def shape_text(shape: Shape) -> str:
    """As the command line takes it."""
    return ",".join(map(str, shape)).removesuffix(",1").removesuffix(",1")


def _shape(sizes: list[int]) -> Shape:
    x, y, z, *_ = *sizes, 1, 1
    return x, y, z


@dataclass(eq=False)
class Module:
    path: str
    text: str  # with plain line ends
    version: str = ""
    target: str = ""
    is_debug: bool = False
    files: dict[int, str] = field(default_factory=dict)  # with no folders
    paths: dict[str, str] = field(default_factory=dict)  # of those files, as the compiler recorded them
    is_trusted: bool = False  # it is part of a program that is being run, so it may name any source file
    variables: dict[str, Variable] = field(default_factory=dict)
    functions: dict[str, Function] = field(default_factory=dict)
    linkage: dict[str, str] = field(default_factory=dict)  # of definitions that other modules may use
    registers: dict[str, int] = field(default_factory=dict)  # by kernel, if machine code came with the PTX
    source: str = ""  # the text as it was saved; bytes that are not UTF-8 are kept by surrogateescape
    pragmas: dict[Statement, list[Span]] = field(default_factory=dict)  # used_bytes_mask, by what follows it

    @property
    def kernels(self) -> list[Function]:
        return [f for f in self.functions.values() if f.is_kernel and f.body]

    def kernel(self, name: str) -> Function:
        found = self.functions.get(name)
        if not (found and found.is_kernel and found.body):
            names = ", ".join(kernel.name for kernel in self.kernels)
            raise PtxError(f"{self.path} has no kernel {name}; it has {names or 'none'}")
        return found

    @cached_property
    def is_large(self) -> bool:
        return self.text.count(";") > _MANY_STATEMENTS

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    def quote(self, line: int) -> str:
        """The code on a line, tidied for a message."""
        code = " ".join(self.lines[line - 1].partition("//")[0].split())
        return printable(code if len(code) <= 100 else f"{code[:97]}...")

    def error(self, line: int, problem: object) -> PtxError:
        return PtxError(f"{printable(self.path)}:{line}: {problem}")

    @property
    def is_compiled(self) -> bool:
        """Whether it was taken from a binary or a .cu file, and has no file of its own."""
        return self.path.endswith("[ptx]")

    def frames(self, instruction: Instruction) -> list[SourceLine]:
        """The CUDA or Python line of an instruction, and then each that it was inlined into."""
        frames = []
        location = instruction.location
        while location:
            if location.file in self.files and location.line:
                frames.append(SourceLine(self.files[location.file], location.line))
            location = location.inlined_at
        return frames

    def own_line(self, instruction: Instruction) -> SourceLine | None:
        """The innermost frame in the user's file, which is taken to be that of the outermost."""
        frames = self.frames(instruction)
        return next((frame for frame in frames if frame.file == frames[-1].file), None)

    def source_of(self, instruction: Instruction) -> str | None:
        if not (own := self.own_line(instruction)):
            return None
        frames = dict.fromkeys([self.frames(instruction)[0], own])
        return " from ".join(f"{file}:{line}" for file, line in frames)

    def where(self, instruction: Instruction) -> str:
        source = self.source_of(instruction)
        return printable(f"{self.path}:{instruction.line}" + (f" ({source})" if source else ""))
