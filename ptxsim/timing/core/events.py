"""Simulated time. Cycles in which nothing happens cost nothing."""

from collections.abc import Iterator
from heapq import heappop, heappush
from random import Random
from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64, mypyc_attr

NEVER: Final = 1 << 56
FRACTION_BITS: Final = 10
_RECENT_DAYS: Final = 512


@mypyc_attr(acyclic=True)
class Event:
    def fire(self, now: int) -> None:
        raise NotImplementedError


@final
class _Day:
    def __init__(self, cycle: i64) -> None:
        self.cycle = cycle
        self.events = vec[Event]()


@final
class Calendar:
    """Events of one cycle fire in the order in which they were added."""

    def __init__(self, start: i64) -> None:
        self.now = start
        self._days: dict[int, _Day] = {}
        self._cycles: list[int] = []
        self._recent = vec[_Day]([_Day(-1)] * _RECENT_DAYS)  # saves most lookups

    def add(self, cycle: i64, event: Event) -> None:
        day = self._recent[cycle & _RECENT_DAYS - 1]
        if day.cycle != cycle:
            day = self._recent[cycle & _RECENT_DAYS - 1] = self._day(cycle)
        day.events = append(day.events, event)

    def _day(self, cycle: int) -> _Day:
        day = self._days.get(cycle)
        if day is None:
            day = self._days[cycle] = _Day(cycle)
            heappush(self._cycles, cycle)
        return day

    def run(self, last_cycle: i64) -> bool:
        """Fire events until none is left, and say whether that was by `last_cycle`."""
        while self._cycles:
            now: int = heappop(self._cycles)
            if now > last_cycle:
                self.now = last_cycle
                return False
            self.now = now
            day = self._days[now]
            fired: i64 = 0
            while fired < len(day.events):
                day.events[fired].fire(now)
                fired += 1
            day.events = vec[Event]()
            del self._days[now]
        return True

    def pending(self) -> Iterator[Event]:
        for day in self._days.values():
            yield from list(day.events)

    def clear(self) -> None:
        for day in self._days.values():
            day.events = vec[Event]()


def ticks(cycles: float) -> i64:
    """A time in the fractions of a cycle that links count."""
    return round(cycles * (1 << FRACTION_BITS))


@final
class Link:
    """Anything with a bandwidth. It serves in order of request, so a queue is just a later start."""

    def __init__(self, units_per_cycle: float) -> None:
        self.unit: i64 = max(ticks(1 / units_per_cycle), 1)
        self.busy: i64 = 0  # ticks
        self._free: i64 = 0

    def reserve(self, now: i64, units: i64) -> i64:
        return self.occupy(now, units * self.unit)

    def occupy(self, now: i64, duration: i64) -> i64:
        """Take it for a number of ticks, and return the cycle in which they begin."""
        start = max(now << FRACTION_BITS, self._free)
        self._free = start + duration
        self.busy += duration
        return start >> FRACTION_BITS

    def free_at(self) -> i64:
        return self._free >> FRACTION_BITS


@final
class Jitter:
    """The variation that a seed brings. Seed 0 has none."""

    def __init__(self, seed: int) -> None:
        self.is_on = seed != 0
        self._random = Random(seed)
        self._long_delay_share = self._random.random() / 2

    def below(self, limit: int) -> int:
        fraction: float = self._random.random()
        return int(fraction * limit)

    def delay(self) -> i64:
        """Usually a few cycles; now and then up to thousands, since rare orders need long delays."""
        if not self.is_on:
            return 0
        is_long = self._random.random() < self._long_delay_share
        return self.below(64 << self.below(7) if is_long else 16)

    def order(self, count: int) -> list[int]:
        numbers = list(range(count))
        if self.is_on:
            for index in range(count):
                other = self.below(index + 1)
                numbers[index], numbers[other] = numbers[other], numbers[index]
        return numbers
