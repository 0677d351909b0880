"""Holds the estimate that a sample gives of each workload to its full simulation."""

import time

import click
import numpy as np
from workloads import WORKLOADS

import ptxsim
from ptxsim.common.results import SAMPLE_ERROR, SAMPLED_BLOCKS


def timed(name: str, scale: int, sample: bool) -> tuple[ptxsim.Report, float]:
    work, start = WORKLOADS[name](scale), time.process_time()
    report = work.launch(ptxsim.Device(work.gpu, sample=sample))
    seconds = time.process_time() - start
    np.testing.assert_allclose(work.buffers[-1], work.expected, atol=work.tolerance)
    return report, seconds


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(WORKLOADS)))
@click.option("--scale", default=10, show_default=True, type=click.IntRange(1), help="Multiply the work.")
def main(names: tuple[str, ...], scale: int) -> None:
    for name in names or WORKLOADS:
        (full, slow), (estimate, quick) = (timed(name, scale, sample) for sample in (False, True))
        error, metrics = estimate.cycles / full.cycles - 1, estimate.metrics
        click.echo(
            f"{name:10} {error:+6.1%}, said to be within {metrics.get(SAMPLE_ERROR, 0):2.0f}%;"
            f" {metrics.get(SAMPLED_BLOCKS, 'all'):>5} blocks; {slow:.1f} s to {quick:.1f} s"
        )


if __name__ == "__main__":
    main()
