"""Each thread's local memory and call stack."""

from __future__ import annotations

from collections.abc import Hashable
from functools import cached_property

import numpy as np

from ptxsim.functional.lanes import WARP_SIZE
from ptxsim.functional.memory import BYTE, Buffer
from ptxsim.ptx.types import Array

MAX_CALL_DEPTH = 1024
MAX_LOCAL_BYTES = 512 << 10
_HOST_BYTES = 4 << 30  # for the stacks of all resident threads, so that runaway recursion ends in a fault

Threads = tuple[Array, Array]  # slots and lanes, side by side


def aligned(size: int, alignment: int) -> int:
    return size + -size % alignment


class Stack:
    """Frames lie in local memory. Return places and saved registers lie apart, out of harm's way."""

    def __init__(self, warps: int, kernel_frame: int) -> None:
        self._shape = (warps, WARP_SIZE)
        self._kernel_frame = kernel_frame
        self._has_moved = False
        self._saved: dict[Hashable, Array] = {}
        self.capacity = max(min(MAX_LOCAL_BYTES, _HOST_BYTES // (warps * WARP_SIZE)), kernel_frame)
        self.stride = 0
        self.memory = Buffer("local memory", np.zeros(0, BYTE))
        self._reserve(kernel_frame)

    @cached_property
    def frame(self) -> Array:
        return np.zeros(self._shape, np.int64)

    @cached_property
    def top(self) -> Array:
        self._has_moved = True
        return np.full(self._shape, self._kernel_frame, np.int64)

    @cached_property
    def depth(self) -> Array:
        return np.zeros(self._shape, np.int64)

    @property
    def bytes(self) -> Array:
        """All of local memory, by slot, lane and address."""
        return self.memory.data.reshape(*self._shape, self.stride)

    def limit(self, slots: Array) -> int | Array:
        return self.top.take(slots, axis=0) if self._has_moved else self._kernel_frame

    def reset(self, slots: Array) -> None:
        if self.stride:
            self.bytes[slots] = 0
        if self._has_moved:
            self.frame[slots] = self.depth[slots] = 0
            self.top[slots] = self._kernel_frame

    def raise_top(self, threads: Threads, tops: Array) -> None:
        self._reserve(int(tops.max()))
        self.top[threads] = tops

    def save(self, key: Hashable, threads: Threads, values: Array) -> None:
        """Keep a value for each thread at its present depth."""
        depths = self.depth[threads]
        levels = self._saved.get(key, np.zeros((0, *self._shape), values.dtype))
        if depths.max() >= len(levels):
            larger = np.zeros((2 * int(depths.max()) + 1, *self._shape), values.dtype)
            larger[: len(levels)] = levels
            levels = self._saved[key] = larger
        levels[depths, *threads] = values

    def saved(self, key: Hashable, threads: Threads) -> Array:
        values: Array = self._saved[key][self.depth[threads], *threads]
        return values

    def _reserve(self, size: int) -> None:
        if size > self.stride:
            old, self.stride = self.bytes, aligned(max(size, min(2 * self.stride, self.capacity)), 32)
            self.memory = Buffer(self.memory.name, np.zeros(old.shape[0] * WARP_SIZE * self.stride, BYTE))
            self.bytes[..., : old.shape[-1]] = old
