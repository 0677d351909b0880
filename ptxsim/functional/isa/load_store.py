"""Loads, stores and cache hints (PTX ISA 9.7.9)."""

from dataclasses import replace
from typing import Any

from ptxsim.config.features import Feature
from ptxsim.functional.decoding.declaring import lowering
from ptxsim.functional.decoding.decoder import Decoder
from ptxsim.functional.decoding.forms import Form, form_with
from ptxsim.functional.isa.movement import SHARED, repacked, same
from ptxsim.functional.memory.requests import load_op, store_op
from ptxsim.functional.native.lanes import Lanes
from ptxsim.functional.state.warp import Warp
from ptxsim.ir.memory_ops import Load, Store
from ptxsim.ir.operands import Constant, Derived, Displaced, Meaning, Source, Sources, Target, meaning
from ptxsim.ir.ops import NOTHING, WEAK, Action, Compute, Op, Ordering, Origin
from ptxsim.ptx.constants import integer
from ptxsim.ptx.syntax import Address, BadStatement, Operand, Symbol, Vector
from ptxsim.ptx.types import B32, B64, U64, Type

_LINE_BYTES = 128
SCOPES = "cta cluster gpu sys"
PREFETCH_SIZES = "L2::64B L2::128B L2::256B"
_KEEPING, _NOT_KEEPING = "L2::evict_last L2::evict_normal", "L2::evict_first L2::evict_unchanged"
_L2_PRIORITIES = f"{_KEEPING} {_NOT_KEEPING}"
_CHOICES: dict[str, Any] = {
    "type": "b8 b16 b32 b64 b128 u8 u16 u32 u64 s8 s16 s32 s64 f32 f64",
    "vector": "v2 v4 v8",
    "scope": SCOPES,
    "priority": "L1::evict_normal L1::evict_unchanged L1::evict_first L1::evict_last L1::no_allocate",
    "hint": "L2::cache_hint",
    "prefetch": PREFETCH_SIZES,
    "cost": "memory",
    "legal": lambda form: access_size(form) <= 16 and not (form.cop and form.priority),
}
_SHORT_VECTORS: dict[str, Any] = _CHOICES | {"vector": "v2 v4"}
_COHERENT = f"global {SHARED}"
_WRITABLE = f"{_COHERENT} local param param::func"
_READABLE = f"{_WRITABLE} const param::entry"
_LOAD = "{.prefetch}{.vector}.type d, [a]"
_STORE = "{.vector}.type [a], b"

_ROUTES = {
    "cg": "global_load",
    "cv": "global_load",
    "cs": "streaming_load",
    "lu": "streaming_load",
    "L1::evict_first": "streaming_load",
    "L1::no_allocate": "no_allocate_load",
}


def vector_length(form: Form) -> int:
    return int(form.vector[1:]) if form.vector else 1


def access_size(form: Form) -> int:
    return int(form.type.size) * vector_length(form)


def _moved_type(form: Form) -> Type:
    type_: Type = form.type
    return type_.raw if type_.count > 1 else type_


def data_source(decoder: Decoder, operand: Operand) -> Source:
    """The words that each lane writes."""
    type_, as_words = _moved_type(decoder.form), meaning(repacked, B32, 4)
    if decoder.form.vector or isinstance(operand, Vector):
        return Derived(as_words, decoder.sources(operand, type_, vector_length(decoder.form)))
    return Derived(as_words, decoder.source(operand, type_))


def data_target(decoder: Decoder, operand: Operand) -> tuple[Target, Meaning]:
    """Where the words that each lane reads go, and how they are cut up for it."""
    type_, length = _moved_type(decoder.form), vector_length(decoder.form)
    if length == 1:
        target = decoder.target(decoder.items(operand, 1)[0], type_, any_kind=isinstance(operand, Vector))
        return target, meaning(repacked, type_, None)
    return decoder.targets(operand, type_, length), meaning(repacked, type_, length)


def _ordering(form: Form) -> Ordering:
    if form.volatile or form.mmio:
        return Ordering("relaxed", "sys")
    return Ordering(form.semantics, form.scope) if form.semantics else WEAK


def _origin(decoder: Decoder, space: str) -> Origin:
    """Parameters and constants cost no trip to the load/store unit."""
    if space == "const":
        return decoder.costing("constant")
    return decoder.costing("move") if (decoder.form.space or "").startswith("param") else decoder.origin


@lowering(
    f"ld{{.weak}}{{.space}}{{.cop}}{{.priority}}{{.hint}}{_LOAD}, policy?",
    space=_READABLE,
    cop="ca cg cs lu cv",
    **_CHOICES,
)
@lowering(
    f"ld.space.nc{{.cop}}{{.priority}}{{.hint}}{_LOAD}, policy?", space="global", cop="ca cg cs", **_CHOICES
)
@lowering(
    f"ld.semantics.scope{{.space}}{{.priority}}{{.hint}}{_LOAD}, policy?",
    semantics="relaxed acquire",
    space=_COHERENT,
    **_CHOICES,
)
@lowering(f"ld.volatile{{.space}}{_LOAD}", space=f"{_COHERENT} local", **_CHOICES)
@lowering("ld.mmio.relaxed.sys{.space}.type d, [a]", space="global", **_CHOICES)
@lowering("ldu{.space}{.vector}.type d, [a]", space="global", **_SHORT_VECTORS)
def ld(decoder: Decoder, d: Operand, a: Operand, *_policy: Operand) -> Op:
    return _load(decoder, d, a, decoder.origin.instruction.used_bytes)


def _load(decoder: Decoder, d: Operand, a: Operand, used_bytes: int) -> Op:
    form = decoder.form
    place, ordering, size = decoder.address(a, form.space), _ordering(form), access_size(form)
    used = used_bytes & (1 << size) - 1
    op = load_op(Load, _origin(decoder, place[0]), place, size, *data_target(decoder, d), ordering, used)
    op.route = _ROUTES.get(form.cop or form.priority, "readonly_load" if form.nc else "load")
    if ordering.leaves_sm:
        op.route = "strong_load"
    op.polls |= op.route == "global_load"
    op.is_non_coherent = bool(form.nc)
    op.element_size, op.is_volatile = form.type.size, bool(form.volatile)
    return op


@lowering(
    f"st{{.weak}}{{.space}}{{.cop}}{{.priority}}{{.hint}}{_STORE}, policy?",
    space=_WRITABLE,
    cop="wb cg cs wt",
    **_CHOICES,
)
@lowering(
    f"st.semantics.scope{{.space}}{{.priority}}{{.hint}}{_STORE}, policy?",
    semantics="relaxed release",
    space=_COHERENT,
    **_CHOICES,
)
@lowering(f"st.volatile{{.space}}{_STORE}", space=f"{_COHERENT} local", **_CHOICES)
@lowering("st.mmio.relaxed.sys{.space}.type [a], b", space="global", **_CHOICES)
@lowering(
    "st.async{.device}.semantics.scope{.space}.type [a], b",
    semantics="release",
    scope="gpu sys",
    device="mmio",
    space="global",
    type="b8 b16 b32 b64 u8 u16 u32 u64 s8 s16 s32 s64 f32 f64",
    cost="memory",
    needs=Feature.ASYNC_RELEASE,
)
def st(decoder: Decoder, a: Operand, b: Operand, *_policy: Operand) -> Op:
    form = decoder.form
    space, address = decoder.address(a, form.space)
    if space in ("param", "const"):
        raise BadStatement(f"a kernel's .{space} memory is read-only")
    op = store_op(
        Store,
        _origin(decoder, space),
        (space, address),
        access_size(form),
        data_source(decoder, b),
        _ordering(form),
    )
    if (form.cop or form.priority) in ("cs", "L1::evict_first"):
        op.route = "streaming_store"
    op.element_size, op.is_volatile = form.type.size, bool(form.volatile)
    return op


_WIDE: dict[str, Any] = _CHOICES | {
    "space": "global",
    "vector": "v4 v8",
    "eviction": "L2::evict_normal L2::evict_first L2::evict_last",
    "needs": Feature.WIDE_ACCESSES,
    "legal": lambda form: access_size(form) == 32 and form.type.size > 2 and not (form.cop and form.priority),
}
_WIDE_HINTS = "{.priority}{.eviction}{.hint}"


def _check_wide(warp: Warp, address: Lanes) -> None:
    warp.refuse(
        address & 31 != 0, "misaligned", "accesses 32 bytes at {:#x}, which is not a multiple of 32", address
    )


@lowering(f"ld{{.weak}}{{.space}}{{.cop}}{_WIDE_HINTS}{_LOAD}, policy?", cop="ca cg cs lu cv", **_WIDE)
@lowering(f"ld.space.nc{{.cop}}{_WIDE_HINTS}{_LOAD}, policy?", cop="ca cg cs", **_WIDE)
@lowering(f"ld.semantics.scope{{.space}}{_WIDE_HINTS}{_LOAD}, policy?", semantics="relaxed acquire", **_WIDE)
@lowering(f"ld.volatile{{.space}}{_LOAD}", **_WIDE)
@lowering(f"st{{.weak}}{{.space}}{{.cop}}{_WIDE_HINTS}{_STORE}, policy?", cop="wb cg cs wt", **_WIDE)
@lowering(f"st.semantics.scope{{.space}}{_WIDE_HINTS}{_STORE}, policy?", semantics="relaxed release", **_WIDE)
@lowering(f"st.volatile{{.space}}{_STORE}", **_WIDE)
def wide_access(decoder: Decoder, first: Operand, second: Operand, *_policy: Operand) -> list[Op]:
    """256 bits, as two halves."""
    form, is_load = decoder.form, decoder.form.opcode == "ld"
    data, address = (first, second) if is_load else (second, first)
    check = Action(decoder.costing("none"), meaning(_check_wide), [decoder.address(address, form.space)[1]])
    if not (isinstance(address, Address) and isinstance(base := address.items[0], Symbol)):
        raise BadStatement("an address in [brackets] is needed here")
    items, count = decoder.items(data, vector_length(form)), vector_length(form) // 2
    decoder.form, halves = form_with(form.opcode, **dict(form.modifiers) | {"vector": f"v{count}"}), []
    for half in range(2):
        own, at = (
            Vector(items[half * count :][:count]),
            Address([replace(base, offset=base.offset + 16 * half)]),
        )
        used = decoder.origin.instruction.used_bytes >> 16 * half
        halves.append(_load(decoder, own, at, used) if is_load else st(decoder, at, own))
    return [
        check,
        *sorted(halves, key=lambda op: bool(op.writes & op.reads)),
    ]  # one may overwrite the address


@lowering("prefetch{.space}.level [a]", space="global local", level="L1 L2", cost="move")
@lowering(
    "prefetch{.space}.priority [a]",
    space="global",
    priority=_KEEPING,
    cost="move",
    needs=Feature.L2_RESIDENCY,
)
@lowering("prefetch{.space}.tensormap [a]", space="const param", cost="move", needs=Feature.TMA)
@lowering("prefetchu.L1 [a]", cost="move")
@lowering(
    "applypriority{.space}.L2::evict_normal [a], size",
    space="global",
    cost="move",
    needs=Feature.L2_RESIDENCY,
)
def hint(decoder: Decoder, a: Operand, size: Operand = _LINE_BYTES) -> Op:
    """A GPU is free to ignore these, and this one does."""
    _check_is_line(size)
    return Compute(decoder.origin, NOTHING, [decoder.address(a, decoder.form.space)[1]])


@lowering("discard{.space}.L2 [a], size", space="global", cost="memory", needs=Feature.L2_RESIDENCY)
def discard(decoder: Decoder, a: Operand, size: Operand) -> list[Op]:
    """A weak write of an indeterminate value. All ones are a NaN in each float type, so a later use shows."""
    _check_is_line(size)
    space, line = decoder.address(a, "global")
    ones = Sources([Constant(0xFFFFFFFF, B32)] * 4)
    places = [(space, Displaced(line, Constant(offset, U64))) for offset in range(0, _LINE_BYTES, 16)]
    check = Action(decoder.costing("none"), meaning(_check_starts_line), [line])
    return [check, *(store_op(Store, decoder.origin, place, 16, ones) for place in places)]


def _check_starts_line(warp: Warp, address: Lanes) -> None:
    problem = f"discards at an address that is not a multiple of {_LINE_BYTES}"
    warp.refuse(address % _LINE_BYTES != 0, "misaligned", problem)


def _check_is_line(size: Operand) -> None:
    if integer(size) != _LINE_BYTES:
        raise BadStatement(f"the size must be {_LINE_BYTES}")


@lowering(
    "createpolicy.range{.global}.first{.second}.b64 d, [a], size, total",
    first=_L2_PRIORITIES,
    second=_NOT_KEEPING,
    needs=Feature.L2_RESIDENCY,
)
@lowering(
    "createpolicy.fractional.first{.second}.b64 d, fraction?",
    first=_L2_PRIORITIES,
    second=_NOT_KEEPING,
    needs=Feature.L2_RESIDENCY,
)
@lowering("createpolicy.cvt.L2.b64 d, property", needs=Feature.L2_RESIDENCY)
def createpolicy(decoder: Decoder, d: Operand, *_settings: Operand) -> Op:
    """A policy is opaque, and L2 hints are ignored, so any value will do."""
    return Compute(decoder.origin, meaning(same), [Constant(0, B64)], decoder.target(d, B64))
