"""Orders a block so that it needs few registers. nvcc's order may keep a value long before its last use."""

from bisect import insort
from collections import Counter

from ptxsim.lowering.dependences import Dependences, regions_of
from ptxsim.lowering.graph import LoweredOp, Value

_CANDIDATES = 24
_MOST_GROWTH = 1
_MANY_READERS = 32  # such a value, a base address mostly, is alive throughout in any order


def frugal_order(items: list[LoweredOp], live_after: set[Value]) -> list[LoweredOp]:
    """It is built from the end, so that each value is made just before its first use."""
    backwards: list[LoweredOp] = []
    live = set(live_after)
    for region in reversed(list(regions_of(items))):
        backwards += _Backwards(region, live).ordered()
    return backwards[::-1]


class _Backwards:
    def __init__(self, items: list[LoweredOp], live: set[Value]) -> None:
        self._items = items
        self._live = live
        followers = Dependences(items, True).followers
        self._left = [len(each) for each in followers]
        self._leaders: list[list[int]] = [[] for _ in items]
        for index, each in enumerate(followers):
            for later in each:
                self._leaders[later].append(index)
        self._held_up = list(self._left)  # its followers that cannot be placed yet
        self._makers = {value: index for index, item in enumerate(items) for value in item.outputs}
        self._readers = Counter([value for item in items for value in item.operands])
        self._ready: list[int] = []
        self._free: list[int] = []  # ready too, and no instruction

    def ordered(self) -> list[LoweredOp]:
        for index in [index for index, left in enumerate(self._left) if not left]:
            self._release(index)
        ordered = []
        while self._ready or self._free:
            index = self._free.pop() if self._free else self._ready.pop(self._best())
            ordered.append(item := self._items[index])
            self._live.difference_update(item.outputs)
            self._live.update(item.operands)
            for earlier in self._leaders[index]:
                self._left[earlier] -= 1
                if not self._left[earlier]:
                    self._release(earlier)
        return ordered

    def _release(self, index: int) -> None:
        item = self._items[index]
        insort(self._ready if item.count else self._free, index)
        for earlier in self._leaders[index]:
            self._held_up[earlier] -= 1

    def _best(self) -> int:
        """The one that adds the fewest words, none of which others keep alive for long; or else the last."""
        last = len(self._ready) - 1
        best, least = last, _MOST_GROWTH + 1
        for place in range(last, max(last - _CANDIDATES, -1), -1):
            item, growth, is_lasting = self._items[self._ready[place]], 0, False
            for value in item.outputs:
                growth -= value.words if value in self._live else 0
            for value in set(item.operands):
                if value not in self._live and value.words and self._readers[value] < _MANY_READERS:
                    growth += value.words
                    is_lasting = (
                        is_lasting or value not in self._makers or self._held_up[self._makers[value]] > 0
                    )
            if growth < least and (growth <= 0 or not is_lasting):
                best, least = place, growth
        return best
