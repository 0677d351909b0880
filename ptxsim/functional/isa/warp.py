"""Collectives: instructions that combine the values of a warp's lanes (PTX ISA 9.7.9.6, 9.7.13).

`group` holds, for each lane, the mask of the lanes that take part with it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from ptxsim.config.features import Feature
from ptxsim.functional.decoding.declaring import Function, bind, lowering
from ptxsim.functional.decoding.decoder import Decoder
from ptxsim.functional.decoding.forms import Form, form_with
from ptxsim.functional.native.across import in_lane, mask_of, reduce, shuffle
from ptxsim.functional.native.lanes import LANE, Lanes, constant, is_nan, select, trailing_zeros
from ptxsim.functional.native.statements import Variable, loop
from ptxsim.functional.rounding import canonical
from ptxsim.functional.state.warp import Warp
from ptxsim.ir.convergence import Collective
from ptxsim.ir.operands import meaning
from ptxsim.ir.ops import Action, Op
from ptxsim.ptx.syntax import Operand
from ptxsim.ptx.types import B32, F32, S32

_SOURCE_LANES: dict[str, Callable[[Lanes, Lanes, Lanes], Lanes]] = {
    "up": lambda lane, b, segment: lane - b,
    "down": lambda lane, b, segment: lane + b,
    "bfly": lambda lane, b, segment: lane ^ b,
    "idx": lambda lane, b, segment: lane & segment | b & ~segment,
}


def _among_members(
    function: Callable[..., Any], form: Form, _warp: Warp, group: Lanes, *operands: Lanes
) -> Any:
    return function(form, *operands, group)


def collective(syntax: str, cost: str = "shuffle", **options: Any) -> Callable[[Function], Function]:
    """Declare a form whose last operand is the member mask."""

    def lower(function: Callable[..., Any], decoder: Decoder, *operands: Operand) -> Op:
        target, (*sources, members) = bind(decoder, operands)
        combine = meaning(_among_members, function, decoder.form)
        return Collective(decoder.origin, decoder.origin.instruction.name, combine, members, sources, target)

    def declare(function: Function) -> Function:
        lowering(f"{syntax}, members:b32", cost=cost, **options)(partial(lower, function))
        return function

    return declare


def _by_value(values: Lanes, result: Callable[[Lanes], Lanes], zero: Lanes) -> Lanes:
    """In each lane, the `result` of its value. Few of them differ, as a rule."""
    if values.width == 1:
        return result(values)
    left, results = Variable(constant(-1, B32)), Variable(zero.spread())
    with loop() as leave_if:
        value = in_lane(values, trailing_zeros(left.value))
        results.value = select(values == value, result(value), results.value)
        left.value &= ~mask_of(values == value)
        leave_if(left.value == 0)
    return results.value


@collective("shfl.sync.mode.type d|p?, a, b, c", mode=" ".join(_SOURCE_LANES), type="b32")
def shfl(form: Form, a: Lanes, b: Lanes, c: Lanes, group: Lanes) -> tuple[Lanes, Lanes]:
    """Reading a lane that takes no part is undefined, and gives 0."""
    lane, b, c = LANE.signed, b.signed & 31, c.signed
    segment = c >> 8 & 31
    bound = lane & segment | c & 31 & ~segment
    source = _SOURCE_LANES[form.mode](lane, b, segment)
    in_range = source >= bound if form.mode == "up" else source <= bound
    source = select(in_range, source, lane)
    takes_part = (group >> source & 1 != 0) | (source == lane)
    return select(takes_part, shuffle(a, source), 0), in_range


@collective("vote.sync.ballot.b32 d:b32, a:pred", cost="int")
def ballot(form: Form, a: Lanes, group: Lanes) -> Lanes:
    return mask_of(a) & group


@collective("vote.sync.mode.type d, a", mode="all any uni", type="pred", cost="int")
def vote(form: Form, a: Lanes, group: Lanes) -> Lanes:
    ayes = ballot(form, a, group)
    if form.mode == "any":
        return ayes != 0
    return ayes == group if form.mode == "all" else (ayes == group) | (ayes == 0)


@collective("match.any.sync.type d:b32, a", type="b32 b64")
def match_any(form: Form, a: Lanes, group: Lanes) -> Lanes:
    return _by_value(a, lambda value: mask_of(a == value), constant(0, B32)) & group


@collective("match.all.sync.type d|p?:b32, a", type="b32 b64")
def match_all(form: Form, a: Lanes, group: Lanes) -> tuple[Lanes, Lanes]:
    all_match = match_any(form, a, group) == group
    return select(all_match, group, 0), all_match


@collective("redux.sync.op.type d, a", op="add min max", type="u32 s32", needs=Feature.REDUX)
@collective("redux.sync.op.type d, a", op="and or xor", type="b32", needs=Feature.REDUX)
def redux(form: Form, a: Lanes, group: Lanes) -> Lanes:
    least, most = form.type.range
    neutral = {"min": most, "max": least, "and": most}.get(form.op, 0)

    def total(members: Lanes) -> Lanes:
        return reduce(form.op, select(members >> LANE & 1 != 0, a, neutral))

    return _by_value(group, total, constant(0, form.type))


@collective("redux.sync.op{.abs}{.NaN}.type d, a", op="min max", type="f32", needs=Feature.FLOAT_REDUX)
def float_redux(form: Form, a: Lanes, group: Lanes) -> Lanes:
    """As integers in the same order, with a NaN at whichever end makes it win or lose."""

    def reordered(bits: Lanes) -> Lanes:
        return bits ^ bits >> 31 & S32.range[1]

    nan = S32.range[(form.op == "max") == bool(form.NaN)]
    keys = select(is_nan(a), nan, reordered((abs(a) if form.abs else a).signed))
    return canonical(reordered(redux(form_with("redux", op=form.op, type=S32), keys, group)).view(F32))


@collective("elect.sync d|p:u32", needs=Feature.ELECT, cost="int")
def elect(form: Form, group: Lanes) -> tuple[Lanes, Lanes]:
    leader = trailing_zeros(group) & 31
    return leader, leader == LANE


def _lanes_here(warp: Warp) -> Lanes:
    return warp.lanes


@lowering("activemask.b32 d")
def activemask(decoder: Decoder, d: Operand) -> Op:
    return Action(decoder.origin, meaning(_lanes_here), target=decoder.target(d, B32))
