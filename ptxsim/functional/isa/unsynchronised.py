"""shfl and vote without .sync, from before Volta. Whichever lanes are active take part."""

from collections.abc import Callable
from typing import Any

from ptxsim.functional.decoding.declaring import bind, lowering
from ptxsim.functional.decoding.decoder import Decoder
from ptxsim.functional.decoding.forms import Form
from ptxsim.functional.isa.warp import ballot, shfl, vote
from ptxsim.functional.native.lanes import Lanes
from ptxsim.functional.state.warp import Warp
from ptxsim.ir.operands import meaning
from ptxsim.ir.ops import Action, Op
from ptxsim.ptx.syntax import Operand

_FUNCTIONS: dict[str, Callable[..., object]] = {"shfl": shfl, "vote": vote, "ballot": ballot}


def _with_active_lanes(form: Form, warp: Warp, *values: Lanes) -> Any:
    return _FUNCTIONS["ballot" if form.ballot else form.opcode](form, *values, warp.lanes)


@lowering("shfl.mode.type d|p?, a, b, c", mode="up down bfly idx", type="b32", cost="shuffle")
@lowering("vote.mode.type d, a", mode="all any uni", type="pred")
@lowering("vote.ballot.b32 d:b32, a:pred")
def among_active_lanes(decoder: Decoder, *operands: Operand) -> Op:
    target, sources = bind(decoder, operands)
    return Action(decoder.origin, meaning(_with_active_lanes, decoder.form), sources, target)
