"""What may differ between two timed runs of one launch on one GPU."""

from random import Random
from typing import NamedTuple

import numpy as np

from ptxsim.common.arrays import Array
from ptxsim.functional.codegen.executable import Executable
from ptxsim.functional.lanes import WARP_SIZE
from ptxsim.ir.memory_ops import Store


class Variation(NamedTuple):
    seed: int
    is_warm: bool
    max_cycles: int | None
    samples: bool = False


def leading_lanes(executable: Executable, seed: int) -> Array | None:
    """By PC, the lanes that go ahead of the rest. Code that trusts lanes to run in step uses volatile."""
    if not seed or (random := Random(f"lanes {seed}")).random() < 0.5:
        return None
    leaders = np.zeros(len(executable.ops), np.uint32)
    for block, pc in executable.pcs.items():
        if any(isinstance(op, Store) and op.is_volatile for op in block.ops):
            leaders[pc] = random.getrandbits(WARP_SIZE)
    return leaders if leaders.any() else None
