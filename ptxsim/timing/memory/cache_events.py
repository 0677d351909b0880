"""What the caches tell those who watch them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final

from ptxsim.timing.core.sync_history import SyncHistory
from ptxsim.timing.memory.requests import Request

# The levels of cache
OWN: Final = 0
GROUP: Final = 1
COHERENT: Final = 2


class StaleHit:
    """A load was served sectors that have changed in L2; perhaps not in the bytes that it asked for."""

    def __init__(
        self,
        request: Request,
        syncs: SyncHistory,
        level: int,
        line: int,
        seen: bytes,
        current: bytes,
        missed: list[Any],
        loaded_by: list[Request | None],
    ) -> None:
        self.request = request
        self.syncs = syncs  # of the reader's block
        self.level = level
        self.line = line
        self.seen = seen
        self.current = current
        self.missed = missed  # write packets, the oldest first
        self.loaded_by = loaded_by  # for each sector; None if the cache started warm


class Cause:
    """The instruction behind a cache event. A fence has no request."""

    def __init__(
        self, op: object, sm: int, block: int, warp: int, lanes: int, request: Request | None
    ) -> None:
        self.op = op
        self.sm = sm
        self.block = block
        self.warp = warp
        self.lanes = lanes
        self.request = request


class Tap:
    """Passes on what happens to some lines, each time just after it has."""

    def __init__(self, lines: set[int], tell: Callable[[str, int, int, int, Cause], None]) -> None:
        self.lines = lines
        self.tell = tell  # takes the event, level, line, sectors and cause

    def see(self, event: str, level: int, line: int, sectors: int, request: Request) -> None:
        if sectors and line in self.lines:
            tell, lanes = self.tell, request.pattern.lanes
            cause = Cause(request.op, request.sm, request.block, request.warp, lanes, request)
            tell(event, level, line, sectors, cause)
