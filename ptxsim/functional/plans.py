"""Ops that run in a row."""

from collections.abc import Sequence

from ptxsim.functional.batch import Batch
from ptxsim.functional.lone.tracing import with_replays
from ptxsim.functional.ops import Op

RUNS_BEFORE_TRACING = 32  # tracing an op takes about as long as these


def touched_by(ops: Sequence[Op]) -> set[int]:
    registers: set[int] = set()
    for op in ops:
        registers |= op.reads
        registers |= op.writes
    return registers


def step_back(live: set[int], op: Op) -> None:
    """Turn the registers that are live after an op into those that are live before it."""
    if not op.guard:
        live -= op.writes
    live |= op.reads


class Plan:
    """Ops to run in a row, each with the registers that die at it."""

    def __init__(self, ops: Sequence[Op], live: set[int]) -> None:
        """Turns `live` from the registers that are live after the ops into those that are live before."""
        self._steps: list[tuple[Op, tuple[int, ...]]] = []
        for op in reversed(ops):
            self._steps.append((op, tuple((op.reads | op.writes) - live)))
            step_back(live, op)
        self._steps.reverse()
        self._lone_steps = self._steps
        self._lone_runs = 0

    def run(self, batch: Batch) -> None:
        if batch.is_lone:
            self._lone_runs += 1
            if self._lone_runs == RUNS_BEFORE_TRACING:
                self._lone_steps = list(with_replays(self._steps))
        for op, dying in self._lone_steps if batch.is_lone else self._steps:
            op.run(batch)
            batch.forget(dying)
