"""Times the warp-specialised product of the samples, and checks its result.

python benchmarks/wgmma.py [--size 512] [--mode functional] [--inexact]
"""

import runpy
import time
from pathlib import Path

import click
import numpy as np
from gemm import ROWS_CHECKED_EXACTLY, as_on_h100

import ptxsim

SAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "samples" / "hopper" / "gemm.py"))


@click.command()
@click.option("--size", default=512, help="M, N and K; a multiple of 16.")
@click.option("--mode", type=click.Choice(["functional", "timed"]), default="functional")
@click.option("--inexact", is_flag=True, help="Set tensor.exact to false.")
def main(size, mode, inexact):
    if size <= 0 or size % 16:
        raise click.BadParameter("--size must be a multiple of 16")
    a, b = np.random.default_rng(0).normal(size=(2, size, size)).astype(np.float16)

    start = time.process_time()
    device = ptxsim.Device("h100", mode=mode, config={"tensor.exact": not inexact})
    d, _ = SAMPLE["multiply"](device.load(SAMPLE["SOURCE"]).get_function("gemm"), a, b)
    seconds = time.process_time() - start

    a, b = a.astype(np.float64), b.astype(np.float64)
    np.testing.assert_allclose(d, a @ b.T, rtol=0, atol=size * 2e-6)
    if not inexact:
        rows = np.linspace(0, size - 1, ROWS_CHECKED_EXACTLY).astype(int)
        np.testing.assert_array_equal(d[rows], as_on_h100(a[rows], b))
    click.echo(f"{size}^3, {mode}: {seconds:.2f} s of CPU")


if __name__ == "__main__":
    main()
