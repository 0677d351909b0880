"""A PTX file that is loaded on a device, and its kernels."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import lru_cache
from typing import Any

from ptxsim.api.arguments import ElementTypes, passed, shared_with_numpy
from ptxsim.api.arrays import DeviceArray
from ptxsim.api.host import Host, report_of
from ptxsim.api.regions import Arguments, gathered
from ptxsim.common.errors import Error, natural
from ptxsim.common.results import Report
from ptxsim.driver.context import Context
from ptxsim.driver.function import Function
from ptxsim.driver.launch_config import LaunchConfig, as_shape
from ptxsim.driver.module import Module as DriverModule
from ptxsim.driver.properties import MAX_REGISTERS
from ptxsim.functional.decoding.image import element_dtype
from ptxsim.system.grids import GridWork, Probes
from ptxsim.toolchain.names import short_name

Dimensions = int | Sequence[int]


class Module:
    """A PTX file loaded on a device, with its own global variables."""

    def __init__(
        self, context: Context, host: Host, module: DriverModule, checks_element_types: bool
    ) -> None:
        self.loaded = module
        self._context = context
        self._host = host
        self._checks_element_types = checks_element_types
        self._kernels: dict[Function, Kernel] = {}

    def get_function(self, name: str, *, registers: int | None = None) -> "Kernel":
        """`registers` is the real count for each thread, as `ptxas -v` gives it, in place of an estimate."""
        if registers is not None and not 1 <= (registers := natural("registers", registers)) <= MAX_REGISTERS:
            raise Error(f"registers must be from 1 to {MAX_REGISTERS}, not {registers}")
        with self._host.lock:
            if (function := self.loaded.function(name, registers)) not in self._kernels:
                types = ElementTypes(self.loaded.tree, function.entry) if self._checks_element_types else None
                self._kernels[function] = Kernel(self._context, self._host, function, types)
            return self._kernels[function]

    def get_global(self, name: str) -> DeviceArray:
        """A .global or .const variable, with the type and shape that the PTX declares."""
        variable = self.loaded.variable(name)
        shape = (*variable.dimensions, *[variable.vector] * (variable.vector > 1)) or (1,)
        return DeviceArray(*self.loaded.image.place_of(variable), shape, element_dtype(variable), self._host)


class Kernel:
    def __init__(
        self, context: Context, host: Host, function: Function, element_types: ElementTypes | None
    ) -> None:
        self.function = function
        self.context = context
        self.host = host
        self._element_types = element_types
        self._configure = lru_cache(16)(function.configure)  # nothing here changes its attributes

    def __call__(
        self,
        grid: Dimensions,
        block: Dimensions,
        args: Sequence[Any] | Arguments = (),
        shared_mem: int = 0,
        cluster: Dimensions | None = None,
        *,
        progress: Callable[[int, int], None] | None = None,
        watch: Sequence[str] = (),
        profile: bool = False,
        trace: bool = False,
        time_only: bool = False,
    ) -> Report:
        """Launch. `progress` is called now and then with the blocks done and the warp instructions run.

        `watch` lists elements, such as "data[0]", whose events go into `report.watched`.
        `profile` fills in `report.lines`, and `trace` `report.timeline`. `time_only` changes no memory.
        """
        config, stream = configuration(grid, block, shared_mem, cluster), self.context.legacy_stream
        probes = Probes(progress, watch, profile, trace, time_only)
        with self.host.launching(), self.prepared(config, args, probes, stream.priority) as work:
            self.context.submit(work, stream)
            self.host.wait_for([work])
        return report_of(work)

    @contextmanager
    def prepared(
        self, config: LaunchConfig, args: Sequence[Any], probes: Probes, priority: int
    ) -> Iterator[GridWork]:
        """Meanwhile its arguments stay on the device."""
        if not self.context.system.is_timed:
            probes.check_untimed()
        accepted, context = self._configure(config), self.context
        given = args if isinstance(args, Arguments) else self._gathered(args)
        with passed(self.function.entry, given, context.memory) as arguments:
            name = short_name(self.function.name)
            yield context.work_of(accepted, arguments, lambda _: nullcontext(probes), name, priority)

    def _gathered(self, args: Sequence[Any]) -> Arguments:
        entry = self.function.entry
        values = shared_with_numpy(entry, args)
        if self._element_types:
            self._element_types.check_all(values)
        return gathered([parameter.name for parameter in entry.parameters], values, {})


def configuration(
    grid: Dimensions, block: Dimensions, shared_mem: int, cluster: Dimensions | None
) -> LaunchConfig:
    return LaunchConfig(
        as_shape("grid", grid),
        as_shape("block", block),
        natural("shared_mem", shared_mem),
        None if cluster is None else as_shape("cluster", cluster),
    )
