"""ptxsim record"""

import re
import sys
from math import prod
from pathlib import Path

import click
import numpy as np

from ptxsim.arguments import check_count, encode_argument
from ptxsim.cli import options
from ptxsim.cli.launching import (
    LaunchOptions,
    default_arguments,
    launch_options,
    only_kernel,
    parameter_labels,
)
from ptxsim.cli.values import parse_argument
from ptxsim.errors import Error, PtxError
from ptxsim.functional.memory import DeviceMemory
from ptxsim.hardware.capture import SUFFIX, Capture, Job, check_room
from ptxsim.occupancy import as_shape
from ptxsim.ptx.parse import MAX_BYTES, parse
from ptxsim.ptx.syntax import Function, Module
from ptxsim.ptx.types import Array
from ptxsim.toolchain.loading import load_modules

_ENTRY = re.compile(r"//[^\n]*|/\*.*?(?:\*/|\Z)|(\.entry\s+[\w$%]+\s*(?:\([^()]*\))?)", re.DOTALL)


@click.command()
@launch_options
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help=f"The capture to write. By default, the kernel's file with {SUFFIX}, in this folder.",
)
@click.option("--runs", type=click.IntRange(1), default=1, metavar="N", help="Keep each distinct output.")
@click.option(
    "--timeout", type=click.IntRange(1), default=60, metavar="SECONDS", help="Give up on a run after this."
)
def record(given: LaunchOptions, output: Path | None, runs: int, timeout: int) -> None:
    """Run a kernel on a real GPU, and save a capture for `ptxsim compare`."""
    from ptxsim.hardware.capture_file import write_capture
    from ptxsim.hardware.recorder import Recorder

    output = output or Path(Path(given.file).stem + SUFFIX)
    if not output.parent.is_dir():
        raise Error(f"--output {output}: there is no folder {output.parent}")
    with Recorder() as recorder:
        if given.gpu != "h100" or given.assignments or given.check or given.warm or given.max_cycles:
            click.echo("The options that describe a simulation do not apply to a real GPU.", err=True)
        capture = recorder.record(job_of(given, recorder.gpu.architecture), runs, timeout)
    write_capture(output, capture)
    click.echo(f"{output}: {summary(capture)}")
    has_failed = any(outcome.failure for outcome in capture.outcomes)
    if capture.runs < runs and not has_failed:
        click.echo(f"Stopped after {capture.runs:,} of {runs:,} runs: the capture is full.", err=True)
    sys.exit(int(has_failed))


def summary(capture: Capture) -> str:
    failures = [f"run {capture.runs:,} ended in {each.failure}" for each in capture.outcomes if each.failure]
    parts = [f"{capture.job.kernel} on {capture.gpu.name}"]
    if capture.runs > 1:
        parts.append(f"distinct outputs in {capture.runs:,} runs: {len(capture.outcomes) - len(failures):,}")
    if capture.nanoseconds is not None:
        parts.append(f"{capture.nanoseconds / 1000:,.1f} us")
    return ", ".join(parts + failures)


def job_of(given: LaunchOptions, architecture: int) -> Job:
    """Nothing is decoded, so the kernel may use what ptxsim does not support."""
    grid, block, cluster = (
        as_shape(what, options.shape(f"--{what}", getattr(given, what)))
        for what in ("grid", "block", "cluster")
    )
    if not 0 <= given.shared < 1 << 31:
        raise Error(f"--shared cannot be {given.shared}")
    ptx, tree, function = _read(given, architecture)
    texts = given.arguments or default_arguments(tree, function, prod(grid) * prod(block))
    check_count(function, len(texts))
    arguments: list[str | bytes] = []
    buffers: dict[str, Array] = {}
    for position, (text, label) in enumerate(zip(texts, parameter_labels(function), strict=True)):
        name, value = parse_argument(text, position, check_room)
        name, parameter = name or label, function.parameters[position]
        is_buffer = isinstance(value, np.ndarray) and parameter.size == parameter.type.size
        by_value = value.tobytes() if isinstance(value, np.ndarray) else value
        try:
            data = encode_argument(parameter, by_value, 0 if is_buffer else None, DeviceMemory(0))
        except Error as error:
            raise Error(f"--arg {text}: {error}") from None
        if is_buffer and name in buffers:
            raise Error(f"--arg {text}: two buffers are named {name}")
        if is_buffer:
            buffers[name] = np.asarray(value)
            check_room("the launch", sum(values.nbytes for values in buffers.values()))
        arguments.append(name if is_buffer else data)
    return Job(ptx, function.name, grid, block, arguments, buffers, given.shared, cluster)


def _read(given: LaunchOptions, architecture: int) -> tuple[str, Module, Function]:
    """Of PTX whose syntax is new to ptxsim, the kernels' signatures are enough."""
    path = Path(given.file)
    try:
        trees, text = load_modules(given.file, architecture, given.kernel), None
    except PtxError:
        if (
            not given.arguments
            or path.suffix == ".cu"
            or not path.is_file()
            or path.stat().st_size > MAX_BYTES
        ):
            raise
        try:
            text = path.read_text(encoding="utf-8-sig", errors="replace").rstrip("\0")
        except OSError as error:
            raise Error(f"{path}: {error.strerror}") from None
        if "\0" in text or not (entries := [entry for entry in _ENTRY.findall(text) if entry]):
            raise
        header = ".version 9.0\n.target sm_90\n.address_size 64\n"
        trees = [parse(header + "".join(f"{entry} {{ ret; }}\n" for entry in entries), given.file)]
    tree, function = only_kernel(given.file, trees, given.kernel)
    return text or f"{tree.text}\n", tree, function
