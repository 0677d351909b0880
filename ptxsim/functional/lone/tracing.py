"""Turns integer instructions into a replay, by calling their functions with stand-ins for the arrays.

So an instruction's meaning is still written once. One that the stand-ins refuse stays with NumPy.
"""

from collections.abc import Iterator
from itertools import groupby

from ptxsim.functional.lone.replay import Read, Replay, Step
from ptxsim.functional.lone.stand_ins import StandIn, recorded, stand_in
from ptxsim.functional.operands import Constant, Register, Source
from ptxsim.functional.ops import Compute, Op

Entry = tuple[Op, tuple[int, ...]]  # of a plan: an op, and the registers that die at it


class _Recording:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._read: dict[int, StandIn] = {}
        self.written: dict[int, StandIn] = {}

    def add(self, op: Op) -> bool:
        """Say whether it could be recorded."""
        if not isinstance(op, Compute) or op.guard or not isinstance(op.target, Register):
            return False
        try:
            bits = op.target.as_held(op.function(*map(self._value_of, op.sources)))
            self.written[op.target.index] = stand_in(self.steps, bits, bits.dtype).view(op.target.held)
        except Exception:  # NumPy has many ways to refuse an object that is no array
            return False
        return True

    def _value_of(self, source: Source) -> object:
        if isinstance(source, Constant):
            return source.value
        if not isinstance(source, Register):
            raise TypeError("only registers and constants are recorded")
        index = source.index
        if index not in self.written and index not in self._read:
            self._read[index] = recorded(self.steps, Read(index), source.held)
        return source.as_typed(self.written[index] if index in self.written else self._read[index])


def with_replays(entries: list[Entry]) -> Iterator[Entry]:
    """Each run of ops that can be recorded becomes one replay."""
    for is_recorded, run in groupby(entries, lambda entry: _Recording().add(entry[0])):
        if is_recorded:
            yield _replay_of(list(run))
        else:
            yield from run


def _replay_of(run: list[Entry]) -> Entry:
    recording, dead = _Recording(), set[int]()
    for op, dying in run:
        recording.add(op)
        dead = dead - op.writes | set(dying)
    writes = {register: value.place for register, value in recording.written.items() if register not in dead}
    return Replay(run[0][0].instruction, recording.steps, writes), tuple(dead)
