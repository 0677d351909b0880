"""Ops: the steps that an instruction is decoded into."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Final, final

from ptxsim.ir.operands import Meaning, Sink, Source, Target, meaning
from ptxsim.ptx.syntax import Instruction

NOWHERE: Final = Sink()


@dataclass(slots=True)
class Origin:
    """What all the ops of one instruction share."""

    instruction: Instruction
    guard: Source | None
    cost: str  # a row of the preset's cost table


@dataclass(frozen=True, slots=True)
class Ordering:
    """What a memory operation or fence means, apart from the route that it takes."""

    semantics: str = "weak"  # or relaxed, acquire, release, acq_rel, sc
    scope: str | None = None

    @property
    def acquires(self) -> bool:
        return self.semantics in ("acquire", "acq_rel", "sc")

    @property
    def releases(self) -> bool:
        return self.semantics in ("release", "acq_rel", "sc")

    @property
    def leaves_sm(self) -> bool:
        return self.scope not in (None, "cta")


WEAK: Final = Ordering()


def _nothing(*_values: object) -> None:
    pass


NOTHING: Final = meaning(_nothing)


class Op:
    """Natively, `target = meaning(warp, *sources)` in the lanes whose guard holds.

    If it has a `host` function, the meaning hands that its operands, and Python then runs
    `host(executor, warp, pc, lanes, operands)`, which may return the bits of each of the target's registers.
    """

    # Not an ABC, which would make each isinstance several times slower.
    is_pure: ClassVar[bool] = False  # touches registers only
    depends_on_others = False  # its result comes from other threads, or from the time
    polls = False  # a loop around it may be waiting for another thread
    crosses_lanes = False  # it reads the registers of lanes that may not be active
    is_written_late = False  # in timed mode a unit writes its target after it has issued
    ordering = WEAK
    host: Callable[..., Any] | None = None
    # In code that the model of ptxas has restructured
    written: "Op | None" = None  # the op of the program that it stands for
    renamed: Mapping[int, int] = {}  # where the program's registers are when it runs, if elsewhere
    turn = 0  # which copy of an unrolled loop's body it is in
    is_scaffolding = False  # it is no run of the instruction that it stands for

    def __init__(
        self, origin: Origin, meaning: Meaning, sources: Sequence[Source] = (), target: Target = NOWHERE
    ) -> None:
        self.instruction = origin.instruction
        self.guard = origin.guard
        self.merges = origin.guard is not None  # what it leaves in the lanes that it skips may yet be read
        self.cost = origin.cost
        self.meaning = meaning
        self.sources = sources
        self.target = target
        self.is_counted = False  # true for one op of each instruction
        self.is_wanted = True  # false if nothing reads its result
        self.reads = reads = set(origin.guard.registers if origin.guard else ())
        for source in sources:
            reads.update(source.registers)
        self.writes = set(target.registers)


@final
class Compute(Op):
    """A function of registers. Its meaning is not given the warp."""

    is_pure: ClassVar[bool] = True


class Action(Op):
    """Acts on the lanes' own state, or on the host, and waits for nothing."""


def only_counted(op: Op) -> Op:
    """What is left of an op that no longer does anything."""
    nothing = Compute(Origin(op.instruction, None, "none"), NOTHING)
    nothing.is_counted = op.is_counted
    return nothing


def touched_by(ops: Sequence[Op]) -> set[int]:
    registers: set[int] = set()
    for op in ops:
        registers |= op.reads
        registers |= op.writes
    return registers


def readers_of(ops: Sequence[Op]) -> dict[int, list[Op]]:
    """By register."""
    readers: dict[int, list[Op]] = {}
    for op in ops:
        for register in op.reads:
            readers.setdefault(register, []).append(op)
    return readers


def writers_of(ops: Sequence[Op]) -> dict[int, list[Op]]:
    """By register."""
    writers: dict[int, list[Op]] = {}
    for op in ops:
        for register in op.writes:
            writers.setdefault(register, []).append(op)
    return writers


def step_back(live: set[int], op: Op) -> None:
    """Turn the registers that are live after an op into those that are live before it."""
    if not op.merges:
        live -= op.writes
    live |= op.reads
