"""A launch that can be run any number of times, on any computer: it refers to no file and no device."""

import copyreg
import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256
from math import prod
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ptxsim.api.device import Device
from ptxsim.api.modules import Kernel
from ptxsim.common.arrays import Array
from ptxsim.common.errors import LaunchError
from ptxsim.common.results import Report
from ptxsim.config.machine import Machine
from ptxsim.functional.decoding.image import Image
from ptxsim.functional.memory.address_space import DeviceMemory
from ptxsim.functional.memory.buffers import Alias
from ptxsim.functional.memory.shadows import start_unset
from ptxsim.functional.units.heap import Heap
from ptxsim.ptx import syntax
from ptxsim.ptx.parse import parse
from ptxsim.ptx.syntax import Shape
from ptxsim.system.system import ListenerFactory, System
from ptxsim.toolchain.names import demangle_findings

# A tree travels as its text, since its types are compared by identity.
copyreg.pickle(syntax.Module, lambda tree: (parse, (tree.source, tree.path), {"registers": tree.registers}))


class Run(NamedTuple):
    report: Report
    buffers: dict[str, Array] | None  # None if the launch did not finish
    variables: list[tuple[str, Array]]  # the module's, in .global

    @property
    def outputs(self) -> list[tuple[str, Array]]:
        return [*(self.buffers or {}).items(), *self.variables]

    @property
    def printed(self) -> list[str]:
        """Sorted, since threads print in no promised order."""
        return sorted(self.report.output.splitlines())

    def digest(self) -> bytes | None:
        """The same for runs that finish with the same output."""
        if self.buffers is None:
            return None
        digest = sha256(repr(self.printed).encode())
        for _, values in self.outputs:
            digest.update(values.tobytes())
        return digest.digest()


class Memory(NamedTuple):
    """What a launch that was taken from a program needs, besides its buffers. All go by name."""

    addresses: Mapping[str, int] = {}
    variables: Mapping[str, Array] = {}  # the bytes of those of the module
    set_bits: Mapping[str, Array] = {}
    aliases: Mapping[str, Alias] = {}
    heap: Sequence[Array] = ()


@dataclass(frozen=True)
class Plan:
    machine: Machine
    tree: syntax.Module
    kernel: str
    grid: Shape
    block: Shape
    shared: int
    cluster: Shape | None
    arguments: Sequence[Any]  # a str names a buffer
    buffers: Mapping[str, Array]
    mode: str = "timed"
    seed: int = 0
    check: bool = False
    warm: bool = False
    max_cycles: int | None = None
    sample: bool = False
    time_only: bool = False
    memory: Memory = field(default_factory=Memory)

    @property
    def blocks(self) -> int:
        return prod(self.tree.kernel(self.kernel).launched_as(self.grid, self.block)[0])

    def fingerprint(self) -> str:
        """Differs if a run could: it covers the launch and ptxsim's own code, but not the file's name."""
        digest = sha256(np.__version__.encode())
        for source in sorted(Path(__file__).parents[1].rglob("*.py")):
            digest.update(source.read_bytes())
        pickler = pickle.Pickler(SimpleNamespace(write=digest.update), protocol=5)
        pickler.fast = True  # no memo, so equal values give equal bytes whichever objects they share
        pickler.dump(replace(self, tree=replace(self.tree, path="")))
        return digest.hexdigest()

    def run(
        self,
        listeners: Iterable[ListenerFactory] = (),
        prepare: Callable[[Kernel], None] | None = None,
        **options: Any,
    ) -> Run:
        """On a new device, so that no buffer, variable or heap block is left from another run.

        `prepare` is given the kernel just before its call, and `options` are that call's keywords.
        """
        system = System(
            self.machine,
            self.mode,
            check=self.check,
            seed=self.seed,
            warm=self.warm,
            max_cycles=self.max_cycles,
            sample=self.sample or self.time_only,
            listeners=listeners,
        )
        device = Device.of(system)
        device.context.memory.reserve(self.memory.addresses)
        if self.memory.heap:
            Heap.restore(device.context.memory, self.memory.heap, self.check)
        # Commands check the types as they read --arg, and a capture is replayed as it ran.
        module = device.load_tree(self.tree, checks_element_types=False)
        kernel = module.get_function(self.kernel)
        arrays = {name: device.array(values, name=name) for name, values in self.buffers.items()}
        self._restore(module.loaded.image, device.context.memory)
        values = [arrays[argument] if isinstance(argument, str) else argument for argument in self.arguments]
        if prepare:
            prepare(kernel)
        try:
            report = kernel(
                self.grid, self.block, values, self.shared, self.cluster, time_only=self.time_only, **options
            )
            buffers = {name: array.get() for name, array in arrays.items()}
        except LaunchError as error:
            report, buffers = error.report, None
        demangle_findings(report)
        variables = module.loaded.image.globals.values()
        return Run(report, buffers, [(each.name, each.words(each.dtype)) for each in variables])

    def _restore(self, image: Image, memory: DeviceMemory) -> None:
        """A variable that the code has since resized keeps its own first value."""
        for variable in (*image.globals, *image.constant_layout.offsets):
            if len(data := self.memory.variables.get(variable.name, ())) == variable.size:
                buffer, offset = image.place_of(variable)
                buffer.data[offset : offset + variable.size] = data
        for buffer in memory.buffers:
            if alias := self.memory.aliases.get(buffer.name):
                buffer.alias = alias
                memory.space.aliases.add(alias, buffer.base)
            if self.check and buffer.size == len(set_bits := self.memory.set_bits.get(buffer.name, ())) > 0:
                start_unset(memory, buffer)[:] = set_bits
