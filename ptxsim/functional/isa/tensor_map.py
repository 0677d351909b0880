"""Making tensor maps on the device (PTX ISA 9.7.9.28 and 9.7.13.16)."""

from typing import Any

from ptxsim.common.arrays import offset_of
from ptxsim.config.features import Feature, first_with
from ptxsim.events.records import NOTICE
from ptxsim.functional.decoding.declaring import lowering
from ptxsim.functional.decoding.decoder import Decoder
from ptxsim.functional.isa.load_store import SCOPES
from ptxsim.functional.isa.movement import repacked
from ptxsim.functional.memory.requests import load_op, store_op
from ptxsim.functional.native.lanes import LANE, Lanes, regroup
from ptxsim.functional.state.warp import Warp, notice
from ptxsim.functional.units.tensor_maps import (
    ATOMS,
    ELEMENT_TYPES,
    FIELDS,
    MAP_BYTES,
    MAX_RANK,
    NARROW_TYPES,
    SWIZZLES,
)
from ptxsim.ir.convergence import WarpBarrier
from ptxsim.ir.memory_ops import Load, MapAcquire, MapRelease, Store
from ptxsim.ir.operands import Constant, Derived, Sources, meaning
from ptxsim.ir.ops import Op
from ptxsim.ptx.constants import integer
from ptxsim.ptx.syntax import BadStatement, Operand
from ptxsim.ptx.types import B32, TYPES, U32, U64

_CHOICES = {
    "elemtype": len(ELEMENT_TYPES),
    "interleave_layout": 3,
    "swizzle_mode": len(SWIZZLES),
    "fill_mode": 2,
}
_OPTIONS: dict[str, Any] = {"space": "global shared::cta", "cost": "memory", "needs": Feature.TMA}
_ON_BLACKWELL: dict[str, Any] = _OPTIONS | {"needs": Feature.NARROW_FLOATS}
_REPLACE = "tensormap.replace.tile.field{.space}.b1024.type [map]"


def _displaced(address: Lanes, offset: Lanes) -> Lanes:
    return address + offset.to(address.type)


def _own_word(address: Lanes) -> Lanes:
    return _displaced(address, LANE * B32.size)


def _as_words(size: int, value: Lanes) -> list[Lanes]:
    return regroup([value.to(TYPES[f"b{8 * size}"])], B32)


@lowering(f"{_REPLACE}, value", field="global_address", type="b64", **_OPTIONS)
@lowering(f"{_REPLACE}, value", field=" ".join(["rank", *_CHOICES]), type="b32", **_OPTIONS)
@lowering(f"{_REPLACE}, value", field="swizzle_atomicity", type="b32", **_ON_BLACKWELL)
@lowering(f"{_REPLACE}, axis, value", field="global_stride", type="b64", **_OPTIONS)
@lowering(f"{_REPLACE}, axis, value", field="box_dim global_dim element_stride", type="b32", **_OPTIONS)
def replace(decoder: Decoder, map_: Operand, *rest: Operand) -> Op:
    form, axis, value = decoder.form, integer(rest[0]) if len(rest) > 1 else 0, rest[-1]
    if not 0 <= axis < MAX_RANK:
        raise BadStatement(f"a tensor map has no dimension {axis}")
    if form.field in _CHOICES and not 0 <= integer(value) < _CHOICES[form.field]:
        raise BadStatement(f".{form.field} must be from 0 to {_CHOICES[form.field] - 1}")
    if form.field == "swizzle_atomicity" and integer(value) not in ATOMS:
        raise BadStatement(f"only the atomicities {list(ATOMS)} are supported")
    is_narrow = form.field == "elemtype" and ELEMENT_TYPES[integer(value)] in NARROW_TYPES
    if is_narrow and not decoder.program.machine.has(Feature.NARROW_FLOATS):
        raise BadStatement(f"elements of under 8 bits need sm_{first_with(Feature.NARROW_FLOATS)}")
    if form.field == "interleave_layout" and integer(value):
        raise BadStatement("interleaved layouts are not supported")
    size, (space, start) = FIELDS[form.field].base.itemsize, decoder.address(map_, form.space)
    address = Derived(meaning(_displaced), start, Constant(offset_of(FIELDS, form.field) + axis * size, U32))
    words = Derived(meaning(_as_words, size), decoder.source(value, form.type))
    return store_op(Store, decoder.origin, (space, address), size, words)


def _check_size(size: Operand) -> None:
    if integer(size) != MAP_BYTES:
        raise BadStatement(f"a tensor map has {MAP_BYTES} bytes, not {integer(size)}")


@lowering(
    "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.scope.sync.aligned "
    "[to], [from], size",
    scope=SCOPES,
    cost="memory",
    needs=Feature.TMA,
)
def publish(decoder: Decoder, to: Operand, from_: Operand, size: Operand) -> list[Op]:
    """Each lane copies a word."""
    _check_size(size)
    word = decoder.temporary(B32)
    source = Derived(meaning(_own_word), decoder.address(from_, "shared")[1])
    destination = Derived(meaning(_own_word), decoder.address(to, "global")[1])
    before, after = (WarpBarrier(decoder.costing("int"), decoder.origin.instruction) for _ in range(2))
    return [
        before,
        load_op(Load, decoder.origin, ("shared", source), B32.size, word, meaning(repacked, B32, None)),
        store_op(Store, decoder.origin, ("global", destination), B32.size, Sources([word])),
        after,
        release(decoder),
    ]


@lowering("fence.proxy.tensormap::generic.release.scope", scope=SCOPES, cost="fence", needs=Feature.TMA)
def release(decoder: Decoder) -> Op:
    return MapRelease(decoder.costing("fence"), meaning(notice))


@lowering(
    "fence.proxy.tensormap::generic.acquire.scope [map], size", scope=SCOPES, cost="fence", needs=Feature.TMA
)
def acquire(decoder: Decoder, map_: Operand, size: Operand) -> Op:
    _check_size(size)
    return MapAcquire(decoder.origin, meaning(_notice_of_map), decoder.address(map_, None)[1])


def _notice_of_map(warp: Warp, address: Lanes) -> None:
    warp.make_room_in_log()
    with warp.logging(NOTICE) as event:
        event.detail, event.offsets = 0, address.bits.to(U64)
