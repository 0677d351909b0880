"""Launches, and what a program may ask or say about a kernel."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod

from ptxsim.device import Kernel
from ptxsim.errors import Error, LaunchError
from ptxsim.functional.launch import Shape
from ptxsim.occupancy import as_shape, block_limits, check_launch
from ptxsim.runtime.calls import Int, api
from ptxsim.runtime.context import Caller
from ptxsim.runtime.properties import MAX_THREADS, most_shared
from ptxsim.runtime.status import CudaError, Status, status_of

_ONE_BLOCK = (1, 1, 1)
_MAX_DYNAMIC_SHARED, _CARVEOUT = 8, 9  # of cudaFuncAttribute

# Of cudaLaunchAttributeID. The hints cannot change a result when launches run one at a time.
_COOPERATIVE, _CLUSTER = 2, 4
_HINTS = {0, 1, 3, 5, 6, 8, 9, 10, 11, 14, 16}
_ATTRIBUTE_BYTES = 72


@api("__cudaPushCallConfiguration", survives_faults=True)
def push_configuration(caller: Caller, grid: Shape, block: Shape, shared: int, stream: int) -> None:
    caller.configurations.append((grid, block, shared, stream))


@api("__cudaPopCallConfiguration", survives_faults=True)
def pop_configuration(caller: Caller, grid: int, block: int, shared: int, stream: int) -> None:
    if not caller.configurations:
        raise CudaError(Status.MissingConfiguration, "a kernel was called without <<< >>>")
    configuration = caller.configurations.pop()
    caller.give(grid, "3I", *configuration[0])
    caller.give(block, "3I", *configuration[1])
    caller.give(shared, "Q", configuration[2])
    caller.give(stream, "Q", configuration[3])


@api("__cudaGetKernel", "cudaGetKernel", survives_faults=True)
def get_kernel(caller: Caller, result: int, stub: int) -> None:
    caller.give(result, "Q", stub)


@api("cudaLaunchKernel", "__cudaLaunchKernel", "cudaLaunchCooperativeKernel")
def launch(
    caller: Caller, stub: int, grid: Shape, block: Shape, arguments: int, shared: int, stream: int
) -> None:
    caller.stream(stream)
    is_cooperative = caller.function == "cudaLaunchCooperativeKernel"
    _launch(caller, stub, grid, block, arguments, shared, is_cooperative, _ONE_BLOCK)


@api("cudaLaunchKernelExC")
def launch_extended(caller: Caller, configuration: int, stub: int, arguments: int) -> None:
    *sizes, shared, stream, attributes, count = caller.channel.unpack("6IQQQI", configuration)
    caller.stream(stream)
    is_cooperative, cluster = False, _ONE_BLOCK
    for number in range(count):
        attribute, x, y, z = caller.channel.unpack("I4x3I", attributes + number * _ATTRIBUTE_BYTES)
        if attribute == _COOPERATIVE:
            is_cooperative = bool(x)
        elif attribute == _CLUSTER:
            cluster = x, y, z
        elif attribute not in _HINTS:
            raise Error(f"cudaLaunchKernelEx does not support launch attribute {attribute}")
    _launch(caller, stub, tuple(sizes[:3]), tuple(sizes[3:]), arguments, shared, is_cooperative, cluster)


def _launch(
    caller: Caller,
    stub: int,
    grid: Shape,
    block: Shape,
    arguments: int,
    shared: int,
    is_cooperative: bool,
    cluster: Shape,
) -> None:
    context = caller.context
    entry, kernel = caller.kernel(stub)
    _check_configuration(caller, stub, grid, block, shared, is_cooperative)
    parameters = kernel._program.kernel.function.parameters
    pointers = caller.channel.unpack(f"{len(parameters)}Q", arguments)
    values = [caller.channel.read(at, p.size).tobytes() for at, p in zip(pointers, parameters, strict=True)]

    with context.listener.launching(prod(grid)) as show_progress, _grid_barrier(kernel, is_cooperative):

        def progress(blocks: int, instructions: int) -> None:
            caller.channel.check_alive()
            show_progress(blocks, instructions)

        try:
            report = kernel(grid, block, values, shared, cluster, progress=progress)
        except LaunchError as error:  # as on a GPU, the launch succeeds and later calls fail
            report = error.report
            context.fault = status_of(report.findings[0])
    context.nanoseconds += report.metrics.get("gpu__time_duration.sum", 0)
    context.unprinted.append(report.output)
    context.listener.launched(entry.name, grid, block, report, finished=not context.fault)


def _check_configuration(
    caller: Caller, stub: int, grid: Shape, block: Shape, shared: int, is_cooperative: bool
) -> None:
    entry, kernel = caller.kernel(stub)
    try:
        as_shape("grid", grid)
        as_shape("block", block)
        check_launch(kernel._program, block, _ONE_BLOCK)
    except Error as error:
        if "not supported" in str(error):  # a GPU would run it
            raise
        raise CudaError(Status.InvalidConfiguration, error) from None
    if shared > (limit := entry.most_dynamic_shared(kernel)):
        raise CudaError(
            Status.InvalidValue,
            f"{entry.name} may have {limit:,} bytes of dynamic shared memory, not {shared:,}; "
            "raise cudaFuncAttributeMaxDynamicSharedMemorySize",
        )
    if is_cooperative:
        room = _blocks_per_sm(caller, stub, prod(block), shared) * caller.context.settings["sm.count"]
        if prod(grid) > room:
            problem = f"the GPU holds {room:,} blocks of {entry.name} at once, not {prod(grid):,}"
            raise CudaError(Status.CooperativeLaunchTooLarge, problem)


@contextmanager
def _grid_barrier(kernel: Kernel, is_cooperative: bool) -> Iterator[None]:
    """Only a cooperative launch has one. Without it, grid.sync() traps."""
    program = kernel._program
    workspace = program.grid_workspace
    program.grid_workspace = workspace if is_cooperative else None
    try:
        yield
    finally:
        program.grid_workspace = workspace


def _most_threads(kernel: Kernel) -> int:
    tuning = kernel._program.kernel.function.tuning
    return min(prod(tuning.get("reqntid") or tuning.get("maxntid") or [MAX_THREADS]), MAX_THREADS)


def _blocks_per_sm(caller: Caller, stub: int, threads: int, shared: int) -> int:
    entry, kernel = caller.kernel(stub)
    if threads > _most_threads(kernel) or shared > entry.most_dynamic_shared(kernel):
        return 0
    return min(block_limits(kernel._program, (threads, 1, 1), shared, caller.context.settings).values())


@api(
    "cudaOccupancyMaxActiveBlocksPerMultiprocessor", "cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags"
)
def occupancy(caller: Caller, result: int, stub: int, threads: Int, shared: int) -> None:
    if threads < 1:
        raise CudaError(Status.InvalidValue, f"a block cannot have {threads} threads")
    caller.give(result, "i", _blocks_per_sm(caller, stub, threads, shared))


@api("cudaFuncGetAttributes")
def get_attributes(caller: Caller, result: int, stub: int) -> None:
    entry, kernel = caller.kernel(stub)
    program = kernel._program
    sizes = program.static_shared.size, program.constants.size, program.kernel.frame_size
    versions = int(re.findall(r"\d+", program.module.target)[0]), program.machine.architecture
    threads = _most_threads(kernel), program.estimated_registers
    shared = entry.most_dynamic_shared(kernel), entry.carveout
    caller.give(result, "3Q4i4x2i24x", *sizes, *threads, *versions, *shared)


@api("cudaFuncSetAttribute")
def set_attribute(caller: Caller, stub: int, attribute: Int, value: Int) -> None:
    entry, kernel = caller.kernel(stub)
    if attribute == _MAX_DYNAMIC_SHARED:
        room = most_shared(caller.context.settings) - kernel._program.static_shared.size
        if not 0 <= value <= room:
            problem = f"{entry.name} has room for {room:,} bytes of dynamic shared memory, not {value:,}"
            raise CudaError(Status.InvalidValue, problem)
        entry.dynamic_shared_limit = value
    elif attribute == _CARVEOUT:
        entry.carveout = value
    else:
        raise Error(f"cudaFuncSetAttribute does not support attribute {attribute}")


@api("cudaFuncSetCacheConfig", "cudaFuncSetSharedMemConfig")
def set_preference(caller: Caller, stub: int) -> None:
    """A preference, which a GPU is free to pass over."""
    caller.kernel(stub)
