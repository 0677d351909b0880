"""Simulates one point of each measured curve, with a run that is short but reaches the steady state."""

from collections.abc import Callable
from math import ceil
from typing import NamedTuple

import numpy as np
from machines import Machine

Row = dict[str, str]
Result = tuple[float, Machine]  # the value, and what it was simulated on

_LINE_BYTES = 128
_FEW_SMS = 6
_STREAM_SMS = 16  # a block waits for the slowest of several channels
_STREAM_BYTES = {"init": 8, "read": 8, "scale": 16, "triad": 32, "stencil3": 16, "stencil5": 16}
# The sizes in KiB that cache_bandwidth.cu has kernels for. Others are rounded, where the curve is flat.
_UNROLLED_KIB, _LOOPED_KIB = (8, 24, 60, 96), (128, 204, 280, 384)
_STEEP_KIB = range(112, 600)


class Point(NamedTuple):
    series: str
    x: float
    measured: float
    row: Row


class Curve(NamedTuple):
    points: Callable[[Row], list[Point]]
    simulate: Callable[[Machine, Point], Result]
    x_label: str
    unit: str
    usual_points: int


def _extra_cycles(cycles: Callable[[int], int | None], short: int, long: int) -> float:
    """The cost of one more unit of work, free of the launch's start and end."""
    first, second = cycles(short), cycles(long)
    assert first is not None
    assert second is not None
    return (second - first) / (long - short)


def latency(card: Machine, point: Point) -> Result:
    """Caches allocate by line, so the chain keeps to each line's first word."""
    size = point.x * 1024
    if card.may_shrink:
        size = min(size, 4 * card.settings.l2.size)
    machine = card.with_capacity((2 << 20) / size)
    count = round(size * machine.capacity / _LINE_BYTES)
    order = np.random.default_rng(count).permutation(count).astype(np.int32)
    device, module = machine.load("latency")
    chain = np.zeros((count, _LINE_BYTES // 8), np.uint64)
    lines = device.array(chain)
    chain[order, 0] = lines.ptr + _LINE_BYTES * np.roll(order, -1).astype(np.uint64)
    lines.set(chain)
    warming, trips, out = np.tile(order, 2), 32, np.zeros(3, np.int64)
    start = lines.ptr + _LINE_BYTES * int(order[0])
    module.get_function("chase")(1, 32, (lines, warming, len(warming), start, trips, out))
    return out[0] / (32 * trips), machine


def plateau(card: Machine, point: Point) -> str | None:
    """The level of the hierarchy that serves every load of a latency point, if one does."""
    size, l1, l2 = point.x * 1024, card.settings.l1.size, card.settings.l2.size
    return "L1" if size < l1 / 2 else "L2" if 2 * l1 < size < l2 / 3 else "DRAM" if size > 2.5 * l2 else None


def stream(card: Machine, point: Point) -> Result:
    """Nothing is read twice, so a small L2 only brings the steady flow of write-backs sooner."""
    threads, resident = int(point.row["threads_per_block"]), int(point.row["blocks_per_sm"])
    whole = card.settings
    machine = card.having({"sm.max_blocks": resident}).narrowed(_STREAM_SMS)
    machine = machine.with_capacity(_STREAM_SMS * (96 << 10) / whole.l2.size)
    kernel = machine.load("stream")[1].get_function(f"stream_{point.series}")
    blocks = machine.settings.sm.count * resident

    def cycles(waves: int) -> int | None:
        n = waves * blocks * threads
        return kernel(waves * blocks, threads, (*np.zeros((4, n)), n, 0), shared_mem=1024).cycles

    filling = min(ceil(1.2 * machine.settings.l2.size / (8 * blocks * threads)), 40)
    per_wave = _extra_cycles(cycles, filling, filling + max(filling // 2, 12))
    return machine.gb_per_s(_STREAM_BYTES[point.series] * blocks * threads, per_wave), machine


def cache_bandwidth(card: Machine, point: Point) -> Result:
    """Beyond L1 all SMs want one line at once, so they all take part, and the caches shrink instead."""
    kib = int(point.x)
    machine = card.narrowed(4)
    if kib < _STEEP_KIB.start:
        kib = min(_UNROLLED_KIB, key=lambda size: abs(size - point.x))
    elif kib >= _STEEP_KIB.stop:
        machine = card.with_capacity(128 / kib)
        machine = machine.having({"l1.size": ceil(card.settings.l1.size * machine.capacity)})
        kib = 64 * round(kib * machine.capacity / 64)
    name = f"unrolled_{kib // 2}" if kib in _UNROLLED_KIB else f"looped_{kib // 2 % 32}"
    kernel = machine.load("cache_bandwidth")[1].get_function(name)
    sms, b = machine.settings.sm.count, np.zeros(128 * kib)

    def cycles(passes: int) -> int | None:
        return kernel(sms, 256, (np.zeros(256), b, kib // 64, passes, 0)).cycles

    # Short passes are unrolled by four.
    short, long = (4, 4 + 4 * ceil(128 / kib)) if kib < 128 else (2, 4) if machine.width < 1 else (1, 2)
    return machine.gb_per_s(b.nbytes * sms, _extra_cycles(cycles, short, long)), machine


def l2_bandwidth(card: Machine, point: Point) -> Result:
    """At least seven chunks are kept, or blocks would find each other's lines in L1 too often."""
    chunk_bytes, chunks, machine = 512 << 10, int(point.row["chunks"]), card.narrowed(4)
    if card.may_shrink:
        chunks = min(chunks, 4 * card.settings.l2.size // chunk_bytes)
    machine = machine.with_capacity(max(round(chunks * machine.width), 7) / chunks)
    chunks = round(chunks * machine.capacity)
    device, module = machine.load("l2_bandwidth")
    kernel, b = module.get_function("read_chunk"), device.array(np.zeros(chunks * chunk_bytes // 8))
    blocks = 2 * machine.settings.sm.count

    def cycles(waves: int) -> int | None:
        return kernel(waves * blocks, 1024, (np.zeros(1024), b, chunks)).cycles

    cycles(max(ceil(chunks / blocks), 3))
    return machine.gb_per_s(blocks * chunk_bytes, _extra_cycles(cycles, 1, 3)), machine


def l1_strides(card: Machine, point: Point) -> Result:
    parameter, kind = int(point.x), point.row["type"]
    is_block = point.row["pattern"] == "block"
    block, stride, pitch = ((parameter, 1024 // parameter), 1, 4098) if is_block else (1024, parameter, 0)
    kernel = card.load("l1_strides")[1].get_function(f"strides_{kind}")
    b = np.zeros(64 * stride + 33 * pitch + 32, np.float32 if kind == "f32" else np.float64)
    per_trip = _extra_cycles(
        lambda trips: kernel(1, block, (b[:1].copy(), b, stride, pitch, trips, 0)).cycles, 3, 7
    )
    return per_trip / (32 * 8), card


def small_kernels(card: Machine, point: Point) -> Result:
    machine = card.narrowed(_FEW_SMS) if point.x > 1 << 16 else card
    machine = machine.with_capacity(machine.width)
    n, threads = round(point.x * machine.width), int(point.series.removeprefix("block"))
    device, module = machine.load("small_kernels")
    kernel, a, b = module.get_function("scale"), device.array(np.zeros(n)), device.array(np.zeros(n))
    kernel(n // threads + 1, threads, (b, a, n))
    cycles = kernel(n // threads + 1, threads, (a, b, n)).cycles
    assert cycles is not None
    return machine.gb_per_s(16 * n, cycles), machine


def sync(card: Machine, point: Point) -> Result:
    """Times launches, not threads. Atomics all meet at one word, so their machine is not narrowed."""
    blocks, threads = int(point.row["blocks"]), int(point.row["threads_per_block"])
    machine = card if blocks == 1 or point.series.startswith("atomic") else card.narrowed(_FEW_SMS)
    blocks = ceil(round(blocks * machine.width, 3))
    module = machine.load("sync")[1]
    trips = min(max(128 // (blocks * ceil(threads / 32)), 1), 8)

    def cycles(body: int) -> int | None:
        kernel = module.get_function(f"{point.series}_{body}")
        return kernel(blocks, threads, (*np.zeros((2, blocks * threads), np.int32), trips)).cycles

    return _extra_cycles(cycles, 1, 2) / (16 * trips), machine


def _by_size(column: str) -> Callable[[Row], list[Point]]:
    return lambda row: [Point("", float(row["size_kib"]), float(row[column]), row)]


def _reread_points(row: Row) -> list[Point]:
    kib = int(row["size_kib"])
    return _by_size("gbps")(row) if kib in _LOOPED_KIB or kib not in _STEEP_KIB else []


def _stream_points(row: Row) -> list[Point]:
    threads = int(row["threads_per_block"]) * int(row["blocks_per_sm"])
    return [Point(name, threads, float(row[f"{name}_gbps"]), row) for name in _STREAM_BYTES]


def _stride_points(row: Row) -> list[Point]:
    return [
        Point(
            f"{row['type']} {row['pattern']}", int(row["parameter"]), float(row["cycles_per_warp_load"]), row
        )
    ]


def _small_kernel_points(row: Row) -> list[Point]:
    """A launch is modelled as one queued on a stream, so the rows for graphs are left out."""
    columns = [column for column in row if column.startswith("gbps_") and row["launch"] == "stream"]
    return [Point(c.removeprefix("gbps_"), int(row["elements"]), float(row[c]), row) for c in columns]


def _sync_points(row: Row) -> list[Point]:
    threads = int(row["blocks"]) * int(row["threads_per_block"])
    return [Point(row["operation"], threads, float(row["cycles_per_op"]), row)]


CURVES = {
    "latency": Curve(_by_size("cycles_per_load"), latency, "working set, KiB", "cycles per load", 30),
    "stream": Curve(_stream_points, stream, "threads per SM", "GB/s", 30),
    "cache_bandwidth": Curve(_reread_points, cache_bandwidth, "working set, KiB", "GB/s", 24),
    "l2_bandwidth": Curve(_by_size("gbps"), l2_bandwidth, "working set, KiB", "GB/s", 8),
    "l1_strides": Curve(_stride_points, l1_strides, "stride or block width", "cycles per warp load", 48),
    "small_kernels": Curve(_small_kernel_points, small_kernels, "elements", "GB/s", 24),
    "sync": Curve(_sync_points, sync, "threads in the launch", "cycles per operation", 40),
}
