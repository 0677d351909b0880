"""Moves between registers, and between address spaces (PTX ISA 9.7.9)."""

from typing import Any

from ptxsim.functional.decoding.declaring import lowering
from ptxsim.functional.decoding.decoder import Decoder
from ptxsim.functional.decoding.special import PARAMETERS_START, SHARED_START, reaches_cluster
from ptxsim.functional.isa.integer import INTEGERS
from ptxsim.functional.memory.buffers import LOCAL_REGION, REGION_BITS, SHARED_REGION, region_base
from ptxsim.functional.native.lanes import Lanes, regroup
from ptxsim.functional.state.layouts import RANK_SHIFT
from ptxsim.functional.state.warp import flattened
from ptxsim.ir.operands import Constant, Source, meaning
from ptxsim.ir.ops import Compute, Op
from ptxsim.ptx.syntax import BadStatement, Operand, Symbol, Variable
from ptxsim.ptx.types import B64, PRED, TYPES, U64, Type

SHARED = "shared shared::cta shared::cluster"
_SPACES = f"const global local param param::entry {SHARED}"
_SCALARS = f"pred b16 b32 b64 {INTEGERS} f32 f64"


def same(value: Any) -> Any:
    return value


def repacked(type_: Type, count: int | None, value: Any) -> Any:
    """The bits of a value or a vector as `count` values of a type, or with None as one."""
    if type_.bits == 128:
        return regroup(flattened(value), B64)
    parts = regroup(flattened(value), type_)
    return parts[:count] if count else parts[0]


@lowering("mov.type d, a", type=f"{_SCALARS} b128", cost="move")
def mov(decoder: Decoder, d: Operand, a: Operand) -> Op:
    type_ = decoder.form.type
    targets, sources = decoder.items(d), decoder.items(a)
    if len(targets) == len(sources) == 1:
        return Compute(
            decoder.origin,
            meaning(same),
            [decoder.source(sources[0], type_)],
            decoder.target(targets[0], type_),
        )
    if len(sources) > 1:
        parts = decoder.sources(a, _part_of(type_, len(sources)), len(sources))
        return Compute(decoder.origin, meaning(repacked, type_, None), [parts], decoder.target(d, type_))
    part = _part_of(type_, len(targets))
    cut = meaning(repacked, part, len(targets))
    return Compute(decoder.origin, cut, [decoder.source(a, type_)], decoder.targets(d, part, len(targets)))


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
def mov_vector(decoder: Decoder, d: Operand, a: Operand) -> Op:
    type_, count = decoder.form.type, int(decoder.form.vector[1:])
    return Compute(
        decoder.origin, meaning(same), [decoder.sources(a, type_, count)], decoder.targets(d, type_, count)
    )


def _window_start(decoder: Decoder) -> Source:
    """The generic address of the first byte of the instruction's space."""
    space = decoder.form.space.partition("::")[0]
    if space == "param":
        return decoder.special(PARAMETERS_START, U64)
    starts = {
        "global": 0,
        "const": decoder.program.constants.base,
        "shared": region_base(SHARED_REGION),
        "local": region_base(LOCAL_REGION),
    }
    return Constant(starts[space], U64)


@lowering("cvta{.to}.space.u64 d, a", space=_SPACES, cost="move")
def cvta(decoder: Decoder, d: Operand, a: Operand) -> Op:
    address, target = decoder.source(a, U64), decoder.target(d, U64)
    variable = decoder.names.find(a.name) if isinstance(a, Symbol) else None
    if isinstance(variable, Variable) and variable.space != "reg":
        space = decoder.variable_address(variable)[0]
        if space != decoder.form.space.partition("::")[0] or (decoder.form.to and space != "global"):
            raise BadStatement(
                f"{variable.name} gives an address in .{space} memory, which this cannot convert"
            )
    if decoder.form.space == "global":
        return Compute(decoder.origin, meaning(same), [address], target)
    return Compute(
        decoder.origin, meaning(_rebased, bool(decoder.form.to)), [address, _window_start(decoder)], target
    )


def _rebased(is_from_generic: bool, address: Lanes, start: Lanes) -> Lanes:
    return address - start if is_from_generic else address + start


@lowering("isspacep.space p, a", space=_SPACES)
def isspacep(decoder: Decoder, p: Operand, a: Operand) -> Op:
    space = decoder.form.space
    test, others = _is_in_window, [_window_start(decoder)]
    if space == "global":
        test, others = _is_global, [Constant(decoder.program.constants.base, U64)]
    elif space in ("shared", "shared::cta") and reaches_cluster(decoder.program.module):
        others.append(decoder.special(SHARED_START, U64))
    return Compute(decoder.origin, meaning(test), [decoder.source(a, U64), *others], decoder.target(p, PRED))


def _is_in_window(address: Lanes, start: Lanes, *own: Lanes) -> Lanes:
    if own:
        return address - start >> RANK_SHIFT == own[0] >> RANK_SHIFT
    return address >> REGION_BITS == start >> REGION_BITS


def _is_global(address: Lanes, start: Lanes, *_own: Lanes) -> Lanes:
    """`start` is that of constant memory."""
    region = address >> REGION_BITS
    return (region != SHARED_REGION) & (region != LOCAL_REGION) & ~_is_in_window(address, start)
