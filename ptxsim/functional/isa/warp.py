"""Collectives: instructions that combine the values of a warp's lanes (PTX ISA 9.7.9.6, 9.7.13).

`group` holds, for each lane, the mask of the lanes that take part with it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ptxsim.functional.batch import Batch
from ptxsim.functional.forms import Form, Function, bind, lowering
from ptxsim.functional.isa.atomic import UFUNCS
from ptxsim.functional.lanes import ALL_LANES, LANE, LANE_BIT, lowest_lane, spread, to_masks
from ptxsim.functional.meetings import Collective
from ptxsim.functional.ops import Action, Op
from ptxsim.functional.site import Site
from ptxsim.ptx.syntax import Operand
from ptxsim.ptx.types import B32, Array

_SOURCE_LANES: dict[str, Callable[[Array, Array, Array], Array]] = {
    "up": lambda lane, b, segment: lane - b,
    "down": lambda lane, b, segment: lane + b,
    "bfly": lambda lane, b, segment: lane ^ b,
    "idx": lambda lane, b, segment: lane & segment | b & ~segment,
}


def collective(syntax: str, cost: str = "shuffle", **options: Any) -> Callable[[Function], Function]:
    """Declare a form whose last operand is the member mask."""

    def lower(function: Callable[..., Any], site: Site, *operands: Operand) -> Op:
        target, (*sources, members) = bind(site, operands)
        op = Collective(site.origin, site.origin.instruction.name, members, sources, target)
        op.function = partial(function, site.form)
        return op

    def declare(function: Function) -> Function:
        lowering(f"{syntax}, members:b32", cost=cost, **options)(partial(lower, function))
        return function

    return declare


@collective("shfl.sync.mode.type d|p?, a, b, c", mode=" ".join(_SOURCE_LANES), type="b32")
def shfl(form: Form, a: Array, b: Array, c: Array, group: Array) -> tuple[Array, Array]:
    """Reading a lane that takes no part is undefined, and gives 0."""
    lane, b, c = LANE.view(np.int32), b.view(np.int32) & 31, c.view(np.int32)
    segment = c >> 8 & 31
    bound = lane & segment | c & 31 & ~segment
    source = _SOURCE_LANES[form.mode](lane, b, segment)
    in_range = source >= bound if form.mode == "up" else source <= bound
    source = np.where(in_range, source, lane)
    a = spread(a, len(group))
    value = a.take(source, axis=1) if source.ndim == 1 else np.take_along_axis(a, source, axis=1)
    if group.min() != ALL_LANES:
        value = value * ((group | LANE_BIT) >> source.view(np.uint32) & 1)
    return value, in_range


@collective("vote.sync.ballot.b32 d:b32, a:pred", cost="int")
def ballot(form: Form, a: Array, group: Array) -> Array:
    return to_masks(a)[:, None] & group


@collective("vote.sync.mode.type d, a", mode="all any uni", type="pred", cost="int")
def vote(form: Form, a: Array, group: Array) -> Array:
    ayes = ballot(form, a, group)
    if form.mode == "any":
        return ayes != 0
    return ayes == group if form.mode == "all" else (ayes == group) | (ayes == 0)


@collective("match.any.sync.type d:b32, a", type="b32 b64")
def match_any(form: Form, a: Array, group: Array) -> Array:
    a = spread(a, len(group))
    return to_masks(a[:, :, None] == a[:, None, :]).reshape(a.shape) & group


@collective("match.all.sync.type d|p?:b32, a", type="b32 b64")
def match_all(form: Form, a: Array, group: Array) -> tuple[Array, Array]:
    all_match = match_any(form, a, group) == group
    return group * all_match, all_match


@collective("redux.sync.op.type d, a", op="add min max", type="u32 s32", since=80)
@collective("redux.sync.op.type d, a", op="and or xor", type="b32", since=80)
def redux(form: Form, a: Array, group: Array) -> Array:
    extremes = np.iinfo(a.dtype)
    neutral = {"min": extremes.max, "max": extremes.min, "and": extremes.max}.get(form.op, 0)
    terms = np.where(group[..., None] & LANE_BIT != 0, spread(a, len(group))[:, None, :], neutral)
    return UFUNCS[form.op].reduce(terms, axis=-1, dtype=a.dtype)


@collective("elect.sync d|p:u32", since=90, cost="int")
def elect(form: Form, group: Array) -> tuple[Array, Array]:
    leader = lowest_lane(group)
    return leader, leader == LANE


@lowering("activemask.b32 d")
def activemask(site: Site, d: Operand) -> Op:
    def lanes_here(op: Op, batch: Batch, active: Array | None) -> Array:
        return batch.masks(active)[:, None]

    return Action(site.origin, lanes_here, target=site.target(d, B32))
