"""Which lines an L1 holds. A dict and a deque would box each line, which is slower."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from ptxsim.timing.memory.cache_line import CacheLine
from ptxsim.timing.memory.dram import scattered

_VACANT: Final = -1
_FIRST_ROOM: Final = 4


@final
class TagArray:
    """The latest copy of each line, in a table with linear probing; and the lines by age, in a ring."""

    def __init__(self) -> None:
        self.count: i64 = 0
        self._lines = vec[i64]([_VACANT] * (2 * _FIRST_ROOM))
        self._copies = vec[CacheLine | None]([None] * (2 * _FIRST_ROOM))
        self._ages = vec[i64]([_VACANT] * _FIRST_ROOM)
        self._oldest: i64 = 0

    def get(self, line: i64) -> CacheLine | None:
        place = self._place(line)
        return None if self._lines[place] == _VACANT else self._copies[place]

    def put(self, copy: CacheLine, goes_first: bool) -> None:
        """A line that is here already keeps its age. A new one is the youngest, unless it `goes_first`."""
        place = self._place(copy.line)
        if self._lines[place] == _VACANT and self.count == len(self._ages):
            self._grow()
            place = self._place(copy.line)
        self._copies[place] = copy
        if self._lines[place] == _VACANT:
            if goes_first:
                self._oldest -= 1
            age = self._oldest if goes_first else self._oldest + self.count
            self._lines[place] = self._ages[age & len(self._ages) - 1] = copy.line
            self.count += 1

    def evict(self) -> CacheLine:
        """The victim is the oldest line that has not been used since it was last spared."""
        last = len(self._ages) - 1
        while True:
            line = self._ages[self._oldest & last]
            place = self._place(line)
            copy = self._copies[place]
            assert copy is not None
            self._ages[self._oldest + self.count & last] = line
            self._oldest += 1
            if not copy.is_used:
                self._vacate(place)
                self.count -= 1
                return copy
            copy.is_used = False

    def _place(self, line: i64) -> i64:
        """Where the line is, or else where it would go."""
        lines, last = self._lines, len(self._lines) - 1
        place = scattered(line) & last
        while lines[place] != line and lines[place] != _VACANT:
            place = place + 1 & last
        return place

    def _vacate(self, gap: i64) -> None:
        """Lines that were pushed past the gap move back, or a search would stop short of them."""
        lines, copies, last = self._lines, self._copies, len(self._lines) - 1
        place = gap + 1 & last
        while lines[place] != _VACANT:
            if place - scattered(lines[place]) & last >= place - gap & last:
                lines[gap], copies[gap] = lines[place], copies[place]
                gap = place
            place = place + 1 & last
        lines[gap], copies[gap] = _VACANT, None

    def _grow(self) -> None:
        lines, copies, ages = self._lines, self._copies, self._ages
        self._lines = vec[i64]([_VACANT] * (2 * len(lines)))
        self._copies = vec[CacheLine | None]([None] * (2 * len(lines)))
        for old in range(len(lines)):
            if lines[old] != _VACANT:
                place = self._place(lines[old])
                self._lines[place], self._copies[place] = lines[old], copies[old]
        self._ages = vec[i64]([ages[age & len(ages) - 1] for age in range(2 * len(ages))])
