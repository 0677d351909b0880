"""From the core's lines, sectors and requests to the user's buffers, threads and caches."""

from typing import Any, NamedTuple

import numpy as np

from ptxsim.common.arrays import Array, DType
from ptxsim.config.settings import Settings
from ptxsim.timing.core.lines import LINE_BITS, LINE_BYTES, SECTOR_BYTES
from ptxsim.timing.memory.cache_events import COHERENT, GROUP
from ptxsim.timing.memory.requests import Request


class Lanes(NamedTuple):
    """The lanes of a request that touch one line, and the bytes of it that each touches."""

    numbers: Array
    spans: Array

    @classmethod
    def of(cls, request: Request, line: int) -> "Lanes":
        pattern = request.pattern
        offsets = np.array(pattern.offsets, np.int64)
        numbers = np.flatnonzero(offsets + request.shift(line) >> LINE_BITS == 0)
        return cls(numbers, offsets[numbers, None] % LINE_BYTES + np.arange(pattern.size))

    def nearest(self, byte: int) -> int:
        """The lane that touches a byte, or comes closest. Of several, the last, whose store wins."""
        return int(self.numbers[::-1][np.abs(self.spans - byte).min(axis=1)[::-1].argmin()])


def is_number(dtype: DType) -> bool:
    return not dtype.fields and dtype.kind != "c" and SECTOR_BYTES % dtype.itemsize == 0


def element_in(line: bytes, byte: int, dtype: DType) -> Any:
    return np.frombuffer(line, dtype, 1, byte - byte % dtype.itemsize)[0]


class CacheNames:
    """An SM's own cache is its L1, unless its group shares one: then it is the L0."""

    def __init__(self, settings: Settings) -> None:
        self.has_groups = settings.group.size >= LINE_BYTES
        self._sms_in_group = settings.group.sms
        self.private = "L0 and L1" if self.has_groups else "L1"

    def level(self, level: int) -> str:
        return "L2" if level == COHERENT else "L1" if level == GROUP or not self.has_groups else "L0"

    def cache(self, level: int, sm: int) -> str:
        owner = f"group {sm // self._sms_in_group}" if level == GROUP else f"SM {sm}"
        return "L2" if level == COHERENT else f"{self.level(level)} of {owner}"
