"""Device memory: buffers, and where they lie in the generic address space.

Each buffer has a region of addresses to itself, far larger than any 32-bit index can cross,
so a stray access faults instead of landing in a neighbour.
"""

from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count
from weakref import WeakValueDictionary, finalize

import numpy as np

from ptxsim.errors import Error
from ptxsim.ptx.types import Array, DType

REGION_BITS = 38
SHARED_REGION, LOCAL_REGION, CODE_REGION, _FIRST_BUFFER_REGION = 1, 2, 3, 4
BYTE = np.dtype(np.uint8)


def region_base(region: int) -> int:
    """The address of a region's first byte, with room below it for negative indices."""
    return (region << REGION_BITS) + (1 << REGION_BITS - 2)


class Buffer:
    """A run of bytes. A launch writes to a copy, which replaces the original only on success."""

    def __init__(self, name: str, data: Array, dtype: DType = BYTE, base: int = 0) -> None:
        self.name = name
        self.data = data
        self.dtype = dtype  # how messages count and show its elements
        self.base = base
        self.size = len(data)
        self.is_constant = False  # read through the constant cache
        self.is_written_in_place = False  # with no copy, and so no way back
        self._original: Array | None = None
        self._views: dict[DType, Array] = {}

    @property
    def is_read_only(self) -> bool:
        return self.is_constant or not self.data.flags.writeable

    def words(self, dtype: DType) -> Array:
        view = self._views.get(dtype)
        if view is None:
            view = self._views[dtype] = self.data[: self.size - self.size % dtype.itemsize].view(dtype)
        return view

    def begin_writing(self) -> None:
        if self._original is None and not self.is_written_in_place:
            self._original, self.data = self.data, self.data.copy()
            self._views.clear()

    def end_writing(self, keep: bool) -> None:
        if self._original is not None:
            if keep:
                self._original[:] = self.data
            self.data, self._original = self._original, None
            self._views.clear()

    def element_at(self, offset: int) -> int:
        return offset // self.dtype.itemsize


class _Accounts:
    """Kept apart from the memory, so that a buffer's finaliser does not keep that alive."""

    def __init__(self) -> None:
        self.used = 0
        self.free_regions: list[int] = []  # a heap: taking the lowest makes addresses repeatable

    def refund(self, region: int, size: int) -> None:
        self.used -= size
        heappush(self.free_regions, region)


class DeviceMemory:
    """The buffers that are alive: one is freed when nothing refers to it any more."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._accounts = _Accounts()
        self._new_regions = count(_FIRST_BUFFER_REGION)
        self._buffers: WeakValueDictionary[int, Buffer] = WeakValueDictionary()
        self._refunds: dict[int, Callable[[], object]] = {}

    @property
    def buffers(self) -> list[Buffer]:
        return list(self._buffers.values())

    def check_room(self, name: str, size: int) -> None:
        free = self._capacity - self._accounts.used
        if size > free:
            raise Error(
                f"out of device memory: {name} needs {size:,} bytes, "
                f"and {free:,} of the GPU's {self._capacity:,} are free"
            )

    def allocate(self, name: str, size: int, dtype: DType = BYTE) -> Buffer:
        self.check_room(name, size)
        return self.adopt(name, np.zeros(size, BYTE), dtype)

    def adopt(self, name: str, data: Array, dtype: DType = BYTE) -> Buffer:
        """Give bytes of the host an address on the device."""
        self.check_room(name, len(data))
        accounts = self._accounts
        region = heappop(accounts.free_regions) if accounts.free_regions else next(self._new_regions)
        accounts.used += len(data)
        buffer = self._buffers[region] = Buffer(name, data, dtype, region_base(region))
        self._refunds[region] = finalize(buffer, accounts.refund, region, len(data))
        return buffer

    def release(self, buffer: Buffer) -> None:
        region = buffer.base >> REGION_BITS
        del self._buffers[region]
        self._refunds.pop(region)()

    def find(self, region: int) -> Buffer | None:
        return self._buffers.get(region)
