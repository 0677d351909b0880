"""The current value of global memory, which is what L2 serves.

A launch leaves its buffers alone until it has succeeded, and keeps the pages that it changes apart.
So a line that nothing has changed needs no copy anywhere: it is `UNCHANGED`, in L1 as in L2.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Final, final

from librt.vecs import vec
from mypy_extensions import i64

from ptxsim.timing.core.lines import LINE_BITS, LINE_BYTES

if TYPE_CHECKING:
    from ptxsim.timing.core.packets import WritePacket

UNCHANGED: Final = b""
PAGE_BITS: Final = 5  # in lines
PAGE_LINES: Final = 1 << PAGE_BITS
PAGE_BYTES: Final = PAGE_LINES * LINE_BYTES

# Who may hold a private copy of a line, unless it is one SM
NOBODY: Final = -1
SEVERAL: Final = -2


@final
class Page:
    def __init__(self, tags: vec[i64]) -> None:
        self.tags = tags  # L2's record of each line, which outlives the launch
        self.readers = vec[i64]([NOBODY] * PAGE_LINES)
        self.changed: i64 = 0  # a bit for each line
        self.values: bytearray | None = None
        self.initial = b""  # kept only if the host may write the page meanwhile
        self.missed: dict[int, dict[bytes, WritePacket]] | None = None  # writes that a copy may lack

    def note_reader(self, line: i64, sm: i64) -> None:
        reader = self.readers[line & PAGE_LINES - 1]
        self.readers[line & PAGE_LINES - 1] = sm if reader in (NOBODY, sm) else SEVERAL

    def snapshot(self, line: i64) -> bytes:
        values = self.values
        if values is None or not self.changed >> (line & PAGE_LINES - 1) & 1:
            return UNCHANGED
        start = (line & PAGE_LINES - 1) << LINE_BITS
        return bytes(values[start : start + LINE_BYTES])


@final
class Region:
    """One buffer. Lines are numbered in the whole address space."""

    def __init__(self, buffer: object, base: i64, original: memoryview, tags: dict[int, vec[i64]]) -> None:
        self.buffer = buffer
        self.first_line = base >> LINE_BITS
        self.pages: dict[int, Page] = {}
        self.is_written = False
        self.is_open_to_host = False
        self._original = original
        self._tags = tags

    def page(self, line: i64) -> Page:
        number = line >> PAGE_BITS
        page = self.pages.get(number)
        if page is None:
            if number not in self._tags:
                self._tags[number] = vec[i64]([0] * (2 * PAGE_LINES))
            page = self.pages[number] = Page(self._tags[number])
        return page

    def value(self, line: i64) -> bytes:
        return self.spelled_out(line, self.page(line).snapshot(line))

    def spelled_out(self, line: i64, snapshot: bytes) -> bytes:
        return snapshot or self._as_at_launch(line, LINE_BYTES)

    def _as_at_launch(self, line: i64, size: i64) -> bytes:
        start = line - self.first_line << LINE_BITS
        data = bytes(self._original[start : start + size])
        return data if len(data) == size else data.ljust(size, b"\0")

    def write(self, page: Page, packet: WritePacket, sm: i64) -> bytes:
        """Perform an SM's store or atomic, and return what it found."""
        line = packet.line
        index = line & PAGE_LINES - 1
        values = page.values
        if values is None:
            initial = self._as_at_launch(line - index, PAGE_BYTES)
            values = page.values = bytearray(initial)
            page.initial = initial if self.is_open_to_host else b""
            self.is_written = True
        page.changed |= 1 << index
        if page.readers[index] in (NOBODY, sm):
            return packet.perform(values, index << LINE_BITS)

        before = page.snapshot(line)
        found = packet.perform(values, index << LINE_BITS)
        if page.snapshot(line) != before:
            if page.missed is None:
                page.missed = {}
            by_mask, mask = page.missed.setdefault(line, {}), packet.mask()
            by_mask.pop(mask, None)
            by_mask[mask] = packet
        return found

    def missed(self, line: i64) -> list[WritePacket]:
        """The latest write of each shape that a private copy of the line may lack, the oldest first."""
        missed = self.page(line).missed
        return [] if missed is None or line not in missed else list(missed[line].values())
