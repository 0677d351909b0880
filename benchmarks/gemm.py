"""Times an f16 matrix product on mma.sync or on wgmma, and checks its result.

python benchmarks/gemm.py [--size 512] [--mode functional] [--inexact] [--wgmma]
"""

import runpy
import time
from pathlib import Path

import click
import numpy as np

import ptxsim

TILE, DEPTH, THREADS = 64, 32, 128  # a block makes 64 by 64 of the result, taking 32 of k at a time
PITCH = 2 * DEPTH + 16  # the bytes of a row in shared memory, padded against bank conflicts
ROWS_CHECKED_EXACTLY = 16
HOPPER_SAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "samples" / "hopper" / "gemm.py"))


def source(size):
    """D = A B, with B stored by columns. Each of four warps holds a quarter of the block's tile."""
    copies = "".join(
        f"ld.global.v4.b32 {{v0, v1, v2, v3}}, [from_{name}+{32 * half * size * 2}];"
        f"st.shared.v4.b32 [to+{(TILE * index + 32 * half) * PITCH}], {{v0, v1, v2, v3}};\n"
        for index, name in enumerate("ab")
        for half in range(2)
    )
    products = stores = ""
    for k in range(0, DEPTH, 16):
        for name, i in np.ndindex(2, 2):
            registers = ", ".join(f"{'ab'[name]}{4 * i + r}" for r in range(4))
            place = f"[at_{'ab'[name]}+{16 * i * PITCH + 2 * k}]"
            products += f"ldmatrix.sync.aligned.m8n8.x4.shared.b16 {{{registers}}}, {place};\n"
        for i, j in np.ndindex(2, 4):
            sums = ", ".join(f"c{16 * i + 4 * j + r}" for r in range(4))
            left = ", ".join(f"a{4 * i + r}" for r in range(4))
            right = f"b{j // 2 * 4 + j % 2}, b{j // 2 * 4 + j % 2 + 2}"
            operands = f"{{{sums}}}, {{{left}}}, {{{right}}}, {{{sums}}}"
            products += f"mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {operands};\n"
    for i, j, half in np.ndindex(2, 4, 2):
        first, offset = 16 * i + 4 * j + 2 * half, 4 * ((16 * i + 8 * half) * size + 8 * j)
        stores += f"st.global.v2.f32 [out+{offset}], {{c{first}, c{first + 1}}};\n"
    return f"""
    .version 8.0
    .target sm_80
    .address_size 64
    .visible .entry gemm(.param .u64 A, .param .u64 B, .param .u64 D)
    {{
        .shared .align 16 .b8 tiles[{2 * TILE * PITCH}];
        .reg .b32 t, bx, by, wm, wn, row, col, x, k, base, to, at_a, at_b, v<4>, a<8>, b<8>;
        .reg .b64 from_a, from_b, out;
        .reg .f32 c<32>;
        .reg .pred more;
        ld.param.u64 from_a, [A]; ld.param.u64 from_b, [B]; ld.param.u64 out, [D];
        mov.u32 t, %tid.x; mov.u32 bx, %ctaid.x; mov.u32 by, %ctaid.y; mov.u32 base, tiles;
        bfe.u32 wm, t, 6, 1; bfe.u32 wn, t, 5, 1;

        // Four threads copy a row of a tile.
        shr.u32 row, t, 2; and.b32 col, t, 3; shl.b32 col, col, 3;
        mad.lo.u32 x, by, {TILE}, row; mad.lo.u32 x, x, {size}, col; mad.wide.u32 from_a, x, 2, from_a;
        mad.lo.u32 x, bx, {TILE}, row; mad.lo.u32 x, x, {size}, col; mad.wide.u32 from_b, x, 2, from_b;
        mad.lo.u32 to, row, {PITCH}, base; mad.lo.u32 to, col, 2, to;

        // The rows that this lane names for ldmatrix.
        and.b32 row, t, 15; and.b32 col, t, 16; add.u32 base, base, col;
        mad.lo.u32 x, wm, 32, row; mad.lo.u32 at_a, x, {PITCH}, base;
        mad.lo.u32 x, wn, 32, row; add.u32 x, x, {TILE}; mad.lo.u32 at_b, x, {PITCH}, base;

        {"".join(f"mov.f32 c{i}, 0.0;" for i in range(32))}
        mov.u32 k, 0;
    next:
        {copies}
        bar.sync 0;
        {products}
        bar.sync 0;
        add.u64 from_a, from_a, {2 * DEPTH}; add.u64 from_b, from_b, {2 * DEPTH}; add.u32 k, k, {DEPTH};
        setp.lt.u32 more, k, {size};
        @more bra next;

        bfe.u32 row, t, 2, 3; mad.lo.u32 row, wm, 32, row; mad.lo.u32 row, by, {TILE}, row;
        and.b32 col, t, 3; shl.b32 col, col, 1; mad.lo.u32 col, wn, 32, col; mad.lo.u32 col, bx, {TILE}, col;
        mad.lo.u32 x, row, {size}, col; mad.wide.u32 out, x, 4, out;
        {stores}
        ret;
    }}
    """


def on_mma(device, a, b):
    size = len(a)
    d, kernel = np.zeros((size, size), np.float32), device.load_source(source(size)).get_function("gemm")
    return d, kernel((size // TILE, size // TILE), THREADS, (a, b, d))


def on_wgmma(device, a, b):
    return HOPPER_SAMPLE["multiply"](device.load(HOPPER_SAMPLE["SOURCE"]).get_function("gemm"), a, b)


def as_on_h100(a, b):
    """16 products at a time are cut to 25 bits below the largest exponent; the sum is rounded toward zero."""

    def exponents(values, least):
        return np.where(values == 0, -400, np.maximum(np.frexp(values)[1] - 1, least))

    total = np.zeros((len(a), len(b), 1))
    for k in range(0, a.shape[1], 16):
        left, right = a[:, None, k : k + 16], b[None, :, k : k + 16]
        largest = (exponents(left, -14) + exponents(right, -14)).max(axis=2, keepdims=True)
        unit = 2.0 ** (np.maximum(largest, exponents(total, -126)) - 25)
        total = np.trunc(np.dstack([left * right, total]) / unit).sum(axis=2, keepdims=True) * unit
        total = (total.view(np.int64) >> 29 << 29).view(np.float64)
    return total[..., 0]


@click.command()
@click.option("--size", default=512, help=f"M, N and K; a multiple of {TILE}.")
@click.option("--mode", type=click.Choice(["functional", "timed"]), default="functional")
@click.option("--inexact", is_flag=True, help="Set tensor.exact to false.")
@click.option("--wgmma", is_flag=True, help="Run the warp-specialised product of the samples.")
def main(size, mode, inexact, wgmma):
    if size <= 0 or size % TILE:
        raise click.BadParameter(f"--size must be a multiple of {TILE}")
    a, b = np.random.default_rng(0).normal(size=(2, size, size)).astype(np.float16)

    start = time.process_time()
    device = ptxsim.Device("h100", mode=mode, config={"tensor.exact": not inexact})
    d, report = (on_wgmma if wgmma else on_mma)(device, a, b)
    seconds = time.process_time() - start

    a, b = a.astype(np.float64), b.astype(np.float64)
    np.testing.assert_allclose(d, a @ b.T, rtol=0, atol=size * 2e-6)
    if not inexact:
        rows = np.linspace(0, size - 1, ROWS_CHECKED_EXACTLY).astype(int)
        np.testing.assert_array_equal(d[rows], as_on_h100(a[rows], b))
    click.echo(f"{size}^3, {mode}: {seconds:.2f} s of CPU, {report.warp_instructions:,} warp instructions")


if __name__ == "__main__":
    main()
