"""Launches to time, each with its right answer from NumPy. `scale` multiplies the work."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import ptxsim

KERNELS = Path(__file__).parent / "kernels"


class Workload(NamedTuple):
    launch: Callable[[ptxsim.Device], ptxsim.Report]  # loads the kernel too
    buffers: list[Any]  # the last is the output
    expected: Any
    tolerance: float = 0
    gpu: str = "v100"


def _of_ptx(
    name: str, grid: tuple[int, ...], block: tuple[int, ...], args: tuple[Any, ...], expected: Any
) -> Workload:
    def launch(device: ptxsim.Device) -> ptxsim.Report:
        return device.load(KERNELS / f"{name}.ptx").get_function(name)(grid, block, args)

    return Workload(launch, [arg for arg in args if isinstance(arg, np.ndarray)], expected)


def _of_triton(
    name: str, grid: tuple[int, ...], arrays: tuple[Any, ...], sizes: tuple[int, ...], expected: Any
) -> Workload:
    import triton_kernels

    import ptxsim.triton

    def launch(device: ptxsim.Device) -> ptxsim.Report:
        return ptxsim.triton.launch(getattr(triton_kernels, name), grid, *arrays, *sizes, device=device)

    return Workload(launch, list(arrays), expected, 0.01, "a100")


def _integers(low: int, high: int, shape: Any, dtype: Any) -> Any:
    """Small whole numbers keep float arithmetic exact, in any order."""
    return np.random.default_rng([high, *np.atleast_1d(shape)]).integers(low, high, shape).astype(dtype)


def _product(a: Any, b: Any) -> Any:
    """Not by BLAS, whose threads would go on spinning while a launch is timed."""
    return np.einsum("...ik,...kj->...ij", a.astype(np.float32), b.astype(np.float32))


def saxpy(scale: int) -> Workload:
    n = scale << 20
    x, y = _integers(-50, 50, n, np.float32), _integers(-49, 49, n, np.float32)
    return _of_ptx("saxpy", (n // 256,), (256,), (n, 3.0, x, y), 3 * x + y)


def sgemm(scale: int) -> Workload:
    a, b = _integers(-4, 5, (256 * scale, 128), np.float32), _integers(-4, 5, (128, 256), np.float32)
    args = 256, 128, a, b, np.zeros((len(a), 256), np.float32)
    return _of_ptx("sgemm", (16, 16 * scale), (16, 16), args, _product(a, b))


def reduce(scale: int) -> Workload:
    x = _integers(-20, 100, scale << 21, np.int32)
    return _of_ptx(
        "reduce", (320 * scale,), (256,), (len(x), x, np.zeros(1, np.int32)), x.sum(dtype=np.int32)
    )


def stencil(scale: int) -> Workload:
    source = _integers(0, 64, (768 * scale, 768), np.float32)
    around = source[:-2, 1:-1] + source[2:, 1:-1] + source[1:-1, :-2] + source[1:-1, 2:]
    expected = source.copy()
    expected[1:-1, 1:-1] = source[1:-1, 1:-1] / 2 + around / 8
    return _of_ptx(
        "stencil", (24, 96 * scale), (32, 8), (768, len(source), source, np.zeros_like(source)), expected
    )


def histogram(scale: int) -> Workload:
    x = _integers(0, 256, scale << 21, np.uint8)
    return _of_ptx("histogram", (320 * scale,), (256,), (len(x), x, np.zeros(256, np.uint32)), np.bincount(x))


def collatz(scale: int) -> Workload:
    start = _integers(1, 256, 20480 * scale, np.uint32)
    values, steps = start.copy(), np.zeros_like(start)
    while (going := values != 1).any():
        values = np.where(going, np.where(values % 2, 3 * values + 1, values // 2), 1)
        steps += going
    return _of_ptx("collatz", (160 * scale,), (128,), (len(start), start, np.zeros_like(start)), steps)


def gather(scale: int) -> Workload:
    table, indices = _integers(0, 99, 1 << 20, np.float32), _integers(0, 1 << 20, scale << 17, np.int32)
    args = len(indices), indices, table, np.zeros(len(indices), np.float32)
    return _of_ptx("gather", (len(indices) // 256,), (256,), args, table[indices])


def chase(scale: int) -> Workload:
    """The lanes stay together in one line, which is another at each hop."""
    lines, hops = np.random.default_rng(0).permutation(1 << 13), 10_000 * scale
    following = np.empty((len(lines), 32), np.uint32)
    following[lines] = 32 * np.roll(lines, -1)[:, None] + np.arange(32)
    last = np.roll(lines, -int(lines.argmin()))[hops % len(lines)]
    return _of_ptx(
        "chase", (1,), (32,), (hops, following, np.zeros(32, np.uint32)), 32 * last + np.arange(32)
    )


def matmul(scale: int) -> Workload:
    a, b = _integers(-4, 5, (1024 * scale, 256), np.float16), _integers(-4, 5, (256, 512), np.float16)
    arrays = a, b, np.zeros((len(a), 512), np.float32)
    return _of_triton("matmul", (len(a) // 64, 512 // 64), arrays, (512, 256, 64, 32), _product(a, b))


def attention(scale: int) -> Workload:
    shape = heads, length, width = 16 * scale, 256, 64
    q, k, v = (np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float16) for seed in range(3))
    powers = np.exp2(_product(q, k.transpose(0, 2, 1)))
    expected = _product(powers / powers.sum(axis=2, keepdims=True), v)
    arrays = q, k, v, np.zeros(shape, np.float32)
    return _of_triton("attention", (length // 64, heads), arrays, (length, width, 64), expected)


WORKLOADS: dict[str, Callable[[int], Workload]] = {
    build.__name__: build
    for build in (saxpy, sgemm, reduce, stencil, histogram, collatz, gather, chase, matmul, attention)
}
