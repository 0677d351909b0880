"""Which lines L2 holds. It lasts from one launch to the next."""

from __future__ import annotations

from typing import Final, final

from librt.vecs import append, pop, vec
from mypy_extensions import i64

from ptxsim.config.settings import Settings
from ptxsim.timing.core.lines import ALL_SECTORS, LINE_BYTES, PAGE_BITS, PAGE_LINES, count
from ptxsim.timing.memory.dram import DRAM

# A tag has the sectors that are present in its low bits, and then these.
DIRTY_AT: Final = 4
HELD: Final = 1 << 8
USED: Final = 1 << 9
FILLED_AT: Final = 10  # the cycle, counted over all launches

_HELD_COUNT: Final = 0  # where a page counts the lines that are held; its tags follow


def lines_in_half(settings: Settings) -> int:
    """Or in the whole, if it is not split."""
    lines: int = settings.l2.size // LINE_BYTES
    return max(lines // 2 if settings.l2.is_split else lines, 1)


def tag_index(line: i64, side: i64) -> i64:
    """Among the tags of its page."""
    return 1 + side * PAGE_LINES + (line & PAGE_LINES - 1)


@final
class Tags:
    """Of one buffer's lines, by page. A page of which L2 holds nothing takes no room."""

    def __init__(self, first_line: i64, size: int, sides: i64) -> None:
        self.size = size
        self._first_line = first_line
        self._sides = sides
        self._pages = vec[vec[i64]]()
        self.held = vec[i64]([0] * sides)  # lines, on each side

    def page(self, line: i64) -> vec[i64]:
        number = line - self._first_line >> PAGE_BITS
        while number >= len(self._pages):
            self._pages = append(self._pages, vec[i64]())
        if not len(self._pages[number]):
            self._pages[number] = vec[i64]([0] * tag_index(0, self._sides))
        return self._pages[number]

    def hold(self, line: i64, side: i64) -> None:
        page = self.page(line)
        page[tag_index(line, side)] = HELD
        page[_HELD_COUNT] += 1
        self.held[side] += 1

    def clean(self, line: i64, side: i64) -> i64:
        """Return the sectors that were dirty."""
        page, index = self._pages[line - self._first_line >> PAGE_BITS], tag_index(line, side)
        if not len(page):
            return 0
        dirty = page[index] & ALL_SECTORS << DIRTY_AT
        page[index] &= ~dirty
        return dirty >> DIRTY_AT

    def empty(self) -> None:
        """Its buffer has been freed, so nothing of it is ever written back."""
        self._pages = vec[vec[i64]]([vec[i64]() for _ in range(len(self._pages))])

    def release(self, line: i64, side: i64) -> i64:
        """Return the tag that it had."""
        page = self.page(line)
        tag = page[tag_index(line, side)]
        page[tag_index(line, side)] = 0
        page[_HELD_COUNT] -= 1
        self.held[side] -= 1
        if not page[_HELD_COUNT]:
            self._pages[line - self._first_line >> PAGE_BITS] = vec[i64]()
        return tag


@final
class Half:
    """Its lines, in a ring that is swept for a victim. One that was used since the last sweep is spared."""

    def __init__(self, side: i64, capacity: i64, most_dirty: i64) -> None:
        self._side = side
        self.capacity = capacity
        self.lines = vec[i64]()
        self.tags = vec[Tags]()  # of each line's buffer
        self.streamed = vec[i64]()  # places in the ring that go first
        self._hand: i64 = 0
        self._most_dirty = most_dirty
        self._dirty_lines = vec[i64]()  # a ring, of the last that were made dirty; some may have left since
        self._dirty_tags = vec[Tags]()
        self._oldest_dirty: i64 = 0

    def note_dirty(self, tags: Tags, line: i64, dram: DRAM, now: i64) -> i64:
        """Only so many lines may be dirty, so the oldest may be written back. Return when it has been."""
        if len(self._dirty_lines) < self._most_dirty:
            self._dirty_lines, self._dirty_tags = (
                append(self._dirty_lines, line),
                append(self._dirty_tags, tags),
            )
            return now
        place = self._oldest_dirty
        oldest, sectors = (
            self._dirty_lines[place],
            self._dirty_tags[place].clean(self._dirty_lines[place], self._side),
        )
        self._dirty_lines[place], self._dirty_tags[place] = line, tags
        self._oldest_dirty = (place + 1) % self._most_dirty
        return dram.write(oldest, count(sectors), now) if sectors else now

    def victim(self) -> i64:
        if len(self.streamed):
            self.streamed, place = pop(self.streamed)
            return place
        while True:
            place = self._hand
            self._hand = (place + 1) % self.capacity
            line = self.lines[place]
            page, index = self.tags[place].page(line), tag_index(line, self._side)
            if not page[index] & USED:
                return place
            page[index] &= ~USED

    def forget(self, freed: Tags) -> None:
        """From the newest line back, since a host array's lines are those of the last launch."""
        self._put_oldest_first()
        lines, tags, left = vec[i64](), vec[Tags](), freed.held[self._side]
        while left:
            self.lines, line = pop(self.lines)
            self.tags, owner = pop(self.tags)
            if owner is freed:
                left -= 1
            else:
                lines, tags = append(lines, line), append(tags, owner)
        for place in range(len(lines) - 1, -1, -1):
            self.lines, self.tags = append(self.lines, lines[place]), append(self.tags, tags[place])
        self.streamed = vec[i64]()

    def _put_oldest_first(self) -> None:
        if self._hand:
            lines, tags = vec[i64](), vec[Tags]()
            for age in range(len(self.lines)):
                place = (self._hand + age) % len(self.lines)
                lines, tags = append(lines, self.lines[place]), append(tags, self.tags[place])
            self.lines, self.tags, self._hand = lines, tags, 0


@final
class Contents:
    def __init__(self, settings: Settings) -> None:
        self.sides = 2 if settings.l2.is_split else 1
        capacity = lines_in_half(settings)
        most_dirty = max(round(capacity * settings.l2.dirty_share), 1)
        self.halves = vec[Half]([Half(side, capacity, most_dirty) for side in range(self.sides)])
        self.cycles_before: i64 = 0

    def forget(self, freed: Tags) -> None:
        for half in self.halves:
            half.forget(freed)
        freed.empty()
