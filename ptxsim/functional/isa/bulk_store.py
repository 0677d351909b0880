"""st.bulk (PTX ISA 9.7.9.13), as a loop of plain stores."""

from dataclasses import replace

from ptxsim.config.features import Feature
from ptxsim.functional.decoding.declaring import lowering
from ptxsim.functional.decoding.decoder import Decoder
from ptxsim.functional.isa.movement import same
from ptxsim.functional.memory.requests import store_op
from ptxsim.functional.native.lanes import Lanes
from ptxsim.functional.state import simt
from ptxsim.functional.state.warp import Warp
from ptxsim.ir.control import Jump
from ptxsim.ir.memory_ops import Store
from ptxsim.ir.operands import Constant, Derived, Displaced, Sources, meaning
from ptxsim.ir.ops import NOTHING, Action, Compute, Op, Origin
from ptxsim.ptx.constants import integer
from ptxsim.ptx.syntax import BadStatement, Label, Operand
from ptxsim.ptx.types import B32, U64

_STEP = 8


def _checked(warp: Warp, size: Lanes) -> Lanes:
    warp.refuse(size % _STEP != 0, "misaligned", f"clears {{}} bytes, which is no multiple of {_STEP}", size)
    return size.to(U64)


def _is_left(done: Lanes, size: Lanes) -> Lanes:
    return done < size


def _next_place(start: Lanes, done: Lanes) -> Lanes:
    return start + done.to(start.type)


@lowering(
    "st.bulk{.weak}{.space} [a], size, value", space="shared::cta", cost="memory", needs=Feature.BULK_STORE
)
def clear(decoder: Decoder, a: Operand, size: Operand, value: Operand) -> list[Op | Label]:
    if integer(value):
        raise BadStatement("st.bulk stores only zeros")
    instruction, (space, start) = decoder.origin.instruction, decoder.address(a, decoder.form.space)
    done, total, top = decoder.temporary(U64), decoder.temporary(U64), Label(instruction.line, "st.bulk")
    free, place = Origin(instruction, None, "none"), (space, Derived(meaning(_next_place), start, done))
    while_left = replace(decoder.origin, guard=Derived(meaning(_is_left), done, total))
    return [
        *(Compute(free, meaning(same), [Constant(0, U64)], each) for each in (done, total)),
        Action(decoder.costing("none"), meaning(_checked), [decoder.any_integer(size, "u")], total),
        top,
        store_op(Store, while_left, place, _STEP, Sources([Constant(0, B32)] * 2)),
        Compute(free, meaning(same), [Displaced(done, Constant(_STEP, U64))], done),
        Jump(replace(while_left, cost="none"), meaning(simt.jump), jumps=[decoder.frame.block_at(top)]),
        Compute(decoder.costing("int"), NOTHING),
    ]
