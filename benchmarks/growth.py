"""Measures how the time and the memory of each workload grow with its grid. Linux only."""

import re
import statistics
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click
from speed import measure
from workloads import WORKLOADS

import ptxsim


def time_ratio(name: str, mode: str, start: int, factor: int, check: bool) -> float:
    """The small launches surround the large one, and do the same work, so both meet the same noise."""
    before = [measure(name, mode, start, check).seconds for _ in range(factor // 2)]
    large = measure(name, mode, start * factor, check).seconds
    after = [measure(name, mode, start, check).seconds for _ in range(factor // 2)]
    return large / statistics.mean(before + after)


def _resident_mib(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def memory_mib(name: str, mode: str, scale: int, check: bool) -> tuple[float, float]:
    """The buffers, and the most that the launch adds to the process."""
    work = WORKLOADS[name](scale)
    for buffer in work.buffers:
        buffer += 0  # zeros take no memory until they are written
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = _resident_mib("VmRSS")
    work.launch(ptxsim.Device(work.gpu, mode, check))
    return sum(buffer.nbytes for buffer in work.buffers) / 2**20, _resident_mib("VmHWM") - before


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(WORKLOADS)))
@click.option("--mode", default="timed", show_default=True)
@click.option("--start", default=1, show_default=True, type=click.IntRange(1), help="The smaller scale.")
@click.option("--factor", default=10, show_default=True, type=click.IntRange(2), help="Multiply the work.")
@click.option("--check", is_flag=True, help="Run with the checks on.")
@click.option("--rounds", default=3, show_default=True, help="The median ratio of this many counts.")
def main(names: tuple[str, ...], mode: str, start: int, factor: int, check: bool, rounds: int) -> None:
    for name in names or WORKLOADS:
        sizes = []
        for scale in (start, start * factor):
            with ProcessPoolExecutor(1) as process:
                sizes.append(process.submit(memory_mib, name, mode, scale, check).result())
        with ProcessPoolExecutor(1) as process:
            process.submit(measure, name, mode, 1, check).result()  # pays for the imports
            ratios = [
                process.submit(time_ratio, name, mode, start, factor, check).result() for _ in range(rounds)
            ]
        memory = ", then ".join(
            f"{added:.0f} MiB beside {buffers:.0f} of buffers" for buffers, added in sizes
        )
        spread = f"{min(ratios):.1f} to {max(ratios):.1f}"
        click.echo(f"{name:10} {statistics.median(ratios):5.1f} times as long ({spread}); {memory}")


if __name__ == "__main__":
    main()
