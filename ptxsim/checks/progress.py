"""Tells the caller how far a launch has come."""

from collections.abc import Callable
from time import monotonic

from ptxsim.functional.batch import Batch
from ptxsim.functional.blocks import Block
from ptxsim.functional.engine import Engine, Observer

_SECONDS_BETWEEN_CALLS = 0.1


class ProgressWatch(Observer):
    def __init__(self, tell: Callable[[int, int], None]) -> None:
        self._tell = tell
        self._due = 0.0

    def on_block(self, engine: Engine, batch: Batch, block: Block) -> None:
        if monotonic() >= self._due:
            self._due = monotonic() + _SECONDS_BETWEEN_CALLS
            self._tell(engine.blocks_finished, engine.warp_instructions)
