"""Orders a block's instructions so that they wait for each other less, as far as registers allow."""

from heapq import heappop, heappush

from ptxsim.ir.memory_ops import MemoryOp
from ptxsim.lowering.dependences import Dependences, regions_of
from ptxsim.lowering.graph import LoweredOp
from ptxsim.lowering.pressure import Pressure

# What the scheduler assumes. It need not be what the run finds.
_LOAD_LATENCY = {"global": 200, "generic": 200}
_NEAR_LATENCY = 25
_GUARD_LATENCY = 13
_LATENCY = {"int": 4, "int_multiply": 4, "fp32": 4, "move": 4, "fp16": 6, "fp64": 8}


def schedule(items: list[LoweredOp], pressure: Pressure, room: int, hoists_loads: bool) -> list[LoweredOp]:
    ordered: list[LoweredOp] = []
    for region in regions_of(items):
        if len(region) > 2:
            ordered += _Region(region, hoists_loads).ordered(pressure, room)
        else:
            ordered += region
            for item in region:
                pressure.issue(item)
    return ordered


class _Region:
    def __init__(self, items: list[LoweredOp], hoists_loads: bool) -> None:
        self._items = items
        dependences = Dependences(items, hoists_loads)
        self._followers, self._awaited = dependences.followers, dependences.awaited
        self._is_load = dependences.is_load

    def _priorities(self) -> list[int]:
        """Loads from afar and what leads to them come first, then other loads, and then the rest."""
        size, followers = len(self._items), self._followers
        priorities = list(range(2 * size, 3 * size))
        if any(self._is_load):
            for index in reversed(range(size)):
                own = int(_latency(self._items[index]) <= _NEAR_LATENCY) if self._is_load[index] else 2
                priorities[index] = index + size * min(
                    [own, *[priorities[at] // size for at in followers[index]]]
                )
        return priorities

    def ordered(self, pressure: Pressure, room: int) -> list[LoweredOp]:
        """Play the region on one warp. When the registers are full, the oldest instruction goes next."""
        items, followers, awaited, size = self._items, self._followers, self._awaited, len(self._items)
        priorities = self._priorities()
        ready_at = [0] * size
        turn = [-1] * size
        ready: list[int] = []  # priorities
        waiting: list[tuple[int, int]] = []  # when the operands arrive, and the priority
        released = [index for index in range(size) if not awaited[index]]
        results_at: dict[int, int] = {}
        now = turns = oldest = 0
        while True:
            while released:
                index = released.pop()
                item = items[index]
                if item.count:
                    at = 0
                    for name in item.reads:
                        if name in results_at and results_at[name] > at:
                            at = results_at[name]
                    ready_at[index] = at
                    if at <= now:
                        heappush(ready, priorities[index])
                    else:
                        heappush(waiting, (at, priorities[index]))
                    continue
                turn[index] = turns - 1 if item.merged_into else size
                for later in followers[index]:
                    awaited[later] -= 1
                    if not awaited[later]:
                        released.append(later)
            while oldest < size and turn[oldest] >= 0:
                oldest += 1
            if oldest == size:
                break
            while waiting and waiting[0][0] <= now:
                heappush(ready, heappop(waiting)[1])
            while ready and turn[ready[0] % size] >= 0:
                heappop(ready)
            if not ready:
                now = waiting[0][0]
                continue

            index = ready[0] % size
            if (
                index != oldest
                and pressure.words + (growth := pressure.growth(items[index])) > room
                and growth > 0
            ):
                index = oldest
            item = items[index]
            pressure.issue(item)
            turn[index] = turns
            turns += 1
            now = max(now, ready_at[index]) + item.count
            for name in item.writes:
                results_at[name] = now + _latency(item) - 1
            for later in followers[index]:
                awaited[later] -= 1
                if not awaited[later]:
                    released.append(later)

        # An op that is no instruction is computed just before the first that needs it.
        for index in reversed(range(size)):
            if turn[index] == size and followers[index]:
                turn[index] = min([turn[later] for later in followers[index]])
        return [items[index] for index in sorted(range(size), key=turn.__getitem__)]


def _latency(item: LoweredOp) -> int:
    if isinstance(item.op, MemoryOp):
        return _LOAD_LATENCY.get(item.op.space, _NEAR_LATENCY)
    return _GUARD_LATENCY if item.is_guard else _LATENCY.get(item.cost, _NEAR_LATENCY)
