"""Simulated time. Cycles in which nothing happens cost nothing."""

from heapq import heappop, heappush
from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

NEVER: Final = 1 << 56
_NEAR_CYCLES: Final = 2048
_USUAL_EVENTS: Final = 16  # of one cycle


class Event:
    def fire(self, now: int) -> None:
        raise NotImplementedError


class Inert(Event):
    """It changes no memory, opens no barrier and starts no block, so a launch can hang while these go on."""


class EventQueue:
    """Events of one cycle fire in the order in which they were added."""

    def __init__(self, start: i64) -> None:
        self.now = start

    def add(self, cycle: i64, event: Event) -> None:
        raise NotImplementedError

    def clear(self) -> None:
        raise NotImplementedError


@final
class CalendarQueue(EventQueue):
    """For many events: it has a list for each cycle."""

    def __init__(self, start: i64) -> None:
        super().__init__(start)
        self._near = vec[vec[Event]]([vec[Event]()] * _NEAR_CYCLES)  # a ring
        self._far: dict[int, list[Event]] = {}
        self._cycles: list[int] = []  # a heap of those that have events
        self.must_pause = False  # something has happened that the system should hear of

    def add(self, cycle: i64, event: Event) -> None:
        if cycle - self.now >= _NEAR_CYCLES:
            self._add_far(cycle, event)
            return
        day = cycle & _NEAR_CYCLES - 1
        if not len(self._near[day]):
            heappush(self._cycles, cycle)
            self._near[day] = vec[Event](capacity=_USUAL_EVENTS)
        self._near[day] = append(self._near[day], event)

    def _add_far(self, cycle: int, event: Event) -> None:
        if cycle not in self._far:
            heappush(self._cycles, cycle)
        self._far.setdefault(cycle, []).append(event)

    def next_cycle(self) -> i64:
        return self._cycles[0] if self._cycles else NEVER

    def run(self, end: i64, may_pause: bool) -> None:
        """Fire the events before a cycle."""
        while self._cycles and self._cycles[0] < end and not (may_pause and self.must_pause):
            now: int = heappop(self._cycles)
            self.now = now
            if self._far and now in self._far:
                for event in self._far.pop(now):
                    event.fire(now)
            day, fired = self.now & _NEAR_CYCLES - 1, i64(0)
            while fired < len(self._near[day]):
                self._near[day][fired].fire(now)
                fired += 1
            self._near[day] = vec[Event]()

    def pending(self) -> list[Event]:
        near = [event for day in self._near for event in day]
        return near + [event for events in self._far.values() for event in events]

    def clear(self) -> None:
        self._near = vec[vec[Event]]()
        self._far.clear()


@final
class SortedQueue(EventQueue):
    """For few events: it keeps them in order, with the next one last. Only numbers move, which is quicker."""

    def __init__(self, start: i64) -> None:
        super().__init__(start)
        self._count: i64 = 0
        self._cycles = vec[i64]()
        self._slots = vec[i64]()  # of their events; after those come the vacant ones
        self._events = vec[Event | None]()

    def add(self, cycle: i64, event: Event) -> None:
        place = self._count
        if place == len(self._cycles):
            self._grow()
        cycles, slots = self._cycles, self._slots
        slot = slots[place]
        while place and cycles[place - 1] <= cycle:
            cycles[place], slots[place] = cycles[place - 1], slots[place - 1]
            place -= 1
        cycles[place], slots[place], self._events[slot] = cycle, slot, event
        self._count += 1

    def _grow(self) -> None:
        self._cycles, self._slots = append(self._cycles, 0), append(self._slots, self._count)
        self._events = append(self._events, None)

    def next_cycle(self) -> i64:
        return self._cycles[self._count - 1] if self._count else i64(NEVER)

    def run(self, end: i64) -> None:
        while self._count and self._cycles[self._count - 1] < end:
            self._count -= 1
            self.now, slot = self._cycles[self._count], self._slots[self._count]
            event, self._events[slot] = self._events[slot], None
            assert event is not None
            event.fire(self.now)

    def hand_over(self, other: EventQueue) -> None:
        for place in range(self._count - 1, -1, -1):
            event = self._events[self._slots[place]]
            assert event is not None
            other.add(self._cycles[place], event)
        self.clear()

    def pending(self) -> list[Event]:
        return [event for event in self._events if event is not None]

    def clear(self) -> None:
        self._count, self._cycles, self._slots = 0, vec[i64](), vec[i64]()
        self._events = vec[Event | None]()
