"""Special registers (PTX ISA 10)."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ptxsim.functional.lanes import LANE, LANE_BIT, WARP_SIZE
from ptxsim.functional.launch import Launch, coordinates
from ptxsim.ptx.types import Array

# Two that PTX does not have: addresses that are known only after decoding.
DYNAMIC_SHARED_START = "start of dynamic shared memory"
PARAMETERS_START = "generic address of the kernel's parameters"


class Newcomers:
    """Blocks that are about to start."""

    def __init__(self, launch: Launch, blocks: Array) -> None:
        self.launch = launch
        self._blocks = blocks
        self.threads = np.arange(launch.warps_per_block * WARP_SIZE, dtype=np.uint32).reshape(-1, WARP_SIZE)

    def thread_index(self, axis: int) -> Array:
        index: Array = coordinates(self.threads, self.launch.block)[axis]
        if (index == index[:, :1]).all():
            index = index[:, :1]
        return index[0] if (index == index[0]).all() else np.tile(index, (len(self._blocks), 1))

    def block_index(self, axis: int) -> Any:
        if self.launch.grid[axis] == 1:
            return 0
        return coordinates(self._blocks, self.launch.grid)[axis].repeat(len(self.threads))[:, None]


def _vector(name: str, component: Callable[[Newcomers, int], Any]) -> dict[str, Any]:
    parts: dict[str, Any] = {f"{name}.w": lambda _: 0}
    for axis, letter in enumerate("xyz"):
        parts[f"{name}.{letter}"] = lambda new, axis=axis: component(new, axis)
    return parts


# Every block is a cluster of its own.
FIXED: dict[str, Callable[[Newcomers], Any]] = {
    **_vector("%tid", Newcomers.thread_index),
    **_vector("%ntid", lambda new, axis: new.launch.block[axis]),
    **_vector("%ctaid", Newcomers.block_index),
    **_vector("%nctaid", lambda new, axis: new.launch.grid[axis]),
    **_vector("%clusterid", Newcomers.block_index),
    **_vector("%nclusterid", lambda new, axis: new.launch.grid[axis]),
    **_vector("%cluster_ctaid", lambda new, axis: 0),
    **_vector("%cluster_nctaid", lambda new, axis: 1),
    "%cluster_ctarank": lambda _: 0,
    "%cluster_nctarank": lambda _: 1,
    "%is_explicit_cluster": lambda _: 0,
    "%laneid": lambda _: LANE,
    "%lanemask_eq": lambda _: LANE_BIT,
    "%lanemask_lt": lambda _: LANE_BIT - 1,
    "%lanemask_le": lambda _: LANE_BIT | LANE_BIT - 1,
    "%lanemask_gt": lambda _: ~(LANE_BIT | LANE_BIT - 1),
    "%lanemask_ge": lambda _: ~(LANE_BIT - 1),
    "%nsmid": lambda new: new.launch.sm_count,
    "%nwarpid": lambda new: new.launch.max_warps,
    "%gridid": lambda _: 1,
    "%dynamic_smem_size": lambda new: new.launch.dynamic_shared,
    "%total_smem_size": lambda new: new.launch.shared_size + -new.launch.shared_size % 128,
    **{f"%envreg{number}": lambda _: 0 for number in range(32)},
    DYNAMIC_SHARED_START: lambda new: new.launch.shared_size - new.launch.dynamic_shared,
    PARAMETERS_START: lambda new: new.launch.parameters.base,
}
WIDE = ("%gridid", PARAMETERS_START)

# Those that depend on time or placement: the quantity to probe for, and how far to shift it right.
PROBED = {
    "%clock": ("clock", 0),
    "%clock_hi": ("clock", 32),
    "%clock64": ("clock", 0),
    "%globaltimer": ("nanoseconds", 0),
    "%globaltimer_lo": ("nanoseconds", 0),
    "%globaltimer_hi": ("nanoseconds", 32),
    "%smid": ("sm", 0),
    "%warpid": ("warp", 0),
}


def fixed_value(name: str, newcomers: Newcomers) -> Array:
    return np.atleast_1d(FIXED[name](newcomers))
