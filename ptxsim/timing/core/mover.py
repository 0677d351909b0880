"""Moves a request's bytes, at the moment when it reaches the cache that has them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final, final

from mypy_extensions import i64

from ptxsim.timing.core.coalescer import AccessPattern


@final
class Mover:
    """`native` is functional/memory/service.py's `serve`. `found` views the words that a transfer found."""

    def __init__(
        self, native: Callable[..., Any], found: memoryview, line: memoryview, line_address: i64
    ) -> None:
        self._native = native
        self._found: Final = found
        self._line: Final = line
        self._line_address = line_address
        self.has_changed_nothing = False  # in L2, since someone set this

    def move(
        self,
        transfer: bytes,
        warp: object,
        address: i64,
        pattern: AccessPattern,
        data: bytes,
        lanes: i64,
        receives: bool,
    ) -> None:
        """Act at the access's offsets from an address. If it `receives`, the op's registers are written."""
        native = self._native
        native(transfer, warp, address, pattern.packed(), data, lanes, receives)

    def hold_line(self, contents: bytes) -> i64:
        """Return the address of a copy of a line, which lasts until the next call."""
        self._line[:] = contents
        return self._line_address

    def line(self) -> bytes:
        return self._line.tobytes()

    def found(self) -> bytes:
        return self._found.tobytes()
