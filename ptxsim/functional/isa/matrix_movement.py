"""Moves 8x8 matrices of 16-bit elements between shared memory and fragments (PTX ISA 9.7.14.5).

In a fragment, lane l holds two neighbouring elements of row l // 4.
"""

import numpy as np

from ptxsim.functional.forms import lowering
from ptxsim.functional.lanes import LANE, spread
from ptxsim.functional.meetings import Align
from ptxsim.functional.memory_ops import Load
from ptxsim.functional.operands import Derived
from ptxsim.functional.ops import Op
from ptxsim.functional.site import Site
from ptxsim.ptx.syntax import Operand
from ptxsim.ptx.types import B32, Array

_ROW_BYTES = 16


def aligned(site: Site, *ops: Op) -> list[Op]:
    """The ops of an instruction that the whole warp runs together."""
    return [Align(site.costing("none"), site.origin.instruction), *ops]


@lowering(
    "ldmatrix.sync.aligned.m8n8.count{.trans}{.space}.b16 d, [a]",
    count="x1 x2 x4",
    space="shared shared::cta",
    cost="memory",
    since=75,
)
def ldmatrix(site: Site, d: Operand, a: Operand) -> list[Op]:
    """Lane 8m + r gives the address of row r of matrix m."""
    count = int(site.form.count[1:])
    space, given = site.address(a, site.form.space)

    def rows_only(address: Array) -> Array:
        """The other lanes may hold anything, so they repeat the addresses that count."""
        return address if address.shape[-1] == 1 else address.take(LANE % (8 * count), axis=-1)

    def fragments(rows: Array) -> list[Array]:
        matrices = spread(rows, len(rows) if rows.ndim == 2 else 1).view(np.uint16).reshape(-1, 4, 8, 8)
        if site.form.trans:
            matrices = matrices.swapaxes(2, 3)
        return [matrices[:, m].reshape(-1, 64).view(np.uint32) for m in range(count)]

    address = Derived(rows_only, given)
    return aligned(
        site, Load(site.origin, space, address, _ROW_BYTES, site.targets(d, B32, count), fragments)
    )
