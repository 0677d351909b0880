"""One call of a @triton.jit function: compiled by Triton, loaded on a device, and run."""

import re
import subprocess
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cache
from math import prod
from numbers import Integral
from tempfile import NamedTemporaryFile
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import triton
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.errors import PTXASError

from ptxsim.api.arrays import DeviceArray
from ptxsim.api.device import Device
from ptxsim.api.modules import Kernel
from ptxsim.api.regions import Arguments, gathered
from ptxsim.api.tensor_map import TensorMap
from ptxsim.common.cache import keep_ptx
from ptxsim.common.errors import Error
from ptxsim.common.results import Report
from ptxsim.driver.launch_config import as_shape
from ptxsim.driver.occupancy import most_threads_by_registers
from ptxsim.driver.properties import MAX_THREADS, most_shared
from ptxsim.functional.lanes import WARP_SIZE
from ptxsim.ptx import syntax
from ptxsim.ptx.parse import parse
from ptxsim.ptx.syntax import Shape
from ptxsim.triton.arguments import for_triton, ptx_parameters
from ptxsim.triton.driver import own_cache
from ptxsim.triton.pointers import pointees

Grid = Sequence[int] | Callable[[Mapping[str, Any]], Sequence[int]]

_SCRATCH_NAMES = "Triton's scratch memory", "Triton's profile"


class UnfitError(Error):
    """A failure on which Triton's autotuner goes on to the next configuration."""


@dataclass
class Loaded:
    """What lasts on a device from one launch to the next."""

    kernels: WeakKeyDictionary[Any, Kernel] = field(default_factory=WeakKeyDictionary)
    best_configs: dict[tuple[Any, str], Any] = field(default_factory=dict)


_LOADED: WeakKeyDictionary[Device, Loaded] = WeakKeyDictionary()


def loaded_on(device: Device) -> Loaded:
    return _LOADED.setdefault(device, Loaded())


default_device = cache(Device)

_PARSED: WeakKeyDictionary[Any, tuple[syntax.Module, int]] = WeakKeyDictionary()


class Call:
    """Make it while ptxsim's driver is active."""

    def __init__(
        self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], grid: Grid, device: Device
    ) -> None:
        self._machine = machine = device.context.machine
        their_args, their_kwargs = for_triton(args, kwargs, function.is_gluon())
        compiled = _compile(function, their_args, their_kwargs, machine.architecture)
        self._metadata = metadata = compiled.metadata
        self._threads = metadata.num_warps * WARP_SIZE
        self._is_timed = device.context.system.is_timed

        self._require("bytes of shared memory", metadata.shared, most_shared(machine))
        self._require("threads", self._threads, min(MAX_THREADS, machine.settings.sm.max_warps * WARP_SIZE))
        self._parameters = parameters = ptx_parameters(
            compiled, _bound(function, their_args, their_kwargs).values()
        )
        kernels = loaded_on(device).kernels
        if compiled not in kernels:
            # By default each kernel has a GPU to itself, so that no other moves its addresses and cycles.
            home = Device() if device is default_device() else device
            kernels[compiled] = _load(compiled, [name for name, _ in parameters], home)
        self._kernel = kernels[compiled]
        self._require(
            "threads at its count of registers",
            self._threads,
            most_threads_by_registers(self._kernel.function.program),
        )
        self._programs = _grid_shape(grid(_bound(function, args, kwargs)) if callable(grid) else grid)

    def _require(self, what: str, needed: int, available: int) -> None:
        if needed > available:
            raise UnfitError(
                f"a block of {self._metadata.name} needs {needed:,} {what}, and {self._machine.name} "
                f"allows {available:,}; lower the block sizes, num_stages or num_warps"
            )

    def run(self, **probes: Any) -> Report:
        return self._launch(self._arguments(), probes)

    def rehearse(self) -> Report:
        """Run it, and put back all that it changed."""
        arguments = self._arguments()
        if self._kernel.context.system.mode.variation.samples:
            return self._launch(arguments, {"time_only": True})
        hosted = [(each.data, each.data.copy()) for each in arguments.regions if each.data.flags.writeable]
        resident = [(each, each.get()) for each in self.device_arrays]
        try:
            return self._launch(arguments, {})
        finally:
            for data, saved in hosted:
                data[:] = saved
            for array, saved in resident:
                array.set(saved)

    @property
    def device_arrays(self) -> list[DeviceArray]:
        values = (each.base if isinstance(each, TensorMap) else each for _, each in self._parameters)
        return [each for each in values if isinstance(each, DeviceArray)]

    @property
    def _blocks(self) -> Shape:
        x, y, z = self._programs or (0, 0, 0)
        return x * self._metadata.num_ctas, y, z

    def _arguments(self) -> Arguments:
        sizes = self._metadata.global_scratch_size, self._metadata.profile_scratch_size
        scratch = [np.zeros(prod(self._blocks) * size, np.uint8) if size else None for size in sizes]
        names, values = zip(*self._parameters, *zip(_SCRATCH_NAMES, scratch, strict=True), strict=True)
        return gathered(names, values, pointees(self._parameters))

    def _launch(self, arguments: Arguments, probes: Mapping[str, Any]) -> Report:
        if not self._programs:
            return Report(0 if self._is_timed else None, 0, {}, [])
        metadata = self._metadata
        if metadata.launch_cooperative_grid:
            self._check_all_resident(prod(self._blocks))
        cluster = metadata.num_ctas if metadata.num_ctas > 1 else None
        return self._kernel(self._blocks, self._threads, arguments, metadata.shared, cluster, **probes)

    def _check_all_resident(self, blocks: int) -> None:
        if blocks > (room := self._kernel.function.resident_blocks(self._threads, self._metadata.shared)):
            raise Error(
                f"a cooperative launch needs all its {blocks:,} blocks at once, and the GPU holds {room:,}"
            )


def _grid_shape(given: Any) -> Shape | None:
    """None for an empty grid, which CUDA refuses and Triton skips."""
    sizes = given if isinstance(given, tuple | list) else [given]
    if any(isinstance(size, Integral) and not size for size in sizes):
        as_shape("grid", [1 if size == 0 else size for size in sizes])
        return None
    return as_shape("grid", given)


def _bound(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    bound = function.signature.bind(*args, **{k: kwargs[k] for k in kwargs if k in function.arg_names})
    bound.apply_defaults()
    return dict(bound.arguments)


def _compile(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], architecture: int) -> Any:
    """Triton's own launch, but for its last step."""
    try:
        with own_cache(function.fn.__code__.co_filename):
            return function.run(*args, grid=None, warmup=True, **kwargs)
    except (triton.TritonError, AssertionError, KeyError, RuntimeError, TypeError, ValueError) as error:
        kind = UnfitError if isinstance(error, CompileTimeAssertionFailure | PTXASError) else Error
        problem = str(error).replace("dynamic_func", function.__name__)
        raise kind(f"Triton cannot compile {function.__name__} for sm_{architecture}: {problem}") from error


def _load(compiled: Any, names: Sequence[str], device: Device) -> Kernel:
    name = compiled.metadata.name
    if compiled not in _PARSED:
        _PARSED[compiled] = (
            parse(text := compiled.asm["ptx"], str(keep_ptx(name, text))),
            _registers(compiled),
        )
    tree, registers = _PARSED[compiled]

    # Findings call a buffer after its parameter, so copies take the Python names once decoding is over.
    entry = tree.kernel(name)
    entry = replace(entry, parameters=[copy(parameter) for parameter in entry.parameters])
    tree = replace(tree, functions=tree.functions | {name: entry}, is_trusted=True)
    module = device.load_tree(tree, checks_element_types=False)  # Triton compiles for the types of the arrays
    kernel = module.get_function(name, registers=registers)
    for parameter, python_name in zip(entry.parameters, [*names, *_SCRATCH_NAMES], strict=True):
        parameter.name = python_name
    return kernel


def _registers(compiled: Any) -> int:
    """For each thread, as ptxas allotted them."""
    with NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(compiled.asm["cubin"])
        cubin.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", cubin.name]
        usage = subprocess.run(command, capture_output=True, text=True, check=False)
    if not (found := re.search(rf"Function {compiled.metadata.name}:\s+REG:(\d+)", usage.stdout)):
        raise Error(f"Triton's cuobjdump cannot read {compiled.metadata.name}: {usage.stderr.strip()}")
    return int(found[1])
