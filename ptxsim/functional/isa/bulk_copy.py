"""Bulk and tensor copies, st.async and red.async (PTX ISA 9.7.9.12, 9.7.9.25 and 9.7.13.7)."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

from ptxsim.config.features import Feature
from ptxsim.events.records import WRITES
from ptxsim.functional.decoding.declaring import lowering
from ptxsim.functional.decoding.decoder import Decoder
from ptxsim.functional.decoding.forms import Form
from ptxsim.functional.decoding.special import PARAMETERS_START
from ptxsim.functional.isa.async_copy import groups_spared
from ptxsim.functional.isa.atomic import rule_for
from ptxsim.functional.isa.load_store import access_size, data_source
from ptxsim.functional.memory.mbarriers import only_checking, require_shared
from ptxsim.functional.memory.requests import Access, Words, request
from ptxsim.functional.native.lanes import Lanes
from ptxsim.functional.state.mbarrier_word import MBARRIER_BYTES
from ptxsim.functional.state.warp import Warp, notice, to_host
from ptxsim.functional.units.bulk_copies import BulkPlanner, LinearPlanner, Route, StorePlanner, TensorPlanner
from ptxsim.functional.units.tensor_maps import CHUNK, GATHERED_ROWS
from ptxsim.functional.units.transfers import Reduction
from ptxsim.ir.bulk_copies import AsyncStore, BulkCopy, BulkGroup
from ptxsim.ir.operands import Constant, Derived, Source, meaning
from ptxsim.ir.ops import NOTHING, Compute, Op
from ptxsim.ptx.syntax import Address, BadStatement, Operand
from ptxsim.ptx.types import TYPES, U32, U64, Type

# The types that each reduction takes, by where it goes.
_TO_SHARED = {"add": "u32 s32 u64", "min max": "u32 s32", "inc dec": "u32", "and or xor": "b32"}
_TO_GLOBAL = {
    "add": "u32 s32 u64 f32 f64 f16 bf16",
    "min max": "u32 s32 u64 s64 f16 bf16",
    "inc dec": "u32",
    "and or xor": "b32 b64",
}
_OPTIONS: dict[str, Any] = {
    "signal": "mbarrier::complete_tx::bytes",
    "hint": "L2::cache_hint",
    "multicast": "multicast::cluster",
    "rank": "1d 2d 3d 4d 5d",
    "op": " ".join(_TO_GLOBAL),
    "cost": "memory",
    "needs": Feature.TMA,
}
_LOAD: dict[str, Any] = _OPTIONS | {
    "to": "shared::cta shared::cluster",
    "from": "global",
    "legal": lambda form: form.to == "shared::cluster" or not form.multicast,
}
_PAIRED_LOAD: dict[str, Any] = _LOAD | {"group": "cta_group::1 cta_group::2", "needs": Feature.TMA_FOR_PAIRS}
_STORE: dict[str, Any] = _OPTIONS | {"to": "global", "from": "shared::cta"}
_SEND: dict[str, Any] = _OPTIONS | {"to": "shared::cluster", "from": "shared::cta"}
_REDUCED_TYPES = "b32 b64 u32 s32 u64 s64 f16 bf16 f32 f64"


def _reduces(table: dict[str, str], op: str, type_: Type) -> bool:
    return any(op in ops.split() and type_.name in types.split() for ops, types in table.items())


def _is_global_reduction(form: Form) -> bool:
    needs_noftz = form.op == "add" and form.type.bits == 16
    return _reduces(_TO_GLOBAL, form.op, form.type) and bool(form.noftz) == needs_noftz


def _reduction(op: str, type_: Type, space: str) -> Reduction:
    return Reduction(type_.size, rule_for(op, type_, space))


def _route(decoder: Decoder) -> Route:
    form, name = decoder.form, decoder.origin.instruction.name
    to, from_ = form.to, getattr(form, "from")
    if name.find(f".{to}") > name.find(f".{from_}"):
        raise BadStatement(f"with this way to complete, the spaces must be .{to}.{from_}")
    return Route(to, from_, bool(form.multicast), form.group == "cta_group::2")


def _copy(decoder: Decoder, planner: BulkPlanner, sources: Sequence[Source], rest: Sequence[Operand]) -> Op:
    """`rest` has the mbarrier, the mask and the cache policy, where the modifiers ask for them."""
    form = decoder.form
    needed = bool(form.signal) + bool(form.multicast)
    if not needed <= len(rest) <= needed + bool(form.hint):
        raise BadStatement("a mask goes with .multicast::cluster, and a cache policy with .L2::cache_hint")
    mbarrier = decoder.address(rest[0], form.to)[1] if form.signal else Constant(0, U32)
    mask = decoder.source(rest[1], TYPES["b16"]) if form.multicast else Constant(0, U32)
    op = BulkCopy(decoder.origin, meaning(to_host), [mbarrier, mask, *sources])
    op.host = planner.start
    return op


@lowering(
    "cp.async.bulk.to.from.signal{.multicast}{.hint} [to], [from], size, [mbar], mask?, policy?", **_LOAD
)
@lowering("cp.async.bulk.to.from.signal [to], [from], size, [mbar]", **_SEND)
@lowering("cp.async.bulk.to.from.bulk_group{.hint} [to], [from], size, policy?", **_STORE)
@lowering(
    "cp.reduce.async.bulk.to.from.signal.op.type [to], [from], size, [mbar]",
    type=_REDUCED_TYPES,
    legal=lambda form: _reduces(_TO_SHARED, form.op, form.type),
    **_SEND,
)
@lowering(
    "cp.reduce.async.bulk.to.from.bulk_group{.hint}.op{.noftz}.type [to], [from], size, policy?",
    type=_REDUCED_TYPES,
    legal=_is_global_reduction,
    **_STORE,
)
def linear_copy(decoder: Decoder, to: Operand, from_: Operand, size: Operand, *rest: Operand) -> Op:
    form = decoder.form
    if isinstance(size, int) and size % CHUNK:
        raise BadStatement(f"the size of a bulk copy must be a multiple of {CHUNK}, not {size}")
    (space, destination), (_, source) = (
        decoder.address(to, form.to),
        decoder.address(from_, getattr(form, "from")),
    )
    planner = LinearPlanner(_route(decoder), _reduction(form.op, form.type, space) if form.op else None)
    return _copy(decoder, planner, [destination, source, decoder.source(size, U32)], rest)


def _generic(address: Lanes, window: Lanes) -> Lanes:
    return address.to(U64) + window


def _box(decoder: Decoder, operand: Operand) -> tuple[Source, Sequence[Source]]:
    """From `[map, {x, y}]`, the map's generic address and the coordinates."""
    if not isinstance(operand, Address) or len(operand.items) != 2:
        raise BadStatement("a tensor map and coordinates are needed here, as in [map, {x, y}]")
    space, address = decoder.address(Address(operand.items[:1]), None)
    if space == "param":
        address = Derived(meaning(_generic), address, decoder.special(PARAMETERS_START, U64))
    elif space == "const":
        address = Derived(meaning(_generic), address, Constant(decoder.program.constants.base, U64))
    elif space not in ("global", "generic"):
        raise BadStatement(f"a tensor map cannot be used from .{space} memory")
    count = 1 + GATHERED_ROWS if "::" in (decoder.form.mode or "") else int(decoder.form.rank[0])
    return address, decoder.sources(operand.items[1], TYPES["s32"], count).items


def _planner(decoder: Decoder, extent_count: int) -> TensorPlanner:
    form = decoder.form
    reduction_for = partial(_tensor_reduction, form.op) if form.op else None
    return TensorPlanner(_route(decoder), form.mode or "tile", int(form.rank[0]), extent_count, reduction_for)


def _in_modes(modes: str, options: dict[str, Any]) -> dict[str, Any]:
    def is_legal(form: Form) -> bool:
        ranks = {"tile": "12345", "im2c": "345"}[(form.mode or "tile")[:4]]
        is_listed = "::" in (form.mode or "")
        return form.rank[0] in ("2" if is_listed else ranks) and options.get("legal", bool)(form)

    def needs(form: Form) -> Feature:
        if "::" not in (form.mode or ""):
            return Feature(options["needs"])
        return Feature(
            options["needs"] | (Feature.TMA_GATHERS if form.to == "shared::cta" else Feature.TMA_FOR_PAIRS)
        )

    return options | {"mode": modes, "legal": is_legal, "needs": needs}


_LOAD_MODES = "tile tile::gather4 im2col"


@cache
def _tensor_reduction(op: str, type_: Type) -> Reduction | None:
    if op in ("and", "or", "xor") and not type_.is_float:
        type_ = type_.raw
    return _reduction(op, type_, "global") if _reduces(_TO_GLOBAL, op, type_) else None


@lowering(
    "cp.async.bulk.tensor.rank.to.from{.mode}.signal{.multicast}{.hint} "
    "[to], [box], [mbar], offsets?, mask?, policy?",
    **_in_modes(_LOAD_MODES, _LOAD),
)
@lowering(
    "cp.async.bulk.tensor.rank.to.from{.mode}.signal{.multicast}.group{.hint} "
    "[to], [box], [mbar], offsets?, mask?, policy?",
    **_in_modes(_LOAD_MODES, _PAIRED_LOAD),
)
def tensor_load(decoder: Decoder, to: Operand, box: Operand, mbarrier: Operand, *rest: Operand) -> Op:
    map_, extents = _box(decoder, box)
    if decoder.form.mode == "im2col":
        if not rest:
            raise BadStatement("the offsets that .im2col needs are missing")
        extents, rest = [*extents, *decoder.sources(rest[0], TYPES["u16"], len(extents) - 2).items], rest[1:]
    destination = decoder.address(to, decoder.form.to)[1]
    return _copy(decoder, _planner(decoder, len(extents)), [destination, map_, *extents], [mbarrier, *rest])


@lowering(
    "cp.async.bulk.tensor.rank.to.from{.mode}.bulk_group{.hint} [box], [from], policy?",
    **_in_modes("tile tile::scatter4 im2col_no_offs", _STORE),
)
@lowering(
    "cp.reduce.async.bulk.tensor.rank.to.from.op{.mode}.bulk_group{.hint} [box], [from], policy?",
    **_in_modes("tile im2col_no_offs", _STORE),
)
def tensor_store(decoder: Decoder, box: Operand, from_: Operand, *rest: Operand) -> Op:
    map_, corner = _box(decoder, box)
    return _copy(
        decoder, _planner(decoder, len(corner)), [map_, decoder.address(from_, "shared")[1], *corner], rest
    )


@lowering("cp.async.bulk.prefetch.L2.global{.hint} [a], size, policy?", **_OPTIONS)
@lowering(
    "cp.async.bulk.prefetch.tensor.rank.L2.global{.mode}{.hint} [box], offsets?, policy?",
    **_in_modes(_LOAD_MODES, _OPTIONS),
)
def prefetch(decoder: Decoder, a: Operand, *_rest: Operand) -> Op:
    """A GPU is free to ignore these, and this one does."""
    address = _box(decoder, a)[0] if decoder.form.tensor else decoder.address(a, "global")[1]
    return Compute(decoder.origin, NOTHING, [address])


@lowering("cp.async.bulk.commit_group", needs=Feature.TMA)
def commit_group(decoder: Decoder) -> Op:
    return BulkGroup(decoder.origin, meaning(notice))


@lowering("cp.async.bulk.wait_group{.read} spared", needs=Feature.TMA)
def wait_group(decoder: Decoder, spared: Operand) -> Op:
    return BulkGroup(decoder.origin, meaning(notice), groups_spared(spared), bool(decoder.form.read))


@lowering(
    "st.async{.strength}{.space}.signal{.vector}.type [a], b, [mbar]",
    strength="weak cluster",
    space="shared::cluster",
    vector="v2 v4",
    type="b32 b64 u32 u64 s32 s64 f32 f64",
    legal=lambda form: access_size(form) <= CHUNK,
    **_OPTIONS,
)
@lowering(
    "red.async.relaxed.cluster{.space}.signal.op.type [a], b, [mbar]",
    space="shared::cluster",
    type=_REDUCED_TYPES,
    legal=lambda form: _reduces(_TO_SHARED | {"add": "u32 s32 u64 s64"}, form.op, form.type),
    **_OPTIONS,
)
def async_store(decoder: Decoder, a: Operand, b: Operand, mbarrier: Operand) -> Op:
    form, size = decoder.form, access_size(decoder.form)
    (space, address), (signalled_space, signalled) = (decoder.address(at, form.space) for at in (a, mbarrier))
    written = Access.of(decoder.origin, space, size, WRITES, NOTHING)
    told = Access.of(decoder.origin, signalled_space, MBARRIER_BYTES, WRITES, NOTHING)
    data = [data_source(decoder, b), signalled]
    op = AsyncStore(decoder.origin, meaning(_check_and_send, written, told), space, address, size, data=data)
    op.host = StorePlanner(size, _reduction(form.op, form.type, "shared") if form.op else None).start
    return op


def _check_and_send(
    written: Access, told: Access, warp: Warp, address: Lanes, words: Words, mbarrier: Lanes
) -> None:
    warp.make_room_in_log()
    require_shared(warp, written, address)
    request(warp, only_checking(written), address, [])
    require_shared(warp, told, mbarrier)
    to_host(warp, address, mbarrier, words)
