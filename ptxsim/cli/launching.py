"""A launch as the command line describes it."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import partial, wraps
from math import prod
from pathlib import Path
from typing import Any

import click
import numpy as np

from ptxsim.arguments import check_count
from ptxsim.cli import options
from ptxsim.cli.values import ELEMENT_TYPES, parse_argument
from ptxsim.device import Device
from ptxsim.device import Module as LoadedModule
from ptxsim.errors import Error, LaunchError
from ptxsim.occupancy import as_shape
from ptxsim.ptx.pointers import pointer_parameters
from ptxsim.ptx.syntax import Function, Module
from ptxsim.ptx.types import Array
from ptxsim.report.terminal import BufferChange
from ptxsim.results import Report
from ptxsim.toolchain.loading import find_kernels, load_modules
from ptxsim.toolchain.names import demangle_findings, demangled, demangling_errors

_DEFAULT_ELEMENTS = 1 << 16
_DEFAULT_ELEMENTS_PER_THREAD = 16

_OPTIONS = [
    click.argument("file"),
    click.option("--kernel", metavar="NAME", help="A PTX or C++ name. Needed if the file has more than one."),
    click.option("--grid", required=True, metavar="X[,Y[,Z]]", help="Blocks in the grid."),
    click.option("--block", required=True, metavar="X[,Y[,Z]]", help="Threads in a block."),
    click.option("--shared", default=0, metavar="BYTES", help="Dynamic shared memory for each block."),
    click.option("--cluster", default="1", metavar="X[,Y[,Z]]", help="Blocks in a cluster."),
    click.option(
        "--arg",
        "arguments",
        multiple=True,
        metavar="[NAME=]VALUE",
        help="One for each parameter, in order: a number, FILE.npy, u32:1,0,0, f32:zeros:1024, "
        "s32:arange:100 or f16:random:64x64. With none, pointers get zeroed buffers and scalars get 0.",
    ),
    options.gpu_option,
    options.set_option,
    click.option(
        "--check", is_flag=True, help="Also look for races, uninitialised reads and barrier misuse."
    ),
    click.option("--warm", is_flag=True, help="Start each L1 with copies of the buffers."),
    click.option(
        "--max-cycles", type=int, metavar="N", help="Give up, as on a hang, after this many cycles."
    ),
]


@dataclass(frozen=True)
class LaunchOptions:
    file: str
    kernel: str | None
    grid: str
    block: str
    shared: int
    cluster: str
    arguments: tuple[str, ...]
    gpu: str
    assignments: tuple[str, ...]
    check: bool
    warm: bool
    max_cycles: int | None


def launch_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options that describe a launch, gathered in its first argument."""

    @wraps(command)
    def gathering(**given: Any) -> None:
        launch = LaunchOptions(**{field.name: given.pop(field.name) for field in fields(LaunchOptions)})
        with demangling_errors():
            command(launch, **given)

    decorated: Callable[..., None] = gathering
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated


class PreparedLaunch:
    """A loaded kernel and its arguments, on a device of their own."""

    def __init__(self, given: LaunchOptions, mode: str = "timed", seed: int = 0) -> None:
        self._given = given
        self.grid, self._block, self._cluster = (
            as_shape(what, options.shape(f"--{what}", getattr(given, what)))
            for what in ("grid", "block", "cluster")
        )
        self._make_device = partial(
            Device,
            given.gpu,
            mode,
            given.check,
            config=options.overrides(given.assignments),
            warm=given.warm,
            max_cycles=given.max_cycles,
        )
        device = self._make_device(seed=seed)
        trees = load_modules(given.file, device._machine.architecture, given.kernel)
        self._tree, function = only_kernel(given.file, trees, given.kernel)
        self._function = function
        self._load(device)
        shape = f"grid {given.grid}, block {given.block}"
        self.title = f"{demangled(function.name)}: {shape} on {Path(given.gpu).stem}"

        self.arguments = given.arguments or default_arguments(
            self._tree, function, prod(self.grid) * prod(self._block)
        )
        check_count(function, len(self.arguments))
        self._values: list[Any] = []
        self._buffers: dict[str, tuple[int, Array]] = {}  # its position, and what it holds at first
        for position, (text, label) in enumerate(
            zip(self.arguments, parameter_labels(function), strict=True)
        ):
            name, value = parse_argument(text, position, device._memory.check_room)
            name, parameter = name or label, function.parameters[position]
            if not isinstance(value, np.ndarray):
                self._values.append(value)
            elif parameter.size != parameter.type.size:  # a struct, by value
                self._values.append(value.tobytes())
            elif name in self._buffers:
                raise Error(f"--arg {text}: two buffers are named {name}")
            else:
                self._values.append(device.array(value, name=name))
                self._buffers[name] = position, value

    def _load(self, device: Device) -> None:
        self._module = LoadedModule(device, self._tree)
        self._kernel = self._module.get_function(self._function.name)

    def restart(self, seed: int) -> None:
        """Move to a new device, so that no buffer, variable or heap block is left from the last run."""
        device = self._make_device(seed=seed)
        self._load(device)
        for name, (position, value) in self._buffers.items():
            self._values[position] = device.array(value, name=name)

    def variables(self) -> list[tuple[str, Array]]:
        """What the module's .global variables hold now."""
        buffers = self._module._image.globals.values()
        return [(buffer.name, buffer.words(buffer.dtype).copy()) for buffer in buffers]

    def mention_default_arguments(self) -> None:
        if self.arguments and not self._given.arguments:
            line = " ".join(f"--arg {shlex.quote(text)}" for text in self.arguments)
            click.echo(
                f"No --arg given, so pointers get zeroed buffers and scalars get 0:\n  {line}", err=True
            )

    def run(
        self, progress: Callable[[int, int], None] | None = None, watch: Sequence[str] = ()
    ) -> tuple[Report, list[BufferChange] | None]:
        """The report, and every buffer before and after; None if the launch did not finish."""
        try:
            report = self._kernel(
                self.grid,
                self._block,
                self._values,
                self._given.shared,
                self._cluster,
                progress=progress,
                watch=watch,
            )
        except LaunchError as error:
            demangle_findings(error.report)
            return error.report, None
        demangle_findings(report)
        return report, [
            BufferChange(name, before, self._values[position].get())
            for name, (position, before) in self._buffers.items()
        ]


def only_kernel(file: str, trees: list[Module], name: str | None) -> tuple[Module, Function]:
    kernels = find_kernels(file, trees, name)
    if not kernels:
        raise Error(f"{file} has no kernel (.entry)")
    if len(kernels) > 1:
        names = ", ".join(kernel.name for _, kernel in kernels)
        which = f" named {name}" if name else ""
        raise Error(f"{file} has {len(kernels)} kernels{which}; choose one with --kernel: {names}")
    return kernels[0]


def parameter_labels(function: Function) -> list[str]:
    """What to call each parameter. Compilers repeat the kernel's name in it, which says nothing."""
    labels = [parameter.name.removeprefix(f"{function.name}_") for parameter in function.parameters]
    return [label if label.isidentifier() else f"param_{number}" for number, label in enumerate(labels)]


def default_arguments(tree: Module, function: Function, threads: int) -> tuple[str, ...]:
    pointers = pointer_parameters(tree, function)
    elements = max(_DEFAULT_ELEMENTS, _DEFAULT_ELEMENTS_PER_THREAD * threads)
    texts = []
    for label, parameter in zip(parameter_labels(function), function.parameters, strict=True):
        value = "0" if parameter.size == parameter.type.size else f"u8:zeros:{parameter.size}"
        if parameter in pointers:
            element = pointers[parameter]
            value = f"{element.name if element and element.name in ELEMENT_TYPES else 'b32'}:zeros:{elements}"
        texts.append(f"{label}={value}")
    return tuple(texts)
