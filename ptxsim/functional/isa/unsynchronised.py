"""shfl and vote without .sync, from before Volta. Whichever lanes are active take part."""

from collections.abc import Callable

from ptxsim.functional.batch import Batch
from ptxsim.functional.forms import bind, lowering
from ptxsim.functional.isa.warp import ballot, shfl, vote
from ptxsim.functional.ops import Action, Op
from ptxsim.functional.site import Site
from ptxsim.ptx.syntax import Operand
from ptxsim.ptx.types import Array

_FUNCTIONS: dict[str, Callable[..., object]] = {"shfl": shfl, "vote": vote, "ballot": ballot}


@lowering("shfl.mode.type d|p?, a, b, c", mode="up down bfly idx", type="b32", cost="shuffle")
@lowering("vote.mode.type d, a", mode="all any uni", type="pred")
@lowering("vote.ballot.b32 d:b32, a:pred")
def among_active_lanes(site: Site, *operands: Operand) -> Op:
    form = site.form
    function = _FUNCTIONS["ballot" if form.ballot else form.opcode]

    def perform(op: Op, batch: Batch, active: Array | None, *values: Array) -> object:
        return function(form, *values, batch.masks(active)[:, None])

    target, sources = bind(site, operands)
    return Action(site.origin, perform, sources, target)
