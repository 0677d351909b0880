"""Writes launches of the calibration kernels into FOLDER, for `ptxsim campaign --cases FOLDER`.

Each comes short and long, since the difference of their times is free of the launch's overhead.
"""

import json
import shutil
from collections.abc import Iterable, Iterator
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np

_KERNELS = Path(__file__).parent / "kernels"
_BLOCKS = 1056  # whole waves on 132 SMs
_LINE_WORDS = 32

# A capture cannot hold pointers in a buffer, so this chain is of offsets.
_CHASE = """.version 7.0
.target sm_70
.address_size 64
.visible .entry chase(.param .u64 chain, .param .u32 hops, .param .u64 end)
{
    .reg .pred %p;
    .reg .u32 %left, %offset;
    .reg .u64 %chain, %at;
    ld.param.u64 %chain, [chain];
    ld.param.u32 %left, [hops];
    mov.u32 %offset, 0;
HOP:
    mad.wide.u32 %at, %offset, 4, %chain;
    ld.global.u32 %offset, [%at];
    sub.u32 %left, %left, 1;
    setp.ne.u32 %p, %left, 0;
    @%p bra HOP;
    ld.param.u64 %at, [end];
    st.global.u32 [%at], %offset;
    ret;
}
"""


class Case(NamedTuple):
    name: str
    file: str
    kernel: str
    grid: int
    block: int
    arguments: list[Any]  # arrays and NumPy scalars; a Python int has 32 bits
    shared: int = 0


def cases(length: int) -> Iterator[Case]:
    """`length` multiplies the work."""
    out = np.zeros(1024)
    for kib in (16, 1024):
        order = np.random.default_rng(0).permutation(kib * 8)
        chain = np.zeros((len(order), _LINE_WORDS), np.uint32)
        chain[order, 0] = _LINE_WORDS * np.roll(order, -1)
        yield Case(f"latency-{kib}k", "chase", "chase", 1, 1, [chain, 16384 * length, np.zeros(1, np.uint32)])
    for name in ("init", "read", "scale", "triad", "stencil3", "stencil5"):
        n = length * 8 * _BLOCKS * 256
        arguments = [*np.ones((4, n)), np.int64(n), 0]
        yield Case(f"stream-{name}", "stream", f"stream_{name}", n // 256, 256, arguments, 1024)
    for kernel, kib in (("unrolled_12", 24), ("looped_0", 128), ("looped_0", 1024)):
        arguments = [out, np.ones(128 * kib), kib // 64, length * max(512 // kib, 1), 0]
        yield Case(f"reread-{kib}k", "cache_bandwidth", kernel, _BLOCKS // 8, 256, arguments)
    yield Case("l2", "l2_bandwidth", "read_chunk", length * _BLOCKS // 4, 1024, [out, np.ones(7 << 16), 7])
    for kind, stride in product(("f32", "f64"), (1, 2, 16, 32)):
        b = np.zeros(64 * stride + 32, np.float32 if kind == "f32" else np.float64)
        arguments = [b[:1], b, stride, 0, 64 * length, 0]
        yield Case(f"stride-{kind}-{stride}", "l1_strides", f"strides_{kind}", 1, 1024, arguments)
    for threads in (32, 256):
        n = length << 18
        yield Case(f"small-{threads}", "small_kernels", "scale", n // threads, threads, [*np.ones((2, n)), n])
    for name, threads in product(("barrier", "shuffle", "atomic_add_s32", "fence_gpu"), (32, 1024)):
        arguments = [*np.zeros((2, threads), np.int32), 16 * length]
        yield Case(f"{name}-{threads}", "sync", f"{name}_2", 1, threads, arguments)


def write(case: Case, path: Path) -> None:
    arrays, arguments = {}, []
    for number, value in enumerate(case.arguments):
        if isinstance(value, np.ndarray):
            arrays[f"buffer_{number}"] = value
            arguments.append({"buffer": f"buffer_{number}"})
        else:
            arguments.append({"scalar": int(value), "dtype": str(getattr(value, "dtype", "int32"))})
    launch = {"kernel": case.kernel, "grid": [case.grid], "block": [case.block], "shared": case.shared}
    path.with_suffix(".json").write_text(json.dumps({"ptx": f"{case.file}.ptx", **launch, "args": arguments}))
    np.savez_compressed(path.with_suffix(".npz"), **arrays)


def write_folder(folder: Path, chosen: Iterable[Case]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "chase.ptx").write_text(_CHASE)
    for path in _KERNELS.glob("*.ptx"):
        shutil.copy(path, folder)
    for case in chosen:
        write(case, folder / case.name)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
def main(folder: Path) -> None:
    for length, suffix in ((1, "short"), (2, "long")):
        write_folder(folder, (case._replace(name=f"{case.name}-{suffix}") for case in cases(length)))


if __name__ == "__main__":
    main()
