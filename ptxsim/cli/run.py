"""ptxsim run"""

import shlex
import sys
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZipFile

import click
import numpy as np

from ptxsim.arguments import check_count
from ptxsim.arrays import DeviceArray
from ptxsim.cli import options
from ptxsim.cli.values import ELEMENT_TYPES, parse_argument
from ptxsim.device import MODES, Device
from ptxsim.errors import Error, LaunchError
from ptxsim.occupancy import as_shape
from ptxsim.ptx.pointers import pointer_parameters
from ptxsim.ptx.syntax import Function, Module
from ptxsim.ptx.types import Array
from ptxsim.report.json import run_json
from ptxsim.report.progress import progress_bar
from ptxsim.report.terminal import BufferChange, print_run

_DEFAULT_ELEMENTS = 1 << 16
_DEFAULT_ELEMENTS_PER_THREAD = 16


@click.command()
@click.argument("file")
@click.option("--kernel", "kernel_name", metavar="NAME", help="Needed if the file has more than one.")
@click.option("--grid", required=True, metavar="X[,Y[,Z]]", help="Blocks in the grid.")
@click.option("--block", required=True, metavar="X[,Y[,Z]]", help="Threads in a block.")
@click.option("--shared", default=0, metavar="BYTES", help="Dynamic shared memory for each block.")
@click.option("--cluster", default="1", metavar="X[,Y[,Z]]", help="Blocks in a cluster.")
@click.option(
    "--arg",
    "texts",
    multiple=True,
    metavar="[NAME=]VALUE",
    help="One for each parameter, in order: a number, FILE.npy, u32:1,0,0, f32:zeros:1024, "
    "s32:arange:100 or f16:random:64x64. With none, pointers get zeroed buffers and scalars get 0.",
)
@options.gpu_option
@click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Override a GPU setting.")
@click.option(
    "--mode", type=click.Choice(MODES), default="timed", help="Functional is faster, with no caches."
)
@click.option("--check", is_flag=True, help="Exit with status 1 on any finding.")
@click.option("--seed", default=0, metavar="N", help="Vary the schedule. 0 is the plain one.")
@click.option(
    "--save", type=click.Path(dir_okay=False, path_type=Path), metavar="OUT.npz", help="Save the buffers."
)
@options.json_option
def run(
    file: str,
    kernel_name: str | None,
    grid: str,
    block: str,
    shared: int,
    cluster: str,
    texts: tuple[str, ...],
    gpu: str,
    assignments: tuple[str, ...],
    mode: str,
    check: bool,
    seed: int,
    save: Path | None,
    as_json: bool,
) -> None:
    """Run a kernel, and show what it changed, what it cost and what went wrong."""
    grid_shape, block_shape, cluster_shape = (
        as_shape(what, options.shape(f"--{what}", text))
        for what, text in (("grid", grid), ("block", block), ("cluster", cluster))
    )
    device = Device(gpu, mode, check, seed, options.overrides(assignments))
    module = device.load(file)
    function = _chosen_kernel(module._tree, kernel_name)
    kernel = module.get_function(function.name)
    if save and not save.parent.is_dir():
        raise Error(f"--save {save}: there is no folder {save.parent}")
    if texts:
        check_count(function, len(texts))
    elif function.parameters:
        texts = _default_arguments(module._tree, function, prod(grid_shape) * prod(block_shape))
        line = " ".join(f"--arg {shlex.quote(text)}" for text in texts)
        click.echo(f"No --arg given, so pointers get zeroed buffers and scalars get 0:\n  {line}", err=True)

    values, inputs, buffers = _prepare(device, function, texts)
    finished = True
    try:
        with progress_bar(prod(grid_shape)) as progress:
            report = kernel(grid_shape, block_shape, values, shared, cluster_shape, progress=progress)
    except LaunchError as error:
        report, finished = error.report, False

    changes = [BufferChange(name, inputs[name], buffer.get()) for name, buffer in buffers.items()]
    if as_json:
        click.echo(run_json(report))
    else:
        title = f"{function.name}: grid {grid}, block {block} on {Path(gpu).stem}, {mode}"
        print_run(title + (f", seed {seed}" if seed else ""), report, changes if finished else None)
    if save and finished:
        _save(save, {change.name: change.after for change in changes})
    sys.exit(0 if finished and not (check and report.findings) else 1)


def _chosen_kernel(tree: Module, name: str | None) -> Function:
    if name is not None:
        return tree.kernel(name)
    if not tree.kernels:
        raise Error(f"{tree.path} has no kernel (.entry)")
    if len(tree.kernels) > 1:
        names = ", ".join(kernel.name for kernel in tree.kernels)
        raise Error(f"{tree.path} has {len(tree.kernels)} kernels; choose one with --kernel: {names}")
    return tree.kernels[0]


def _labels(function: Function) -> list[str]:
    """What to call each parameter. Compilers repeat the kernel's name in it, which says nothing."""
    labels = [parameter.name.removeprefix(f"{function.name}_") for parameter in function.parameters]
    return [label if label.isidentifier() else f"param_{number}" for number, label in enumerate(labels)]


def _default_arguments(tree: Module, function: Function, threads: int) -> tuple[str, ...]:
    pointers = pointer_parameters(tree, function)
    elements = max(_DEFAULT_ELEMENTS, _DEFAULT_ELEMENTS_PER_THREAD * threads)
    texts = []
    for label, parameter in zip(_labels(function), function.parameters, strict=True):
        value = "0" if parameter.size == parameter.type.size else f"u8:zeros:{parameter.size}"
        if parameter in pointers:
            element = pointers[parameter]
            value = f"{element.name if element and element.name in ELEMENT_TYPES else 'b32'}:zeros:{elements}"
        texts.append(f"{label}={value}")
    return tuple(texts)


def _prepare(
    device: Device, function: Function, texts: tuple[str, ...]
) -> tuple[list[Any], dict[str, Array], dict[str, DeviceArray]]:
    """The launch's arguments; and each buffer by its name, as it is now and on the device."""
    values: list[Any] = []
    inputs: dict[str, Array] = {}
    buffers: dict[str, DeviceArray] = {}
    for position, (text, label) in enumerate(zip(texts, _labels(function), strict=True)):
        name, value = parse_argument(text, position, device._memory.check_room)
        name, parameter = name or label, function.parameters[position]
        if not isinstance(value, np.ndarray):
            values.append(value)
        elif parameter.size != parameter.type.size:  # a struct, by value
            values.append(value.tobytes())
        elif name in buffers:
            raise Error(f"--arg {text}: two buffers are named {name}")
        else:
            inputs[name], buffers[name] = value, device.array(value, name=name)
            values.append(buffers[name])
    return values, inputs, buffers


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
