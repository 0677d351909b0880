"""Compares the model of the compiler with ptxas: registers, and with nvdisasm on the PATH, instructions.

PATHS are PTX files, or folders to search for them.
"""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

import click

import ptxsim
from ptxsim.lowering import estimated_registers, lowered

_TOLERANCE = 0.25


class Size(NamedTuple):
    registers: int
    instructions: int


def assembled(path: Path, kernel: str, architecture: int) -> Size | None:
    """Instructions are counted without the padding, and without the slow paths of divisions."""
    with tempfile.TemporaryDirectory() as folder:
        source, cubin = Path(folder, "in.ptx"), Path(folder, "out.cubin")
        target = f"sm_{architecture}" + "a" * (architecture == 90)
        text = re.sub(r"(\.target\s+)sm_\w+", rf"\1{target}", path.read_text())
        source.write_text(re.sub(r"\.version\s+[1-7]\.\d", ".version 8.0", text))
        command = ["ptxas", "-v", f"-arch={target}", "-e", kernel, source, "-o", cubin]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            return None
        code = (
            subprocess.check_output(["nvdisasm", "-c", cubin], text=True) if shutil.which("nvdisasm") else ""
        )
    code = re.split(r"(?m)^\$__internal", code)[0]
    instructions = len(re.findall(r"(?m)^\s+/\*[0-9a-f]{4,}\*/\s+(?!NOP|\s)", code))
    return Size(int(re.findall(r"Used (\d+) registers", done.stderr)[0]), max(instructions - 1, 0))


def compare(path: Path, gpu: str) -> Iterator[tuple[str, Size, Size, int]]:
    """Each kernel's name, its size by ptxas and by the model, and its PTX instructions."""
    module = ptxsim.Device(gpu).load(path)
    for kernel in module.loaded.tree.kernels:
        program = module.get_function(kernel.name).function.program
        if real := assembled(path, kernel.name, program.machine.architecture):
            items = {item for block in lowered(program).listing.values() for item in block}
            ops = {op for block in program.blocks for op in block.ops}
            modelled = Size(estimated_registers(program), sum(item.count for item in items))
            yield kernel.name, real, modelled, sum(op.is_counted for op in ops)


def summarise(what: str, pairs: list[tuple[int, int]]) -> None:
    if errors := [abs(ours / real - 1) for real, ours in pairs if real]:
        near = sum(error <= _TOLERANCE for error in errors)
        click.echo(
            f"{what:22} {near} of {len(errors)} kernels ({near / len(errors):.0%}) within {_TOLERANCE:.0%},"
            f" median error {median(errors):.0%}"
        )


@click.command(help=__doc__)
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--gpu", default="h100", type=click.Choice(["t4", "a100", "h100"]))
@click.option("-v", "verbose", is_flag=True, help="Print each kernel.")
def main(paths: tuple[Path, ...], gpu: str, verbose: bool) -> None:
    rows = []
    for path in (found for given in paths for found in sorted(given.rglob("*.ptx")) or [given]):
        try:
            for name, real, modelled, written in compare(path, gpu):
                rows.append((real, modelled, written))
                if verbose:
                    click.echo(
                        f"{path.stem[:30]:30} {name[:20]:20}"
                        f" registers {real.registers:3} {modelled.registers:3}"
                        f"   instructions {real.instructions:5} {modelled.instructions:5}, PTX {written:5}"
                    )
        except ptxsim.Error as error:
            click.echo(f"left out: {str(error).splitlines()[0]}", err=True)
    summarise("registers", [(real.registers, modelled.registers) for real, modelled, _ in rows])
    summarise("instructions", [(real.instructions, modelled.instructions) for real, modelled, _ in rows])
    summarise("PTX lines, to compare", [(real.instructions, written) for real, _, written in rows])


if __name__ == "__main__":
    main()
