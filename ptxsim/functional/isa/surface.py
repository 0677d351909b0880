"""suld, sust and sured (PTX ISA 9.7.11). Each finds an address, and is then an access to global memory."""

from dataclasses import replace
from typing import Any

from ptxsim.functional.decoding.declaring import lowering
from ptxsim.functional.decoding.decoder import Decoder
from ptxsim.functional.decoding.forms import Form
from ptxsim.functional.isa.atomic import rule_for
from ptxsim.functional.isa.load_store import access_size, data_source, data_target, vector_length
from ptxsim.functional.isa.movement import same
from ptxsim.functional.isa.texture import object_and_place
from ptxsim.functional.memory.requests import Place, atomic_op, load_op, store_op
from ptxsim.functional.native.lanes import Lanes, clamp, constant, select
from ptxsim.functional.state.warp import Warp
from ptxsim.functional.units.textures.addressing import Level
from ptxsim.functional.units.textures.objects import Record
from ptxsim.ir.memory_ops import Atomic, Load, Store
from ptxsim.ir.operands import Constant, Derived, Sink, Sources, meaning
from ptxsim.ir.ops import Action, Compute, Op, Ordering, Origin
from ptxsim.ptx.syntax import Operand
from ptxsim.ptx.types import B32, S32, U64

_OPTIONS: dict[str, Any] = {"geometry": "1d 2d 3d a1d a2d", "outside": "trap clamp zero", "cost": "memory"}
_TRANSFERS: dict[str, Any] = _OPTIONS | {
    "vector": "v2 v4",
    "type": "b8 b16 b32 b64",
    "legal": lambda form: access_size(form) <= 16,
}
_REDUCED = {"add": "u32 u64 s32", "min max": "u32 s32 u64 s64", "and or": "b32"}


def _address(form: Form, warp: Warp, handle: Lanes, layer: Lanes, place: list[Lanes]) -> Lanes:
    """0 for an access that is dropped."""
    record, size = Record.of(warp, handle, "surface"), access_size(form)
    level, given = Level(record, constant(0, S32)), [layer.view(S32), *place]
    ends = [record.field("layers"), (level.row_bytes.view(S32) & -size) - size + 1, *level.sizes[1:]]
    inside, is_outside = [], ends[1] < 1
    for name, each, end in zip(("layer", "byte", "row", "plane"), given, ends, strict=False):
        inside.append(clamp(each, 0, end - 1))
        is_outside |= inside[-1] != each
        if form.outside == "trap":
            problem = f"names {name} {{}} of a surface, where the last that it may name is {{}}"
            warp.refuse(each < 0, "out-of-bounds", f"names {name} -{{}} of a surface", -each)
            warp.refuse(each >= end, "out-of-bounds", problem, each, end - 1)
    address = level.address(inside[0], inside[1], inside[2:])
    return select(is_outside, 0, address) if form.outside == "zero" else address


def _is_made(address: Lanes, guard: Lanes | None = None) -> Lanes:
    return address != 0 if guard is None else (address != 0) & guard


def _located(decoder: Decoder, a: Operand) -> tuple[Op, Origin, Place]:
    """The op that finds the place, and the origin of the access."""
    address = decoder.temporary(U64)
    op = Action(
        decoder.costing("int"), meaning(_address, decoder.form), object_and_place(decoder, a, S32), address
    )
    guard = Derived(meaning(_is_made), address, *filter(None, [decoder.origin.guard]))
    return op, replace(decoder.origin, guard=guard), ("global", address)


@lowering("suld.b.geometry{.cop}{.vector}.type.outside d, [a]", cop="ca cg cs cv", **_TRANSFERS)
def load(decoder: Decoder, d: Operand, a: Operand) -> list[Op]:
    (locate, origin, place), (target, unpack) = _located(decoder, a), data_target(decoder, d)
    zeros = Sources([Constant(0, B32)] * 4)
    clear = Compute(decoder.costing("none"), unpack, [zeros], target)
    op = load_op(Load, origin, place, access_size(decoder.form), target, unpack)
    op.element_size = access_size(decoder.form) // vector_length(decoder.form)
    return [locate, clear, op]


@lowering("sust.b.geometry{.cop}{.vector}.type.outside [a], c", cop="wb cg cs wt", **_TRANSFERS)
def store(decoder: Decoder, a: Operand, c: Operand) -> list[Op]:
    locate, origin, place = _located(decoder, a)
    return [locate, store_op(Store, origin, place, access_size(decoder.form), data_source(decoder, c))]


def reduction(decoder: Decoder, a: Operand, c: Operand) -> list[Op]:
    form, (locate, origin, place) = decoder.form, _located(decoder, a)
    data, rule = [data_source(decoder, c)], rule_for(form.op, form.type, "global")
    op = atomic_op(
        Atomic, origin, place, form.type.size, data, rule, Sink(), meaning(same), Ordering("relaxed", "gpu")
    )
    op.operation, op.is_integer_sum = form.op, form.op == "add"
    return [locate, op]


for _ops, _types in _REDUCED.items():
    _choices: dict[str, Any] = _OPTIONS | {"geometry": "1d 2d 3d", "op": _ops, "type": _types}
    lowering("sured.b.op.geometry.type.outside [a], c", **_choices)(reduction)
