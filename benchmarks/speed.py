"""Times the installed ptxsim on the workloads, loading included, and checks every answer."""

import resource
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
from workloads import KERNELS, WORKLOADS

import ptxsim

SAMPLE = Path(__file__).parents[1] / "samples" / "own_store.ptx"
_SMALL_LAUNCHES = 200


class Cost(NamedTuple):
    seconds: float
    warp_instructions: int
    peak_mib: float


def measure(name: str, mode: str, scale: int, check: bool) -> Cost:
    work = WORKLOADS[name](scale)
    start = time.process_time()
    report = work.launch(ptxsim.Device(work.gpu, mode, check))
    seconds = time.process_time() - start
    peak_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if report.findings or not np.allclose(work.buffers[-1], work.expected, 0, work.tolerance):
        raise click.ClickException(f"{name} is wrong in {mode} mode")
    return Cost(seconds, report.warp_instructions, peak_kib / 1024)


def cheapest(names: Sequence[str], mode: str, scale: int, check: bool, repeats: int) -> dict[str, Cost]:
    """Each has a process of its own, for its peak. They take turns, so that all meet the quiet spells."""
    costs: dict[str, list[Cost]] = {name: [] for name in names}
    with ExitStack() as stack:
        processes = {
            name: stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"))) for name in names
        }
        for name in [*names] * repeats:
            costs[name].append(processes[name].submit(measure, name, mode, scale, check).result())
    return {name: min(each)._replace(peak_mib=each[0].peak_mib) for name, each in costs.items()}


def small_launch_seconds(mode: str) -> float:
    kernel = ptxsim.Device(mode=mode).load(KERNELS / "saxpy.ptx").get_function("saxpy")
    x, y = np.ones((2, 256), np.float32)
    start = time.process_time()
    for _ in range(_SMALL_LAUNCHES):
        kernel(2, 128, (len(x), 2.0, x, y))
    return (time.process_time() - start) / _SMALL_LAUNCHES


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
@click.option("--repeats", default=5, help="The fastest of this many runs counts.")
def main(names: tuple[str, ...], modes: tuple[str, ...], scale: int, check: bool, repeats: int) -> None:
    for mode in modes:
        for name, cost in cheapest(names or list(WORKLOADS), mode, scale, check, repeats).items():
            click.echo(
                f"{mode:10} {name:10} {cost.seconds:8.3f} s {cost.peak_mib:6,.0f} MiB"
                f" {cost.warp_instructions / cost.seconds:12,.0f} warp instructions/s"
            )
    if not names:
        for mode in modes:
            click.echo(f"a small launch in {mode} mode: {small_launch_seconds(mode) * 1000:.1f} ms")
        click.echo(
            f"one thread, as a whole process: {min(whole_process_seconds() for _ in range(repeats)):.2f} s"
        )


if __name__ == "__main__":
    main()
