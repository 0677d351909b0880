"""ptxsim run"""

import sys
from functools import partial
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast
from zipfile import ZipFile

import click
import numpy as np

from ptxsim.cli import options
from ptxsim.cli.launching import LaunchOptions, PreparedLaunch, launch_options
from ptxsim.device import MODES, Kernel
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
@options.json_option
def run(
    given: LaunchOptions, mode: str, seed: int, save: Path | None, watch: tuple[str, ...], as_json: bool
) -> None:
    """Run a kernel, and show what it changed, what it cost and what went wrong."""
    if save and not save.parent.is_dir():
        raise Error(f"--save {save}: there is no folder {save.parent}")
    launch = PreparedLaunch(given, mode, seed)
    launch._kernel = cast(Kernel, partial(launch._kernel, watch=watch))
    launch.mention_default_arguments()
    with progress_bar(prod(launch.grid)) as progress:
        report, changes = launch.run(progress)

    if as_json:
        click.echo(run_json(report))
    else:
        print_run(f"{launch.title}, {mode}" + (f", seed {seed}" if seed else ""), report, changes)
    if save and changes is not None:
        _save(save, {change.name: change.after for change in changes})
    sys.exit(1 if changes is None or (given.check and report.findings) else 0)


def _save(path: Path, arrays: dict[str, Array]) -> None:
    """Written member by member, since np.savez would take a buffer named `file` for its own argument."""
    try:
        with TemporaryDirectory(dir=path.parent) as folder:  # so that a failure leaves the old file whole
            with ZipFile(Path(folder, path.name), "w") as archive:
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, array)
            Path(folder, path.name).replace(path)
    except OSError as error:
        raise Error(f"--save {path}: {error.strerror}") from None
