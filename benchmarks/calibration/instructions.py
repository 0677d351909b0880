"""Times single instructions, branches and instruction fetch, here and on a GPU of sm_80 or later."""

from pathlib import Path

import click
import numpy as np
from cases import Case, write
from instruction_kernels import TURNS, Timed, timed_kernels

import ptxsim
from ptxsim.tools.hardware.capture_file import read_capture

_FOLDER = click.Path(file_okay=False, path_type=Path)


def _stem(kernel: Timed) -> str:
    return kernel.name.replace("/", "-").replace(".", "_")


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.argument("folder", type=_FOLDER)
def cases(folder: Path) -> None:
    """Write the launches, for `ptxsim campaign --cases FOLDER`."""
    folder.mkdir(parents=True, exist_ok=True)
    for kernel in timed_kernels():
        stem = _stem(kernel)
        (folder / f"{stem}.ptx").write_text(kernel.ptx)
        write(
            Case(stem, stem, "timed", kernel.blocks, kernel.threads, [*kernel.arrays(), TURNS]), folder / stem
        )


@main.command()
@click.option("--captures", type=_FOLDER, help="What the campaign made of the cases.")
@click.option("--gpu", default="h100", show_default=True)
@click.option("--only", default="", help="The kernels whose names have this in them.")
def show(captures: Path | None, gpu: str, only: str) -> None:
    """Print the cycles of each statement, for one warp."""
    for kernel in (each for each in timed_kernels() if only in each.name):
        arrays, module = kernel.arrays(), ptxsim.Device(gpu).load_source(kernel.ptx)
        module.get_function("timed")(kernel.blocks, kernel.threads, (*arrays, np.uint32(TURNS)))
        text = f"{kernel.name:36} simulated {kernel.cycles(arrays[-1]):7.2f}"
        for path in captures.rglob(f"{_stem(kernel)}.ptxcap") if captures else ():
            clocks = [each.changed["buffer_2"] for each in read_capture(path).outcomes if each.changed]
            text += f"  measured {min(map(kernel.cycles, clocks), default=np.nan):7.2f}"
        click.echo(text)


if __name__ == "__main__":
    main()
