"""Warpgroup multiplies in timed mode."""

from collections.abc import Callable

from ptxsim.functional.ops import Op
from ptxsim.functional.tensor.unit import TensorUnit
from ptxsim.settings import Settings
from ptxsim.timing.core.effects import Effect


class TimedTensorUnit(TensorUnit):
    def __init__(self, settings: Settings, add: Callable[[Op, Effect], None]) -> None:
        self._settings = settings
        self._add = add
