"""Decoded instructions, ready to run on a batch."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Final, final

from mypy_extensions import mypyc_attr

from ptxsim.functional.batch import Batch
from ptxsim.functional.lanes import all_of, any_of
from ptxsim.functional.operands import Source, Target
from ptxsim.ptx.syntax import Instruction
from ptxsim.ptx.types import Array


@mypyc_attr(native_class=False)
@dataclass(slots=True)
class Origin:
    """What all the ops of one instruction share."""

    instruction: Instruction
    guard: Source | None
    cost: str  # a row of the preset's cost table


@mypyc_attr(native_class=False)
@dataclass(frozen=True)  # with slots, Python 3.14 trips over compiled properties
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


@mypyc_attr(allow_interpreted_subclasses=True)
class Op:
    # Not an ABC, which would make each isinstance several times slower.
    is_pure: ClassVar[bool] = False  # touches registers only, so it may run later than its place
    is_served = False  # in timed mode its result comes from the timing model
    polls = False  # a loop around it may be waiting for another thread
    ordering = WEAK

    def __init__(
        self, origin: Origin, sources: Iterable[Source] = (), targets: Iterable[Target] = ()
    ) -> None:
        self.instruction = origin.instruction
        self.guard = origin.guard
        self.cost = origin.cost
        self.is_counted = False  # true for one op of each instruction
        self.is_wanted = True  # false if nothing reads its result
        self.reads = reads = set(origin.guard.registers if origin.guard else ())
        self.writes: set[int] = set()
        for source in sources:
            reads.update(source.registers)
        for target in targets:
            self.writes.update(target.registers)

    def run(self, batch: Batch) -> None:
        guard = self.guard.read(batch) if self.guard else None
        if guard is None or all_of(guard):
            self.perform(batch, None)
        elif any_of(guard):
            self.perform(batch, guard)

    @abstractmethod
    def perform(self, batch: Batch, only: Array | None) -> None:
        """Run in the batch's lanes; if `only` is given, in those of them that it flags."""


@final
class Compute(Op):
    """A function of registers."""

    is_pure: ClassVar[bool] = True

    def __init__(
        self, origin: Origin, function: Callable[..., Any], sources: list[Source], target: Target
    ) -> None:
        super().__init__(origin, sources, [target])
        self.function = function
        self.sources = sources
        self.target = target

    def perform(self, batch: Batch, only: Array | None) -> None:
        result = self.function(*[source.read(batch) for source in self.sources])
        self.target.write(batch, result, only)


class Action(Op):
    """An instruction that acts on the lanes' own state, or on the host, and waits for nothing."""

    def __init__(
        self,
        origin: Origin,
        function: Callable[..., Any],
        sources: Sequence[Source] = (),
        target: Target | None = None,
    ) -> None:
        super().__init__(origin, sources, [target] if target else [])
        self._function = function
        self._sources = sources
        self._target = target

    def perform(self, batch: Batch, only: Array | None) -> None:
        active = batch.narrowed(only)
        if active is None or active.any():
            result = self._function(self, batch, active, *[s.read(batch) for s in self._sources])
            if self._target:
                self._target.write(batch, result, only)
