"""Launches to time, each with its right answer from NumPy. `scale` multiplies the work."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

KERNELS = Path(__file__).parent / "kernels"


class Workload(NamedTuple):
    grid: tuple[int, ...]
    block: tuple[int, ...]
    args: tuple[Any, ...]  # the last is the output
    expected: Any


def _integers(low: int, high: int, shape: Any, dtype: Any) -> Any:
    """Small whole numbers keep float arithmetic exact, in any order."""
    return np.random.default_rng([high, *np.atleast_1d(shape)]).integers(low, high, shape).astype(dtype)


def saxpy(scale: int) -> Workload:
    n = scale << 20
    x, y = _integers(-50, 50, n, np.float32), _integers(-49, 49, n, np.float32)
    return Workload((n // 256,), (256,), (n, 3.0, x, y), 3 * x + y)


def sgemm(scale: int) -> Workload:
    a, b = _integers(-4, 5, (256 * scale, 128), np.float32), _integers(-4, 5, (128, 256), np.float32)
    return Workload((16, 16 * scale), (16, 16), (256, 128, a, b, np.zeros((len(a), 256), np.float32)), a @ b)


def reduce(scale: int) -> Workload:
    x = _integers(-20, 100, scale << 21, np.int32)
    return Workload((320 * scale,), (256,), (len(x), x, np.zeros(1, np.int32)), x.sum(dtype=np.int32))


def stencil(scale: int) -> Workload:
    source = _integers(0, 64, (768 * scale, 768), np.float32)
    around = source[:-2, 1:-1] + source[2:, 1:-1] + source[1:-1, :-2] + source[1:-1, 2:]
    expected = source.copy()
    expected[1:-1, 1:-1] = source[1:-1, 1:-1] / 2 + around / 8
    return Workload((24, 96 * scale), (32, 8), (768, len(source), source, np.zeros_like(source)), expected)


def histogram(scale: int) -> Workload:
    x = _integers(0, 256, scale << 21, np.uint8)
    return Workload((320 * scale,), (256,), (len(x), x, np.zeros(256, np.uint32)), np.bincount(x))


def collatz(scale: int) -> Workload:
    start = _integers(1, 256, 20480 * scale, np.uint32)
    values, steps = start.copy(), np.zeros_like(start)
    while (going := values != 1).any():
        values = np.where(going, np.where(values % 2, 3 * values + 1, values // 2), 1)
        steps += going
    return Workload((160 * scale,), (128,), (len(start), start, np.zeros_like(start)), steps)


WORKLOADS: dict[str, Callable[[int], Workload]] = {
    build.__name__: build for build in (saxpy, sgemm, reduce, stencil, histogram, collatz)
}
