"""The current value of global memory, which is what L2 serves.

It is the buffers' own bytes. The undo log keeps those that a launch changes, so a line that was read
before any change needs no copy: it is `UNCHANGED`, in L1 as in L2. That is never so where the host can write.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final, final

from librt.vecs import append, vec
from mypy_extensions import i32, i64

from ptxsim.timing.core.lines import LINE_BITS, LINE_BYTES, PAGE_BITS, PAGE_LINES
from ptxsim.timing.memory.l2_contents import Tags

UNCHANGED: Final = b""

# Who may hold a private copy of a line, unless it is one L1
_NOBODY: Final = -1
SEVERAL: Final = -2

_STRETCH_BITS: Final = 9
_STRETCH_LINES: Final = 1 << _STRETCH_BITS


@final
class Readers:
    """Which L1 has read each line of a buffer. A stretch of lines that none has read takes no room."""

    def __init__(self, first_line: i64) -> None:
        self._first_line = first_line
        self._stretches = vec[vec[i32]]()

    def note(self, line: i64, cache: i64) -> None:
        number = line - self._first_line >> _STRETCH_BITS
        while number >= len(self._stretches):
            self._stretches = append(self._stretches, vec[i32]())
        if not len(self._stretches[number]):
            self._stretches[number] = vec[i32]([_NOBODY] * _STRETCH_LINES)
        reader = i64(SEVERAL) if self.include_another(line, cache) else cache
        self._stretches[number][line & _STRETCH_LINES - 1] = i32(reader)

    def include_another(self, line: i64, cache: i64) -> bool:
        number = line - self._first_line >> _STRETCH_BITS
        if number >= len(self._stretches) or not len(self._stretches[number]):
            return False
        return i64(self._stretches[number][line & _STRETCH_LINES - 1]) not in (_NOBODY, cache)


@final
class Region:
    """One buffer. Lines are numbered in the whole address space. The first write calls `open_undo_log`."""

    def __init__(self, buffer: Any, tags: Tags, open_undo_log: Callable[[Any], Any]) -> None:
        self.buffer: Final = buffer
        self.first_line: i64 = buffer.base >> LINE_BITS
        self.tags = tags
        self.readers: Final = Readers(self.first_line)
        self.home: i64 = buffer.home
        self._is_live: bool = buffer.is_shared_with_host
        self.is_written = self._is_live
        self.has_outside_writes = self._is_live  # by the host or by a copy, which no packet tells of
        self._address: i64 = buffer.host_address
        self._current: Final[memoryview] = buffer.data.data
        self._open_undo_log = open_undo_log
        self._undo_log: Any = None
        self._changed = vec[i64]()  # by page, a bit for each line
        self._missed: dict[int, dict[bytes, Any]] = {}  # by line, and then by mask

    def has_changed(self, line: i64) -> bool:
        if self._is_live:
            return True
        page = line - self.first_line >> PAGE_BITS
        return page < len(self._changed) and self._changed[page] >> (line & PAGE_LINES - 1) & 1 != 0

    def snapshot(self, line: i64) -> bytes:
        return self.value(line) if self.has_changed(line) else UNCHANGED

    def value(self, line: i64) -> bytes:
        return self._line_in(self._current, line)

    def spelled_out(self, line: i64, snapshot: bytes) -> bytes:
        if len(snapshot):
            return snapshot
        return self._line_in(self._undo_log.saved.data if self.has_changed(line) else self._current, line)

    def _line_in(self, memory: memoryview, line: i64) -> bytes:
        start = line - self.first_line << LINE_BITS
        data = memory[start : start + LINE_BYTES].tobytes()
        return data if len(data) == LINE_BYTES else data.ljust(LINE_BYTES, b"\0")

    def address_for_writing(self, line: i64) -> i64:
        """Where the line really is."""
        if not self._is_live:
            self._note_change(line)
        return self._address + (line - self.first_line << LINE_BITS)

    def note_copy(self, offset: i64, size: i64) -> None:
        """It is about to write some bytes."""
        self.has_outside_writes = True
        if not self._is_live:
            for line in range(offset >> LINE_BITS, offset + size + LINE_BYTES - 1 >> LINE_BITS):
                self._note_change(self.first_line + line)

    def _note_change(self, line: i64) -> None:
        page = line - self.first_line >> PAGE_BITS
        while page >= len(self._changed):
            self._changed = append(self._changed, 0)
        if not self._changed[page]:
            if not self.is_written:
                open_undo_log = self._open_undo_log
                self._undo_log, self.is_written = open_undo_log(self.buffer), True
            self._undo_log.save(page)
        self._changed[page] |= i64(1) << (line & PAGE_LINES - 1)

    def note_missed(self, line: i64, mask: bytes, write: object) -> object:
        """A write has changed a line that a private cache may hold. Returns the last one of its shape."""
        by_mask = self._missed.setdefault(line, {})
        previous, by_mask[mask] = by_mask.pop(mask, None), write
        return previous

    def missed(self, line: i64) -> list[Any]:
        """The latest write of each shape that a private copy of the line may lack, the oldest first."""
        by_mask = self._missed.get(line)
        return [] if by_mask is None else list(by_mask.values())

    def close(self) -> None:
        self._missed.clear()  # the writes refer back to the region
