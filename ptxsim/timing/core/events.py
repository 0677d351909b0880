"""Simulated time. Cycles in which nothing happens cost nothing."""

from heapq import heappop, heappush
from random import Random
from typing import Final

NEVER: Final = 1 << 60
_FRACTION_BITS: Final = 10


class Event:
    def fire(self, now: int) -> None:
        raise NotImplementedError


class Calendar:
    """Events of one cycle fire in the order in which they were added."""

    def __init__(self, start: int) -> None:
        self.now = start
        self._days: dict[int, list[Event]] = {}
        self._cycles: list[int] = []
        self._tomorrow: list[Event] | None = None  # most events go here, so skip the lookup

    def add(self, cycle: int, event: Event) -> None:
        is_tomorrow = cycle == self.now + 1
        events = self._tomorrow if is_tomorrow else None
        if events is None:
            events = self._days.get(cycle)
            if events is None:
                events = self._days[cycle] = []
                heappush(self._cycles, cycle)
            if is_tomorrow:
                self._tomorrow = events
        events.append(event)

    def run(self, last_cycle: int) -> bool:
        """Fire events until none is left, and say whether that was by `last_cycle`."""
        while self._cycles:
            now: int = heappop(self._cycles)
            if now > last_cycle:
                self.now = last_cycle
                return False
            self.now = now
            self._tomorrow = None
            for event in self._days[now]:
                event.fire(now)
            del self._days[now]
        return True


class Link:
    """Anything with a bandwidth. It serves in order of request, so a queue is just a later start."""

    def __init__(self, units_per_cycle: float) -> None:
        self._cost = max(round((1 << _FRACTION_BITS) / units_per_cycle), 1)
        self._free = 0

    def reserve(self, now: int, units: int) -> int:
        start = max(now << _FRACTION_BITS, self._free)
        self._free = start + units * self._cost
        return start >> _FRACTION_BITS

    def free_at(self) -> int:
        return self._free >> _FRACTION_BITS


class Jitter:
    """The variation that a seed brings. Seed 0 has none."""

    def __init__(self, seed: int) -> None:
        self.is_on = seed != 0
        self._random = Random(seed)
        self._long_delay_share = self._random.random() / 2

    def below(self, limit: int) -> int:
        fraction: float = self._random.random()
        return int(fraction * limit)

    def delay(self) -> int:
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
