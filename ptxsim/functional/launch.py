"""One launch of a kernel, as both modes see it."""

from collections.abc import Hashable
from copy import copy
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple

from ptxsim.common.results import Finding
from ptxsim.events.log import Listener
from ptxsim.functional.decoding.program import Program
from ptxsim.functional.decoding.special import reaches_cluster
from ptxsim.functional.device_runtime import DeviceRuntime
from ptxsim.functional.lanes import WARP_SIZE, coordinates
from ptxsim.functional.memory.address_space import DeviceMemory
from ptxsim.functional.memory.buffers import Buffer
from ptxsim.functional.operations import Operation
from ptxsim.ir.ops import Op
from ptxsim.ptx.sources import cite
from ptxsim.ptx.syntax import Shape


class Resources(NamedTuple):
    """What an SM has, or what a block takes of it."""

    blocks: int
    warps: int
    registers: int
    shared: int


def position_text(position: Shape, shape: Shape) -> str:
    if shape[1:] == (1, 1):
        return str(position[0])
    return str(position[: 2 if shape[2] == 1 else 3])


@dataclass
class Launch:
    program: Program
    grid: Shape
    block: Shape
    dynamic_shared: int
    parameters: Buffer
    memory: DeviceMemory
    sm_count: int
    max_warps: int  # of one SM
    blocks_per_sm: int
    block_needs: Resources
    operation: Operation
    cluster: Shape = (1, 1, 1)
    is_explicit_cluster: bool = False
    has_grid_barrier: bool = True
    is_cooperative: bool = False
    priority: int = 0  # the lowest goes first
    has_dependents: bool = False  # grids that start once it has run griddepcontrol.launch_dependents
    grid_id: int = 1  # counts the launches on a device
    is_timed: bool = False
    is_selected: bool = True  # or else it is neither timed nor checked
    device_runtime: DeviceRuntime | None = None  # if it can launch others
    listeners: list[Listener] = field(default_factory=list)
    printed: list[str] = field(default_factory=list)
    chosen_blocks: list[int] = field(default_factory=list)  # if it is a part of another

    def __post_init__(self) -> None:
        self.blocks = prod(self.grid)
        self.blocks_per_cluster = prod(self.cluster)
        x, y, z = (blocks // size for blocks, size in zip(self.grid, self.cluster, strict=True))
        self.clusters: Shape = x, y, z
        self.threads_per_block = prod(self.block)
        self.warps_per_block = -(-self.threads_per_block // WARP_SIZE)
        self.shared_size = self.program.shared_size(self.dynamic_shared)
        most = self.sm_count * self.blocks_per_sm
        self.resident_blocks = min(self.blocks, most - most % self.blocks_per_cluster)
        self.has_remote_addresses = self.blocks_per_cluster > 1 and reaches_cluster(self.program.module)
        self.lacks_dynamic_shared = self.program.uses_dynamic_shared and not self.dynamic_shared

    def part(self, blocks: list[int], sm_count: int) -> "Launch":
        """Only these blocks, on so many SMs. Their threads still see the whole grid."""
        part = copy(self)
        part.chosen_blocks, part.blocks, part.sm_count = blocks, len(blocks), sm_count
        part.printed, part.listeners = [], []
        part.resident_blocks = max(min(len(blocks), sm_count * self.blocks_per_sm), self.blocks_per_cluster)
        return part

    def position_of(self, block: Any) -> tuple[Any, Any, Any]:
        """A block's %ctaid. Blocks are numbered cluster by cluster, and by rank within one."""
        if self.blocks_per_cluster == 1:
            return coordinates(block, self.grid)
        outer = coordinates(block // self.blocks_per_cluster, self.clusters)
        inner = coordinates(block % self.blocks_per_cluster, self.cluster)
        x, y, z = (outer[axis] * self.cluster[axis] + inner[axis] for axis in range(3))
        return x, y, z

    def name_block(self, block: int) -> str:
        return f"block {position_text(self.position_of(block), self.grid)}"

    def name_thread(self, block: int, thread: int) -> str:
        return (
            f"thread {position_text(coordinates(thread, self.block), self.block)} of {self.name_block(block)}"
        )

    def identify(self, op: Op, block: int, thread: int) -> dict[str, Any]:
        """The details of a finding that say who ran which line."""
        return {
            "block": list(self.position_of(block)),
            "thread": list(coordinates(thread, self.block)),
            "line": op.instruction.line,
            "source": self.program.module.source_of(op.instruction),
        }

    def origin_of(self, op: Op) -> Hashable:
        """What findings are grouped by. Given line information, an unrolled loop's copies have the same."""
        source = self.program.module.source_of(op.instruction)
        return (source, op.instruction.name.partition(".")[0]) if source else op.instruction

    def cite(self, op: Op) -> str:
        """An op's place and text, as indented lines of a message."""
        return cite(self.program.module, op.instruction)


class Fault(Exception):
    """Ends a launch."""

    def __init__(self, launch: Launch, finding: Finding) -> None:
        self.launch = launch
        self.finding = finding
