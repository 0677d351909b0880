"""The Python API's way in: a device, and what it can make."""

from collections.abc import Mapping
from copy import copy
from itertools import count
from numbers import Integral
from os import PathLike
from typing import Any

import numpy as np

from ptxsim.api.arrays import DeviceArray, bytes_of, copyable
from ptxsim.api.host import Host
from ptxsim.api.modules import Module
from ptxsim.api.streams import Stream
from ptxsim.common.errors import Error
from ptxsim.config.machine import load_machine
from ptxsim.driver.context import Context
from ptxsim.driver.streams import NON_BLOCKING
from ptxsim.ptx import syntax
from ptxsim.ptx.parse import parse, parse_file
from ptxsim.system.system import System


class Device:
    """A simulated GPU. `gpu` is a preset's name or a TOML file, and `config` overrides its settings."""

    def __init__(
        self,
        gpu: str | PathLike[str] = "h100",
        mode: str = "timed",
        check: bool = False,
        seed: int = 0,
        config: Mapping[str, Any] | None = None,
        *,
        warm: bool = False,
        max_cycles: int | None = None,
        sample: bool = False,
    ) -> None:
        machine = load_machine(gpu, config or {})
        self._attach(
            System(machine, mode, check=check, seed=seed, warm=warm, max_cycles=max_cycles, sample=sample)
        )

    @classmethod
    def of(cls, system: System) -> "Device":
        """For ptxsim's own tools, which set a system up themselves."""
        device = cls.__new__(cls)
        device._attach(system)
        return device

    def _attach(self, system: System) -> None:
        self.context = Context(system, system.memories[0], needs_opt_in=False)
        self._host = Host(system)
        self._stream_numbers = count(1)

    def load(self, path: str | PathLike[str]) -> "Module":
        return self.load_tree(parse_file(path))

    def load_source(self, text: str) -> "Module":
        if not isinstance(text, str):
            raise Error(f"load_source takes PTX as a str, not {type(text).__name__}")
        return self.load_tree(parse(text))

    def load_tree(self, tree: syntax.Module, *, checks_element_types: bool = True) -> "Module":
        with self._host.lock:
            return Module(self.context, self._host, self.context.load(tree), checks_element_types)

    def array(self, values: Any, *, name: str = "a device array") -> DeviceArray:
        """Copy an array to the device, where it stays between launches. Messages call it `name`."""
        host = np.asarray(copyable(values))
        with self._host.lock:
            self.context.memory.check_room(name, host.nbytes)
            buffer = self.context.memory.adopt(name, bytes_of(host.copy(), name), host.dtype)
        return DeviceArray(buffer, 0, host.shape, host.dtype, self._host)

    def peer(self) -> "Device":
        """Another GPU like it, on the same clock. It and all its peers can use each other's arrays."""
        system = self.context.system
        with self._host.launching():
            memory = system.add_gpu()
            for other in system.memories[:-1]:
                system.space.set_access(other.gpu, memory.gpu, True)
                system.space.set_access(memory.gpu, other.gpu, True)
        peer = copy(self)
        peer.context = Context(system, memory, needs_opt_in=False)
        return peer

    def stream(self, *, priority: int = 0, blocking: bool = True) -> Stream:
        """The lowest `priority` goes first. If `blocking`, it takes turns with plain calls of kernels."""
        if not isinstance(priority, Integral):
            raise Error(f"the priority must be a whole number, not {priority!r}")
        name, flags = f"stream {next(self._stream_numbers)}", 0 if blocking else NON_BLOCKING
        return Stream(self.context, self._host, self.context.new_stream(name, flags, int(priority)))

    def synchronize(self) -> None:
        """Wait for the work of its streams."""
        with self._host.launching():
            self._host.wait_for(self.context.unwaited())
