"""Which of a block's ops must stay in their order."""

from collections.abc import Iterator

from ptxsim.functional.lanes import WARP_SIZE
from ptxsim.ir.control import Predication
from ptxsim.ir.memory_ops import AsyncCopy, Atomic, Load, MemoryOp, Store, TextureFetch, TextureLoad
from ptxsim.ir.ops import WEAK, Compute
from ptxsim.lowering.graph import LoweredOp

_STORES_SEARCHED = 16
_MOST_DISTANCE = 1 << 15  # further offsets could wrap round in a 16-bit address
_MOVABLE = (Compute, Load, Store, Atomic, AsyncCopy, Predication, TextureFetch, TextureLoad)


def regions_of(items: list[LoweredOp]) -> Iterator[list[LoweredOp]]:
    """Nothing moves past an op of any other class than the few known here. That is a region alone."""
    start = 0
    for index, item in enumerate(items):
        if type(item.op) not in _MOVABLE or (item.branches and item.count):
            yield items[start:index]
            yield [item]
            start = index + 1


class Dependences:
    """Ops are known by their written place. Each must follow those that list it in `followers`."""

    def __init__(self, items: list[LoweredOp], hoists_loads: bool) -> None:
        self._items = items
        self.followers: list[list[int]] = [[] for _ in items]
        self.awaited = [0] * len(items)
        self.is_load = [False] * len(items)
        self._order_registers()
        self._order_memory(hoists_loads)

    def _order_registers(self) -> None:
        """Both the ops' own registers, and those that their values were renamed to."""
        followers, awaited = self.followers, self.awaited
        writer: dict[int, int] = {}
        readers: dict[int, list[int]] = {}
        for index, item in enumerate(self._items):
            op, count = item.op, 0
            for register in op.reads.union(item.reads):
                if register in writer:
                    followers[writer[register]].append(index)
                    count += 1
                if register in readers:
                    readers[register].append(index)
                else:
                    readers[register] = [index]
            for register in op.writes.union(item.writes):
                if register in writer or register in readers:
                    for earlier in (*readers.pop(register, ()), writer.get(register, index)):
                        if earlier != index:
                            followers[earlier].append(index)
                            count += 1
                writer[register] = index
            awaited[index] = count

    def _order_memory(self, hoists_loads: bool) -> None:
        """Weak loads change places only with each other, and with weak stores to other bytes."""
        items = self._items
        loads: dict[str, list[int]] = {}  # by space, those that none of `others` follows yet
        others: list[int] = []
        places = {item: index for index, item in enumerate(items)}
        for index, item in enumerate(items):
            op = item.op
            if item.merged_into:
                self.followers[places[item.merged_into]].append(index)
                self.awaited[index] += 1
            if not isinstance(op, MemoryOp) or op.space in ("param", "const"):
                continue
            if type(op) in (Load, TextureLoad) and op.ordering is WEAK and not op.polls and hoists_loads:
                earlier = others[-_STORES_SEARCHED - 1 : -_STORES_SEARCHED]
                for other in others[: -_STORES_SEARCHED - 1 : -1]:
                    if not self._may_pass(index, other):
                        earlier = [other]
                        break
                loads.setdefault(op.space, []).append(index)
                self.is_load[index] = True
            else:
                is_plain = type(op) is Store and op.ordering is WEAK and op.space != "generic"
                spaces = [op.space, "generic"] if is_plain else list(loads)
                earlier = [load for space in spaces for load in loads.pop(space, [])] + others[-1:]
                others.append(index)
            for other in earlier:
                self.followers[other].append(index)
            self.awaited[index] += len(earlier)
        if not hoists_loads:
            self._keep_loads_in_place()

    def _may_pass(self, load: int, earlier: int) -> bool:
        """An offset less than a warp's width away may be another lane's word, so it counts as the same."""
        first, second = self._items[load], self._items[earlier]
        a, b = first.op, second.op
        assert isinstance(a, Load)
        if type(b) is not Store or b.ordering is not WEAK:
            return False
        if a.space != b.space and "generic" not in (a.space, b.space):
            return True
        if (
            a.space != b.space
            or first.base is not second.base
            or first.offset is None
            or second.offset is None
        ):
            return bool(first.pointers and second.pointers) and first.pointers.isdisjoint(second.pointers)
        return WARP_SIZE * max(a.size, b.size) <= abs(first.offset - second.offset) < _MOST_DISTANCE

    def _keep_loads_in_place(self) -> None:
        start = 0
        for index, item in enumerate(self._items):
            if type(item.op) is Load and item.count:
                for earlier in range(start, index):
                    self.followers[earlier].append(index)
                self.awaited[index] += index - start
                start = index
