"""Times the installed ptxsim on the workloads, loading included, and checks every answer."""

import subprocess
import sys
import time
from pathlib import Path
from statistics import geometric_mean

import click
import numpy as np
from workloads import KERNELS, WORKLOADS

import ptxsim

SAMPLE = Path(__file__).parents[1] / "samples" / "own_store.ptx"


def measure(name: str, mode: str, scale: int, check: bool) -> tuple[float, ptxsim.Report]:
    work = WORKLOADS[name](scale)
    start = time.process_time()
    kernel = ptxsim.Device("v100", mode, check).load(KERNELS / f"{name}.ptx").get_function(name)
    report = kernel(work.grid, work.block, work.args)
    seconds = time.process_time() - start
    if report.findings or not np.all(work.args[-1] == work.expected):
        raise click.ClickException(f"{name} is wrong in {mode} mode")
    return seconds, report


def whole_process_seconds() -> float:
    command = [sys.executable, "-P", "-m", "ptxsim", "run", str(SAMPLE), "--grid", "1", "--block", "1"]
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(WORKLOADS)))
@click.option("--mode", "modes", multiple=True, default=["functional", "timed"], help="Default: both.")
@click.option("--scale", default=1, help="Multiply the work.")
@click.option("--check", is_flag=True, help="Run with the checks on.")
@click.option("--repeats", default=3, help="The fastest of this many runs counts.")
def main(names: tuple[str, ...], modes: tuple[str, ...], scale: int, check: bool, repeats: int) -> None:
    for mode in modes:
        rates = []
        for name in names or WORKLOADS:
            seconds, report = min(
                (measure(name, mode, scale, check) for _ in range(repeats)), key=lambda run: run[0]
            )
            rates.append(report.warp_instructions / seconds)
            click.echo(f"{mode:10} {name:10} {seconds:8.3f} s {rates[-1]:12,.0f} warp instructions/s")
        click.echo(f"{mode:10} {'mean':21} {geometric_mean(rates):12,.0f} warp instructions/s (geometric)")
    click.echo(
        f"one thread, as a whole process: {min(whole_process_seconds() for _ in range(repeats)):.2f} s"
    )


if __name__ == "__main__":
    main()
