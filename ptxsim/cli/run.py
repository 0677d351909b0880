"""ptxsim run"""

import sys
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import click
import numpy as np

from ptxsim.archives import check_folder, new_archive
from ptxsim.cli import options
from ptxsim.cli.launching import LaunchOptions, launch_options, plan_of, title_of
from ptxsim.errors import Error
from ptxsim.ptx.types import Array
from ptxsim.report.json import run_json
from ptxsim.report.progress import progress_bar
from ptxsim.report.terminal import BufferChange, print_run


@click.command()
@launch_options
@options.mode_option
@options.seed_option
@click.option(
    "--save", type=click.Path(dir_okay=False, path_type=Path), metavar="OUT.npz", help="Save the buffers."
)
@click.option("--watch", multiple=True, metavar="NAME[INDEX]", help="List every event on this element.")
@click.option(
    "--expect", multiple=True, metavar="NAME=FILE.npy", help="Compare a buffer with this afterwards."
)
@options.tolerance_options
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
    check_folder("--save", save)
    if not expect and any(value is not None for value in tolerances.values()):
        raise Error("a tolerance needs --expect")
    plan = replace(plan_of(given), mode=mode, seed=seed)
    if expect:  # imported here to keep a plain run's start quick
        from ptxsim.cli.expecting import differences_from, read_expected
        from ptxsim.hardware.differences import Tolerance
        from ptxsim.report.comparison import expectations_json, print_expectations

        expected = read_expected(expect, plan)
    with progress_bar(prod(plan.grid)) as progress:
        report, results, _ = plan.run(progress=progress, watch=watch)
    changes, differences = None, []
    if results is not None:
        changes = [BufferChange(name, plan.buffers[name], after) for name, after in results.items()]
        if expect:
            differences = differences_from(expected, results, Tolerance(**tolerances), plan)

    try:
        if as_json:
            click.echo(expectations_json(report, differences) if expect else run_json(report))
        else:
            title = f"{title_of(given, plan)}, {mode}" + (f", seed {seed}" if seed else "")
            print_run(title, report, changes)
            if differences:
                print_expectations(differences)
    finally:  # even if nobody reads the report to its end
        if save and results is not None:
            _save(save, results)
    differs = any(found.differing for found in differences)
    sys.exit(1 if changes is None or differs or (given.check and report.findings) else 0)


def _save(path: Path, arrays: dict[str, Array]) -> None:
    """Written member by member, since np.savez would take a buffer named `file` for its own argument."""
    with new_archive(path) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
