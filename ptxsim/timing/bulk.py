"""Bulk copies and cluster-wide operations in timed mode."""

from collections.abc import Callable

from ptxsim.functional.bulk import CopyUnit
from ptxsim.functional.ops import Op
from ptxsim.settings import Settings
from ptxsim.timing.core.effects import Effect


class TimedCopyUnit(CopyUnit):
    def __init__(self, settings: Settings, add: Callable[[Op, Effect], None]) -> None:
        self._settings = settings
        self._add = add
