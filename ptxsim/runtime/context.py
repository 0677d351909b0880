"""What the CUDA runtime remembers of a process, and of each of its threads."""

import struct
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Protocol

from ptxsim.device import Kernel
from ptxsim.functional.image import Image
from ptxsim.functional.launch import Shape
from ptxsim.results import Report
from ptxsim.rig import Rig
from ptxsim.runtime.allocations import Allocations
from ptxsim.runtime.channel import Channel
from ptxsim.runtime.modules import Entry, Symbol, Unit
from ptxsim.runtime.status import CudaError, Status

_DEFAULT_STREAMS = (0, 1, 2)  # null, cudaStreamLegacy and cudaStreamPerThread


class Listener(Protocol):
    """Hears what the program does."""

    def launching(self, blocks: int) -> AbstractContextManager[Callable[[int, int], None]]: ...

    def launched(self, kernel: str, grid: Shape, block: Shape, report: Report, finished: bool) -> None: ...

    def call_failed(self, function: str, status: str, reason: str) -> None: ...


@dataclass
class Stream:
    flags: int = 0
    priority: int = 0
    is_default: bool = False


@dataclass
class Event:
    is_timed: bool
    nanoseconds: float | None = None  # when it was recorded


class Context:
    def __init__(self, name: str, device: Rig, listener: Listener) -> None:
        self.name = name
        self.device = device
        self.settings = device.machine.settings
        self.listener = listener
        self.allocations = Allocations(device.memory)
        self.handles = count(0x1000, 0x10)
        self.units: dict[int, Unit] = {}
        self.entries: dict[int, Entry] = {}
        self.variables: dict[int, Symbol] = {}
        self.texts: dict[str, int] = {}  # strings that the program has been given
        self.unprinted: list[str] = []
        self.nanoseconds = 0.0
        self.reset()

    def reset(self) -> None:
        self.fault = Status.Success  # after a kernel's fault, every call fails
        self.flags = 0
        self.streams = {handle: Stream(is_default=True) for handle in _DEFAULT_STREAMS}
        self.events: dict[int, Event] = {}
        self.registered: dict[int, int] = {}  # sizes, by host address
        self.pool_attributes: dict[int, int] = {}
        for unit in self.units.values():
            unit.image = None
        self.entries = {stub: Entry(entry.unit, entry.name) for stub, entry in self.entries.items()}


@dataclass
class Caller:
    """A thread of the program."""

    channel: Channel
    context: Context
    version: int
    function: str = ""  # the one that it is in
    last_error: Status = Status.Success
    configurations: list[tuple[Shape, Shape, int, int]] = field(default_factory=list)  # from <<< >>>

    def give(self, address: int, layout: str, *values: float | bytes) -> None:
        """Store a result, laid out as for `struct.pack`."""
        if not address:
            raise CudaError(Status.InvalidValue, "the pointer for the result is null")
        self.channel.write(address, struct.pack(layout, *values))

    def synchronise(self) -> None:
        """Work is done as it is submitted, so all that waits is what kernels have printed."""
        context = self.context
        if text := "".join(context.unprinted):
            self.channel.print(text)
        context.unprinted.clear()

    def stream(self, handle: int) -> Stream:
        if handle not in self.context.streams:
            raise CudaError(Status.InvalidResourceHandle, f"{handle:#x} is not a stream")
        return self.context.streams[handle]

    def image(self, unit: Unit) -> Image:
        context = self.context
        if not unit.image:
            unit.image = unit.load(
                context.device, context.name, partial(context.allocations.share, self.channel)
            )
            for variable, buffer in unit.image.globals.items():
                if variable.name in unit.managed:
                    self.give(unit.managed[variable.name], "Q", buffer.base)
        return unit.image

    def kernel(self, stub: int) -> tuple[Entry, Kernel]:
        if not (entry := self.context.entries.get(stub)):
            raise CudaError(Status.InvalidDeviceFunction, f"{stub:#x} is not a kernel")
        return entry, entry.decoded(self.context.device, self.image(entry.unit))
