"""ptxsim run"""

import sys
from math import prod
from pathlib import Path
from typing import Any

import click
import numpy as np

from ptxsim.archives import new_archive
from ptxsim.cli import options
from ptxsim.cli.compare import tolerance_options
from ptxsim.cli.launching import LaunchOptions, PreparedLaunch, launch_options
from ptxsim.device import MODES
from ptxsim.errors import Error
from ptxsim.ptx.types import Array
from ptxsim.report.json import run_json
from ptxsim.report.progress import progress_bar
from ptxsim.report.terminal import print_run


@click.command()
@launch_options
@click.option(
    "--mode", type=click.Choice(MODES), default="timed", help="Functional is faster, with no caches."
)
@click.option("--seed", default=0, metavar="N", help="Vary the schedule. 0 is the plain one.")
@click.option(
    "--save", type=click.Path(dir_okay=False, path_type=Path), metavar="OUT.npz", help="Save the buffers."
)
@click.option("--watch", multiple=True, metavar="NAME[INDEX]", help="List every event on this element.")
@click.option(
    "--expect", multiple=True, metavar="NAME=FILE.npy", help="Compare a buffer with this afterwards."
)
@tolerance_options
@options.json_option
def run(
    given: LaunchOptions,
    mode: str,
    seed: int,
    save: Path | None,
    watch: tuple[str, ...],
    expect: tuple[str, ...],
    as_json: bool,
    **tolerances: Any,
) -> None:
    """Run a kernel, and show what it changed, what it cost and what went wrong."""
    if save and not save.parent.is_dir():
        raise Error(f"--save {save}: there is no folder {save.parent}")
    if not expect and any(value is not None for value in tolerances.values()):
        raise Error("a tolerance needs --expect")
    launch = PreparedLaunch(given, mode, seed)
    if expect:  # imported here to keep a plain run's start quick
        from ptxsim.cli.expecting import differences_from, read_expected
        from ptxsim.hardware.differences import Tolerance
        from ptxsim.report.comparison import expectations_json, print_expectations

        expected = read_expected(expect, launch)
    launch.mention_default_arguments()
    with progress_bar(prod(launch.grid)) as progress:
        report, changes = launch.run(progress, watch)
    results = {change.name: change.after for change in changes or []}
    differences = []
    if expect and changes is not None:
        differences = differences_from(expected, results, Tolerance(**tolerances), given, mode, seed)

    if as_json:
        click.echo(expectations_json(report, differences) if expect else run_json(report))
    else:
        print_run(f"{launch.title}, {mode}" + (f", seed {seed}" if seed else ""), report, changes)
        if differences:
            print_expectations(differences)
    if save and changes is not None:
        _save(save, results)
    differs = any(found.differing for found in differences)
    sys.exit(1 if changes is None or differs or (given.check and report.findings) else 0)


def _save(path: Path, arrays: dict[str, Array]) -> None:
    """Written member by member, since np.savez would take a buffer named `file` for its own argument."""
    with new_archive(path) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
