"""Compares the instructions that timed mode counts for saved launches with those in the code of ptxas.

No GPU runs that code: each basic block is weighted by how often ptxsim runs the PTX that it came from.
It needs ptxas and nvdisasm on the PATH.
"""

import re
import subprocess
import tempfile
from collections import Counter
from pathlib import Path
from statistics import median
from typing import NamedTuple

import click

import ptxsim
from ptxsim.config.machine import load_machine
from ptxsim.ptx.parse import parse
from ptxsim.tools.plan import Plan
from ptxsim.tools.saved_launch import SavedLaunch, read_launch

_TOLERANCE = 0.1
# One of these stands for one run of its line, so they tell how far a loop was unrolled.
_ANCHORS = {
    "LDG": "ld", "LDS": "ld", "STG": "st", "STS": "st", "FFMA": "fma", "DFMA": "fma", "BAR": "bar",
    "SHFL": "shfl", "HMMA": "mma",
}  # fmt: skip
_BRANCHING = ("div", "rem", "rcp", "sqrt")  # one copy of these lies in several blocks
_INSTRUCTION = re.compile(r"\s*(?:@!?%?\w+\s+)?([a-z]\w*)[.\s;]")
_MACHINE_INSTRUCTION = re.compile(r"\s+/\*[0-9a-f]{4,}\*/\s+(?:@!?U?P\w\s+)?([A-Z0-9]+)")


class MachineInstruction(NamedTuple):
    opcode: str
    line: int  # of the PTX


def with_own_lines(ptx: str) -> str:
    """Each instruction is marked as coming from its own line."""
    lines, ends_statement = [], True
    for number, line in enumerate(ptx.splitlines(), 1):
        if not line.lstrip().startswith((".loc\t", ".loc ", ".file")):
            lines += [f".loc 1 {number} 0"] * bool(ends_statement and _INSTRUCTION.match(line)) + [line]
            code = line.partition("//")[0].strip()
            ends_statement = code.endswith((";", ":", "{", "}")) if code else ends_statement
    return "\n".join([*lines, '.file 1 "kernel.ptx"'])


def machine_blocks(ptx: str, kernel: str, architecture: int) -> list[list[MachineInstruction]]:
    """Without the slow paths of divisions."""
    with tempfile.TemporaryDirectory() as folder:
        source, cubin = Path(folder, "in.ptx"), Path(folder, "out.cubin")
        source.write_text(with_own_lines(ptx))
        command = ["ptxas", "-lineinfo", f"-arch=sm_{architecture}", "-e", kernel, source, "-o", cubin]
        subprocess.run(command, check=True)
        listing = subprocess.check_output(["nvdisasm", "-c", "-g", cubin], text=True)
    blocks: list[list[MachineInstruction]] = [[]]
    line = 0
    for text in re.split(r"(?m)^\$__internal", listing)[0].splitlines():
        if place := re.search(r'//## File ".*", line (\d+)', text):
            line = int(place[1])
        elif (found := _MACHINE_INSTRUCTION.match(text)) and found[1] != "NOP":
            blocks[-1].append(MachineInstruction("SLOW" if "$__internal" in text else found[1], line))
            if found[1] in ("BRA", "EXIT"):
                blocks.append([])
        elif text.startswith(".L"):
            blocks.append([])
    return [block for block in blocks[:-1] if block and all(each.opcode != "SLOW" for each in block)]


def weighted_size(blocks: list[list[MachineInstruction]], runs: dict[int, int], ptx: str) -> float:
    """Of the blocks that share a line, that with the most copies of it is taken to do its work."""
    opcodes = {
        n: found[1] for n, text in enumerate(ptx.splitlines(), 1) if (found := _INSTRUCTION.match(text))
    }
    anchors = [
        Counter(line for opcode, line in block if _ANCHORS.get(opcode, "") == opcodes.get(line))
        for block in blocks
    ]
    sharers = Counter(line for block in blocks for line in {each.line for each in block})
    sharers -= Counter({line: sharers[line] - 1 for line in sharers if opcodes.get(line) in _BRANCHING})
    left, size = Counter(runs), 0.0
    for copies, block in sorted(zip(anchors, blocks, strict=True), key=lambda pair: -pair[0].total()):
        if copies:
            turns = median(max(left[line], 0) / count for line, count in copies.items())
            left.subtract({line: round(turns * count) for line, count in copies.items()})
        else:
            turns = median(runs.get(each.line, 0) / sharers[each.line] for each in block)
        size += turns * len(block)
    return size


def profile(saved: SavedLaunch, ptx: str, gpu: str, optimise: bool) -> ptxsim.Report:
    launch, machine = saved.manifest, load_machine(gpu, {"compiler.optimise": optimise})
    shape = launch.grid, launch.block, launch.shared, launch.cluster
    given = launch.arguments, saved.buffers
    plan = Plan(machine, parse(ptx), launch.kernel, *shape, *given, memory=saved.memory, time_only=True)
    run = plan.run(profile=True)
    if run.buffers is None:
        raise ptxsim.Error(str(run.report.findings[0]))
    return run.report


def compare(path: Path, gpu: str) -> tuple[float, float]:
    """The instructions of ptxas, and those of the model, for each one of PTX."""
    saved, architecture = read_launch(path), load_machine(gpu, {}).architecture
    ptx = re.sub(r"(\.target\s+)sm_\w+", rf"\1sm_{architecture}", saved.ptx)
    written, modelled = (profile(saved, ptx, gpu, optimise) for optimise in (False, True))
    runs = {line["line"]: line["instructions"] for line in written.lines}
    real = weighted_size(machine_blocks(ptx, saved.manifest.kernel, architecture), runs, ptx)
    counted = modelled.metrics["smsp__inst_executed.sum"]
    return real / written.warp_instructions, counted / modelled.warp_instructions


@click.command(help=__doc__)
@click.argument("launches", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--gpu", default="h100", type=click.Choice(["t4", "a100", "h100"]))
def main(launches: tuple[Path, ...], gpu: str) -> None:
    errors = []
    for path in launches:
        try:
            real, modelled = compare(path, gpu)
        except ptxsim.Error as error:
            click.echo(f"left out {path.stem}: {str(error).splitlines()[0]}", err=True)
            continue
        errors.append(abs(modelled / real - 1))
        click.echo(
            f"{path.stem[:50]:50} ptxas {real:5.2f}   model {modelled:5.2f}   {modelled / real - 1:+.0%}"
        )
    near = sum(error <= _TOLERANCE for error in errors)
    click.echo(f"{near} of {len(errors)} within {_TOLERANCE:.0%}, median error {median(errors):.0%}")


if __name__ == "__main__":
    main()
