"""The state of the thread blocks that are under way."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any
from zlib import crc32

import numpy as np

from ptxsim.functional.lanes import WARP_SIZE
from ptxsim.functional.launch import Fault, Launch
from ptxsim.functional.meetings import Rendezvous
from ptxsim.functional.memory import BYTE, Buffer
from ptxsim.functional.port import Port
from ptxsim.functional.registers import RegisterFile
from ptxsim.functional.special import Newcomers, fixed_value, reaches_cluster
from ptxsim.functional.stack import Stack, aligned
from ptxsim.ptx.types import Array
from ptxsim.results import Finding

if TYPE_CHECKING:
    from ptxsim.functional.batch import Batch
    from ptxsim.functional.ops import Op


class Wave:
    """Room for `berths` thread blocks. The warps of berth b lie in consecutive slots."""

    def __init__(self, launch: Launch, berths: int, port: Port) -> None:
        program = launch.program
        self.launch = launch
        self.port = port
        self.size = berths * launch.warps_per_block
        self.live = np.zeros(self.size, np.uint32)  # lanes that have not exited
        self.block_in = np.zeros(berths, np.int64)
        self.registers = RegisterFile(program.registers, self.size)
        self.stack = Stack(self.size, program.kernel.frame_size)
        self.rendezvous = Rendezvous()
        self.awaited = np.zeros(self.size, np.int64)  # the mbarrier that each warp tested last
        self.has_remote_addresses = launch.blocks_per_cluster > 1 and reaches_cluster(program.module)
        self.shared_stride = stride = aligned(launch.shared_size, 128)
        self.shared_bytes = bytearray(berths * stride)
        self.shared = Buffer("shared memory", np.frombuffer(self.shared_bytes, BYTE))
        self.shared_origin = (np.arange(berths) * stride).repeat(launch.warps_per_block)
        self._shared_by_berth = self.shared.data.reshape(berths, stride)
        self._slots_by_berth = np.arange(self.size).reshape(berths, -1)

    def start(self, berths: Array, first_block: int) -> Array:
        """Put consecutive blocks in `berths`, which ascend, and return the slots of their warps."""
        launch = self.launch
        slots = self._slots_by_berth.take(berths, 0).ravel()
        self.block_in[berths] = blocks = first_block + np.arange(len(berths))
        if self.shared_stride:
            self._shared_by_berth[berths] = 0
        self.stack.reset(slots)
        newcomers = Newcomers(launch, blocks)
        self.live[slots] = newcomers.lanes()
        selection = None if len(slots) == self.size else slots
        for name, register in launch.program.specials.items():
            value = fixed_value(name, newcomers).astype(launch.program.registers[register], copy=False)
            self.registers.write(register, selection, value, None)
        return slots

    def memory_digest(self) -> tuple[int, int]:
        return crc32(self.shared.data.data), crc32(self.stack.memory.data.data)

    def warp_in(self, slot: int) -> tuple[int, int]:
        """The block that a slot's warp belongs to, and its number in that block."""
        berth, warp = divmod(int(slot), self.launch.warps_per_block)
        return int(self.block_in[berth]), warp

    def rank_in(self, slots: Any) -> Any:
        """The rank of a slot's block. The berths of a cluster start at a multiple of its size."""
        return slots // self.launch.warps_per_block % self.launch.blocks_per_cluster

    def fault(self, kind: str, op: Op, slot: int, lane: int, problem: str, **details: Any) -> Fault:
        launch = self.launch
        block, warp = self.warp_in(slot)
        thread = warp * WARP_SIZE + lane
        message = f"{launch.name_thread(block, thread)} {problem}{launch.cite(op)}"
        return Fault(Finding(kind, message, launch.identify(op, block, thread) | details))

    def fault_in(self, kind: str, op: Op, batch: Batch, guilty: Array | None, problem: str) -> Fault:
        """The fault of the first lane that `guilty` flags."""
        row, lane = divmod(0 if guilty is None else int(guilty.argmax()), WARP_SIZE)
        return self.fault(kind, op, batch.slots[row], lane, problem)
