"""The current value of global memory, which is what L2 serves.

A launch leaves its buffers alone until it has succeeded, and keeps the pages that it changes apart.
So a line that nothing has changed needs no copy anywhere: it is `UNCHANGED`, in L1 as in L2.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Final, final

from librt.vecs import append, vec
from mypy_extensions import i16, i64

from ptxsim.timing.core.l2_contents import Tags
from ptxsim.timing.core.lines import LINE_BITS, LINE_BYTES, PAGE_BITS, PAGE_BYTES, PAGE_LINES

if TYPE_CHECKING:
    from ptxsim.timing.core.packets import WritePacket

UNCHANGED: Final = b""

# Who may hold a private copy of a line, unless it is one SM
_NOBODY: Final = -1
SEVERAL: Final = -2

_STRETCH_BITS: Final = 9
_STRETCH_LINES: Final = 1 << _STRETCH_BITS


@final
class Readers:
    """Which SM has read each line of a buffer. A stretch of lines that none has read takes no room."""

    def __init__(self, first_line: i64) -> None:
        self._first_line = first_line
        self._stretches = vec[vec[i16]]()

    def note(self, line: i64, sm: i64) -> None:
        number = line - self._first_line >> _STRETCH_BITS
        while number >= len(self._stretches):
            self._stretches = append(self._stretches, vec[i16]())
        if not len(self._stretches[number]):
            self._stretches[number] = vec[i16]([_NOBODY] * _STRETCH_LINES)
        reader: i64 = SEVERAL if self.include_another(line, sm) else sm
        self._stretches[number][line & _STRETCH_LINES - 1] = i16(reader)

    def include_another(self, line: i64, sm: i64) -> bool:
        number = line - self._first_line >> _STRETCH_BITS
        if number >= len(self._stretches) or not len(self._stretches[number]):
            return False
        return i64(self._stretches[number][line & _STRETCH_LINES - 1]) not in (_NOBODY, sm)


@final
class Page:
    """A page that has been written."""

    def __init__(self, initial: bytes, is_open_to_host: bool) -> None:
        self.values = bytearray(initial)
        self.initial = initial if is_open_to_host else b""  # tells the launch's writes from the host's
        self.changed: i64 = 0  # a bit for each line

    def snapshot(self, line: i64) -> bytes:
        if not self.changed >> (line & PAGE_LINES - 1) & 1:
            return UNCHANGED
        start = (line & PAGE_LINES - 1) << LINE_BITS
        return bytes(self.values[start : start + LINE_BYTES])


@final
class Region:
    """One buffer. Lines are numbered in the whole address space."""

    def __init__(self, buffer: object, base: i64, original: memoryview, tags: Tags) -> None:
        self.buffer = buffer
        self.first_line = base >> LINE_BITS
        self.tags = tags
        self.readers = Readers(self.first_line)
        self.pages: dict[int, Page] = {}
        self.is_written = False
        self.is_open_to_host = False
        self._original = original
        self._missed: dict[int, dict[bytes, WritePacket]] = {}  # by line, and then by mask

    def snapshot(self, line: i64) -> bytes:
        page = self.pages.get(line >> PAGE_BITS) if self.is_written else None
        return UNCHANGED if page is None else page.snapshot(line)

    def value(self, line: i64) -> bytes:
        return self.spelled_out(line, self.snapshot(line))

    def spelled_out(self, line: i64, snapshot: bytes) -> bytes:
        return snapshot or self._as_at_launch(line, LINE_BYTES)

    def _as_at_launch(self, line: i64, size: i64) -> bytes:
        start = line - self.first_line << LINE_BITS
        data = bytes(self._original[start : start + size])
        return data if len(data) == size else data.ljust(size, b"\0")

    def write(self, packet: WritePacket, sm: i64) -> bytes:
        """Perform an SM's store or atomic, and return what it found."""
        line = packet.line
        index = line & PAGE_LINES - 1
        page = self.pages.get(line >> PAGE_BITS)
        if page is None:
            page = Page(self._as_at_launch(line - index, PAGE_BYTES), self.is_open_to_host)
            self.pages[line >> PAGE_BITS], self.is_written = page, True
        page.changed |= 1 << index
        if not self.readers.include_another(line, sm):
            return packet.perform(page.values, index << LINE_BITS)

        before = page.snapshot(line)
        found = packet.perform(page.values, index << LINE_BITS)
        if page.snapshot(line) != before:
            by_mask, mask = self._missed.setdefault(line, {}), packet.mask()
            by_mask.pop(mask, None)
            by_mask[mask] = packet
        return found

    def missed(self, line: i64) -> list[WritePacket]:
        """The latest write of each shape that a private copy of the line may lack, the oldest first."""
        by_mask = self._missed.get(line)
        return [] if by_mask is None else list(by_mask.values())

    def close(self) -> None:
        self.pages.clear()
        self._missed.clear()  # the writes refer back to the region
