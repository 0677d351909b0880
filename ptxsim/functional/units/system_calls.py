"""What the driver supplies: printf, assert, the heap and launches. Each runs thread by thread."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from ptxsim.common.arrays import Array
from ptxsim.functional.decoding.decoder import Decoder
from ptxsim.functional.device_runtime import CONFIGURE_CHILD, DeviceRuntime
from ptxsim.functional.executor import Executor
from ptxsim.functional.lanes import lanes_in
from ptxsim.functional.launch import Fault
from ptxsim.functional.memory.buffers import BYTE, LOCAL_REGION, REGION_BITS, SHARED_REGION, region_base
from ptxsim.functional.residents import ResidentWarp
from ptxsim.functional.state.layouts import RANK_SHIFT
from ptxsim.functional.state.warp import notice, to_host
from ptxsim.functional.units.heap import CallSite, Heap
from ptxsim.functional.units.printf import MAX_FIELD, FieldTooWide, Printer
from ptxsim.functional.units.witness import Witness
from ptxsim.ir.calls import Argument, Discarded, InFrame, Part, SystemCall, size_of
from ptxsim.ir.memory_ops import Wait
from ptxsim.ir.operands import Constant, Register, meaning
from ptxsim.ir.ops import Op, Ordering
from ptxsim.ptx.syntax import BadStatement
from ptxsim.ptx.types import PRED

_STRING_PIECE = 128


@dataclass
class _Caller:
    op: Op
    pc: int
    executor: Executor
    warp: ResidentWarp
    lane: int

    @property
    def witness(self) -> Witness:
        return self.executor.unit(Witness)

    def fault(self, kind: str, problem: str) -> Fault:
        return self.warp.fault(kind, self.op, self.lane, problem)

    @property
    def _local(self) -> Array:
        return self.executor.residents.local[self.warp.slot, self.lane, : self.warp.state["top"][self.lane]]

    def _bytes_of(self, part: Part) -> Array:
        size = size_of([part])
        if isinstance(part, InFrame):
            return self._local[int(self.warp.state["frame"][self.lane]) + part.offset :][:size]
        if isinstance(part, Constant | Discarded):
            bits = part.bits if isinstance(part, Constant) else 0
            return np.array(bytearray(bits.to_bytes(size, "little")))
        return self.warp.memory[self.executor.executable.registers.offsets[part.index] + self.lane * size :][
            :size
        ]

    def value_of(self, argument: Argument) -> int:
        return int.from_bytes(b"".join(self._bytes_of(part).tobytes() for part in argument), "little")

    def set_result(self, result: Argument, value: int) -> None:
        data = np.frombuffer(value.to_bytes(8, "little", signed=True), BYTE)
        for place in map(self._bytes_of, result):
            place[:], data = data[: len(place)], data[len(place) :]
        self.witness.result(self.warp, self.lane, result)

    def read(self, address: int, least: int, most: int) -> bytes:
        """Bytes at a generic address: `most`, or fewer where their buffer ends."""
        launch, region = self.executor.launch, address >> REGION_BITS
        offset, memory = address - region_base(region), np.zeros(0, BYTE)
        resolved = launch.memory.space.aliases.resolve(address)
        if offset >= 0 and region == LOCAL_REGION:
            memory = self._local
        elif offset >= 0 and region == SHARED_REGION:
            rank, offset = divmod(offset, 1 << RANK_SHIFT)
            if rank != self.warp.rank * launch.has_remote_addresses:
                raise self.fault(
                    "trap", "makes a call that reads another block's shared memory: not supported"
                )
            memory = self.warp.shared
        elif (buffer := launch.memory.near(resolved)) and resolved >= buffer.base:
            memory, offset = buffer.data, resolved - buffer.base
        if len(data := memory[offset : offset + most].tobytes()) < least:
            raise self.fault(
                "out-of-bounds", f"makes a call that reads address {address:#x}, outside any buffer"
            )
        return data

    def string(self, address: int, longest: int | None = None) -> bytes:
        text = bytearray()
        while longest is None or len(text) < longest:
            piece, end, _ = self.read(address + len(text), 1, _STRING_PIECE).partition(b"\0")
            text += piece
            if end:
                break
        return bytes(text[:longest])

    @property
    def decoder(self) -> CallSite:
        return CallSite(self.executor.launch.program.module, self.op.instruction)

    @property
    def heap(self) -> Heap:
        return Heap.of(self.executor.launch.memory)

    @property
    def thread(self) -> tuple[int, int]:
        return self.warp.id, self.lane

    @property
    def runtime(self) -> DeviceRuntime:
        if not (runtime := self.executor.launch.device_runtime):
            raise self.fault("trap", "launches from the device, which needs its program and `ptxsim exec`")
        return runtime


def _vprintf(caller: _Caller, template: int, arguments: int) -> int:
    if not template:
        return -1

    def argument(offset: int, size: int) -> bytes:
        data = caller.read(arguments + offset, size, size)
        if arguments >> REGION_BITS == LOCAL_REGION:
            start = arguments + offset - region_base(LOCAL_REGION)
            caller.witness.printed(caller.warp, caller.pc, caller.lane, range(start, start + size))
        return data

    printer = Printer(argument, caller.string)
    try:
        text = printer.format(caller.string(template))
    except FieldTooWide:
        raise caller.fault(
            "trap", f"prints with a width or precision past the limit of {MAX_FIELD}"
        ) from None
    caller.executor.launch.printed.append(text.decode(errors="surrogateescape"))
    return printer.arguments


def _assertfail(caller: _Caller, condition: int, file: int, line: int, function: int, _char_size: int) -> int:
    what, where, inside = (
        caller.string(at).decode(errors="backslashreplace") if at else "?"
        for at in (condition, file, function)
    )
    raise caller.fault("trap", f"fails the assertion `{what}` at {where}:{line}, in {inside}")


def _malloc(caller: _Caller, size: int) -> int:
    heap = caller.heap
    if address := heap.allocate(size, caller.decoder):
        start = address - heap.buffer.base
        caller.witness.allocated(heap.buffer, range(start, start + size))
    return address


def _free(caller: _Caller, address: int) -> int:
    if address and not caller.heap.release(address, caller.decoder):
        problem = f"frees address {address:#x}, which malloc did not give"
        if block := caller.heap.block_around(address):
            problem = f"frees {block}" + (", a second time" if block.freed_at else "")
            if address != block.address:
                problem = f"frees byte {address - block.address:,} of {block}, and not its start"
        raise caller.fault("trap", problem)
    return 0


def _configure(caller: _Caller, kernel: int, grid: int, block: int, shared: int) -> int:
    shapes = [(dim3 & 0xFFFFFFFF, dim3 >> 32 & 0xFFFFFFFF, dim3 >> 64) for dim3 in (grid, block)]
    return caller.runtime.configure(caller.thread, kernel, shapes[0], shapes[1], shared)


def _launch(caller: _Caller, parameters: int, stream: int) -> int:
    return caller.runtime.launch(caller.warp.block, caller.thread, parameters, stream)


def _last_error(clears: bool, caller: _Caller) -> int:
    return caller.runtime.last_error(caller.thread, clears)


def _error_name(caller: _Caller, error: int) -> int:
    return caller.runtime.error_name(error)


class _SystemCall(NamedTuple):
    function: Callable[..., int]
    argument_sizes: list[int]
    result_sizes: list[int]
    uses_heap: bool = False


SYSTEM_CALLS = {
    "vprintf": _SystemCall(_vprintf, [8, 8], [4]),
    "__assertfail": _SystemCall(_assertfail, [8, 8, 4, 8, 8], []),
    "malloc": _SystemCall(_malloc, [8], [8], uses_heap=True),
    "free": _SystemCall(_free, [8], [], uses_heap=True),
    CONFIGURE_CHILD: _SystemCall(_configure, [8, 12, 12, 4], [8]),
    "__ptxsim_launch": _SystemCall(_launch, [8, 8], [4]),
    "__ptxsim_new_stream": _SystemCall(lambda caller: caller.runtime.new_stream(), [], [8]),
    "__cudaCDP2GetLastError": _SystemCall(partial(_last_error, True), [], [4]),
    "__cudaCDP2PeekAtLastError": _SystemCall(partial(_last_error, False), [], [4]),
    "__cudaCDP2GetErrorName": _SystemCall(_error_name, [4], [8]),
    "__cudaCDP2GetErrorString": _SystemCall(_error_name, [4], [8]),
}


def system_call(decoder: Decoder, name: str, arguments: list[Argument], results: list[Argument]) -> list[Op]:
    call = SYSTEM_CALLS[name]
    sizes = list(map(size_of, arguments)), list(map(size_of, results))
    if sizes != (call.argument_sizes, call.result_sizes):
        raise BadStatement(
            f"{name} has arguments of {call.argument_sizes} bytes and results of {call.result_sizes}"
        )
    if any(isinstance(part, Register) and part.held is PRED for each in arguments + results for part in each):
        raise BadStatement(f"{name} takes no predicates")
    if call.uses_heap:
        Heap.of(decoder.program.image.memory)  # so that a lack of room shows before the launch

    # The call must see the thread's earlier stores, and must not give away memory that they are bound for.
    fence = Wait(decoder.costing("fence"), meaning(notice), "fence", Ordering("release", "gpu"))
    op = SystemCall(decoder.origin, meaning(to_host), arguments, results)
    op.host, op.only_prints = partial(_perform, call), call.function in (_vprintf, _assertfail)
    return [fence, op]


def _perform(
    call: _SystemCall, executor: Executor, warp: ResidentWarp, pc: int, lanes: int, _: Array
) -> None:
    op = cast(SystemCall, executor.executable.ops[pc])
    for lane in lanes_in(lanes):
        caller = _Caller(op, pc, executor, warp, lane)
        value = call.function(caller, *map(caller.value_of, op.arguments))
        for result in op.results:
            caller.set_result(result, value)
