"""Where a launch is told to stop, and where it has."""

from itertools import pairwise
from math import prod
from pathlib import Path
from typing import Literal, NamedTuple

from ptxsim.common.errors import Error, natural, suggestion
from ptxsim.common.results import Finding
from ptxsim.functional.codegen.executable import Executable
from ptxsim.functional.lanes import WARP_SIZE
from ptxsim.functional.launch import Launch
from ptxsim.ptx.syntax import Instruction, Module, Shape

Coordinates = int | tuple[int, ...] | list[int]
Reason = Literal["start", "breakpoint", "watch", "step", "finding", "interrupt", "end"]


class Stop(NamedTuple):
    """`line` is that of the PTX, and None if the thread is not running."""

    reason: Reason
    cycle: int
    block: Shape
    thread: Shape
    line: int | None
    source: str | None
    message: str
    finding: Finding | None = None


class ThreadId(NamedTuple):
    block: int  # as the launch numbers them
    thread: int

    @property
    def lane(self) -> int:
        return self.thread % WARP_SIZE

    def warp_in(self, launch: Launch) -> int:
        return self.block * launch.warps_per_block + self.thread // WARP_SIZE


class Breakpoint(NamedTuple):
    pcs: frozenset[int]
    block: int | None
    thread: int | None

    def lanes_in(self, launch: Launch, warp: int) -> int:
        """Those that it is for."""
        block, number = divmod(warp, launch.warps_per_block)
        if self.block not in (None, block):
            return 0
        if self.thread is None:
            return (1 << WARP_SIZE) - 1
        return (self.thread // WARP_SIZE == number) << self.thread % WARP_SIZE


def block_number(launch: Launch, given: Coordinates) -> int:
    position = _position("block", given, launch.grid)
    outer, inner = zip(*map(divmod, position, launch.cluster), strict=True)
    return _flat(outer, launch.clusters) * launch.blocks_per_cluster + _flat(inner, launch.cluster)


def thread_number(launch: Launch, given: Coordinates) -> int:
    return _flat(_position("thread", given, launch.block), launch.block)


def _position(what: str, given: Coordinates, shape: Shape) -> tuple[int, ...]:
    numbers = [natural(f"a {what}", each) for each in (given if isinstance(given, tuple | list) else [given])]
    position = (*numbers, 0, 0, 0)[:3]
    if len(numbers) > len(shape) or any(at >= size for at, size in zip(position, shape, strict=True)):
        last = ",".join(str(size - 1) for size in shape).removesuffix(",0").removesuffix(",0")
        raise Error(f"there is no {what} {','.join(map(str, numbers))}: the last is {last}")
    return position


def _flat(position: tuple[int, ...], shape: Shape) -> int:
    return sum(at * prod(shape[:axis]) for axis, at in enumerate(position))


def instruction_starts(executable: Executable) -> dict[int, int]:
    """The PC of the first op of each instruction, with a number for its basic block or its unrolled turn."""
    starts: dict[int, int] = {}
    for block, end in pairwise([*executable.blocks, len(executable.ops)]):
        first: dict[tuple[Instruction, int], int] = {}
        for pc, op in enumerate(executable.lowered[block:end], block):
            if not op.is_scaffolding:
                start = first.setdefault((op.instruction, op.turn), pc)
                if executable.ops[pc].is_counted:  # or else it may only be a jump to the next block
                    starts[start] = block + op.turn
    return starts


def pcs_at(executable: Executable, starts: dict[int, int], place: int | str) -> tuple[frozenset[int], str]:
    """Where a line begins in each basic block, and its name. One with no code stands for the next."""
    module = executable.program.module
    file, _, number = str(place).strip().rpartition(":")
    if not (number.isascii() and number.isdecimal() and len(number) < 10):
        raise Error(f"{place} is no line: write LINE for the PTX, or FILE:LINE for the source")
    file = "" if Path(file).name == Path(module.path).name else Path(file).name
    lines = {pc: _lines_of(module, executable.ops[pc].instruction, file) for pc in sorted(starts)}
    known = {line for each in lines.values() for line in each}
    if not known:
        files = sorted(module.files.values())
        hint = suggestion(file, files) if files else "; compile it with -lineinfo"
        raise Error(f"the kernel has no code from {file}{hint}")
    if (line := min((line for line in known if line >= int(number)), default=None)) is None:
        raise Error(f"the kernel's code ends on line {max(known)}{f' of {file}' * bool(file)}")
    by_block = {starts[pc]: pc for pc in reversed(lines) if line in lines[pc]}
    return frozenset(by_block.values()), f"{file or Path(module.path).name}:{line}"


def _lines_of(module: Module, instruction: Instruction, file: str) -> list[int]:
    if not file:
        return [instruction.line]
    return [frame.number for frame in module.frames(instruction) if frame.file == file]
