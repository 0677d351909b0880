"""Moves between registers, and between address spaces (PTX ISA 9.7.9)."""

from functools import partial

import numpy as np

from ptxsim.functional.forms import lowering
from ptxsim.functional.isa.bitwise import BITS
from ptxsim.functional.isa.integer import INTEGERS
from ptxsim.functional.launch import RANK_SHIFT
from ptxsim.functional.memory import LOCAL_REGION, REGION_BITS, SHARED_REGION, region_base
from ptxsim.functional.operands import Constant, Source, pack, unpack
from ptxsim.functional.ops import Compute, Op
from ptxsim.functional.site import Site
from ptxsim.functional.special import PARAMETERS_START, SHARED_START, reaches_cluster
from ptxsim.ptx.syntax import BadStatement, Operand, Symbol, Variable
from ptxsim.ptx.types import PRED, TYPES, U64, Array, Type

SHARED = "shared shared::cta shared::cluster"
_SPACES = f"const global local param param::entry {SHARED}"
_SCALARS = f"pred {BITS} {INTEGERS} f32 f64"


def _same(value: Array) -> Array:
    return value


@lowering("mov.type d, a", type=f"{_SCALARS} b128", cost="move")
def mov(site: Site, d: Operand, a: Operand) -> Op:
    type_ = site.form.type
    targets, sources = site.items(d), site.items(a)
    if len(targets) == len(sources) == 1:
        return Compute(site.origin, _same, [site.source(sources[0], type_)], site.target(targets[0], type_))
    if len(sources) > 1:
        parts = site.sources(a, _part_of(type_, len(sources)), len(sources))
        return Compute(site.origin, pack, [parts], site.target(d, type_))
    part = _part_of(type_, len(targets))
    cut = partial(unpack, dtype=part.dtype)
    return Compute(site.origin, cut, [site.source(a, type_)], site.targets(d, part, len(targets)))


def _part_of(type_: Type, count: int) -> Type:
    if type_.kind != "b" or count not in (2, 4) or type_.size < count:
        raise BadStatement(f"a {type_} cannot be packed from, or unpacked into, {count} parts")
    return TYPES[f"b{type_.bits // count}"]


@lowering(
    "mov.vector.type d, a",
    vector="v2 v4",
    type=_SCALARS,
    cost="move",
    legal=lambda form: 16 <= form.type.bits <= 128 // int(form.vector[1:]),
)
def mov_vector(site: Site, d: Operand, a: Operand) -> Op:
    type_, count = site.form.type, int(site.form.vector[1:])
    return Compute(site.origin, _same, [site.sources(a, type_, count)], site.targets(d, type_, count))


def _window_start(site: Site) -> Source:
    """The generic address of the first byte of the instruction's space."""
    space = site.form.space.partition("::")[0]
    if space == "param":
        return site.special(PARAMETERS_START, U64)
    starts = {
        "global": 0,
        "const": site.program.constants.base,
        "shared": region_base(SHARED_REGION),
        "local": region_base(LOCAL_REGION),
    }
    return Constant(starts[space], U64)


@lowering("cvta{.to}.space.u64 d, a", space=_SPACES, cost="move")
def cvta(site: Site, d: Operand, a: Operand) -> Op:
    address, target = site.source(a, U64), site.target(d, U64)
    variable = site.names.find(a.name) if isinstance(a, Symbol) else None
    if isinstance(variable, Variable) and variable.space != "reg":
        space = site.variable_address(variable)[0]
        if space != site.form.space.partition("::")[0] or (site.form.to and space != "global"):
            raise BadStatement(
                f"{variable.name} gives an address in .{space} memory, which this cannot convert"
            )
    if site.form.space == "global":
        return Compute(site.origin, _same, [address], target)
    return Compute(
        site.origin, np.subtract if site.form.to else np.add, [address, _window_start(site)], target
    )


@lowering("isspacep.space p, a", space=_SPACES)
def isspacep(site: Site, p: Operand, a: Operand) -> Op:
    others = [SHARED_REGION, LOCAL_REGION, site.program.constants.base >> REGION_BITS]

    def is_in_space(address: Array, start: Array, own: Array | None = None) -> Array:
        if site.form.space == "global":
            return ~np.isin(address >> REGION_BITS, others)
        if own is not None:
            return np.asarray(address - start >> RANK_SHIFT == own >> RANK_SHIFT)
        return np.asarray(address >> REGION_BITS == start >> REGION_BITS)

    sources = [site.source(a, U64), _window_start(site)]
    if site.form.space in ("shared", "shared::cta") and reaches_cluster(site.program.module):
        sources.append(site.special(SHARED_START, U64))
    return Compute(site.origin, is_in_space, sources, site.target(p, PRED))
