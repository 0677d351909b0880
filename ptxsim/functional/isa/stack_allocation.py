"""Stack memory whose size is known only at run time (PTX ISA 9.7.17)."""

from ptxsim.functional.decoding.declaring import lowering
from ptxsim.functional.decoding.decoder import Decoder
from ptxsim.functional.native.across import flags_of
from ptxsim.functional.native.lanes import Lanes, minimum, select
from ptxsim.functional.state.calls import MAX_LOCAL_BYTES, raised_tops
from ptxsim.functional.state.warp import Warp
from ptxsim.ir.operands import Constant, meaning
from ptxsim.ir.ops import Action, Op
from ptxsim.ptx.constants import integer
from ptxsim.ptx.syntax import BadStatement, Operand
from ptxsim.ptx.types import U32, U64

_LEAST_ALIGNMENT = 8
_GREATEST_ALIGNMENT = 1 << 23


def _set_top(warp: Warp, top: Lanes) -> None:
    warp.state.top = select(flags_of(warp.lanes), top.to(U32), warp.state.top)


def _allocate(warp: Warp, size: Lanes, alignment: Lanes) -> Lanes:
    size = minimum(size.to(U64), MAX_LOCAL_BYTES + 1)
    starts = raised_tops(warp, size, alignment)
    _set_top(warp, starts + size)
    return starts


@lowering("alloca.type pointer, size, alignment?", type="u32 u64")
def alloca(decoder: Decoder, pointer: Operand, size: Operand, alignment: Operand = _LEAST_ALIGNMENT) -> Op:
    boundary, type_ = integer(alignment), decoder.form.type
    if boundary.bit_count() != 1 or not 0 < boundary <= _GREATEST_ALIGNMENT:
        raise BadStatement(f"the alignment must be a power of two up to {_GREATEST_ALIGNMENT}")
    sources = [decoder.source(size, type_), Constant(max(boundary, _LEAST_ALIGNMENT), U64)]
    return Action(decoder.origin, meaning(_allocate), sources, decoder.target(pointer, type_))


def _top(warp: Warp) -> Lanes:
    return warp.state.top


@lowering("stacksave.type d", type="u32 u64", cost="move")
def stacksave(decoder: Decoder, d: Operand) -> Op:
    return Action(decoder.origin, meaning(_top), target=decoder.target(d, decoder.form.type))


def _restore(warp: Warp, saved: Lanes, frame_size: Lanes) -> None:
    top = saved.to(U64)
    is_wrong = (top < warp.state.frame.to(U64) + frame_size) | (top > warp.context.local_stride)
    warp.refuse(is_wrong, "trap", "restores a stack pointer that stacksave did not give in this call")
    _set_top(warp, top)


@lowering("stackrestore.type a", type="u32 u64", cost="move")
def stackrestore(decoder: Decoder, a: Operand) -> Op:
    sources = [decoder.source(a, decoder.form.type), Constant(decoder.frame.routine.frame_size, U64)]
    return Action(decoder.origin, meaning(_restore), sources)
