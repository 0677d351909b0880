"""tex, tld4 and txq (PTX ISA 9.7.10).

A fetch finds its texels, reads each by a load that is not coherent, and blends them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import accumulate
from operator import or_
from typing import Any

from ptxsim.functional.decoding.declaring import lowering
from ptxsim.functional.decoding.decoder import Decoder
from ptxsim.functional.decoding.forms import Form
from ptxsim.functional.isa.movement import repacked
from ptxsim.functional.memory.requests import load_op
from ptxsim.functional.native.lanes import Lanes, clamp, constant, minimum, regroup, select
from ptxsim.functional.rounding import round_to
from ptxsim.functional.state.warp import Warp, flattened
from ptxsim.functional.units.textures import addressing, filtering
from ptxsim.functional.units.textures.addressing import FACES, Level
from ptxsim.functional.units.textures.filtering import CHANNELS
from ptxsim.functional.units.textures.objects import AddressMode, Record
from ptxsim.ir.memory_ops import TextureFetch, TextureLoad
from ptxsim.ir.operands import Constant, Derived, Register, Sink, Source, Sources, Targets, meaning
from ptxsim.ir.ops import Action, Compute, Op
from ptxsim.ptx.syntax import Address, BadStatement, Operand, Pair, Vector
from ptxsim.ptx.types import B32, F16, F32, PRED, S32, U32, U64, Type

AXES = {"1d": 1, "2d": 2, "3d": 3, "a1d": 1, "a2d": 2, "cube": 3, "acube": 3}
_WORDS_BY_SIZE = {1: 1, 2: 1, 4: 1, 8: 2, 16: 4}  # of a texel
_FORMAT_WORDS = 8
_GATHERED = 1, 3, 2, 0  # anticlockwise, from the lower left


def object_and_place(decoder: Decoder, operand: Operand, type_: Type) -> list[Source]:
    """The handle, the layer and the coordinates that `[a, c]` gives."""
    if not isinstance(operand, Address) or len(operand.items) != 2:
        raise BadStatement("[object, {coordinates}] is needed here; separate samplers are not supported")
    geometry, (handle, place) = decoder.form.geometry, operand.items
    items, is_layered = list(decoder.items(place)), geometry.startswith("a")
    layer = decoder.source(items.pop(0), U32, any_kind=True) if is_layered else Constant(0, U32)
    return [decoder.source(handle, U64), layer, _along_axes(decoder, Vector(items), type_)]


def _along_axes(decoder: Decoder, operand: Operand, type_: Type) -> Sources:
    axes = AXES[decoder.form.geometry]
    return decoder.sources(Vector(decoder.items(operand)[:axes]), type_, axes)


def _tap_count(form: Form) -> int:
    per_level = 2 ** (2 if "cube" in form.geometry else AXES[form.geometry]) if form.ctype is F32 else 1
    return int(per_level << (form.mipmap in ("level", "grad")))


def _find_taps(
    form: Form,
    warp: Warp,
    handle: Lanes,
    layer: Lanes,
    place: list[Lanes],
    offsets: list[Lanes],
    *detail: Any,
) -> list[Lanes]:
    """The size of a texel, its format, and for each tap its address, its weight and room for its words."""
    record, face, faces = Record.of(warp, handle, "texture"), constant(0, U32), 1
    if "cube" in form.geometry:
        (face, place), faces = addressing.on_cube(*place), FACES
    layers = record.field("layers").view(U32)
    warp.refuse(layers < faces, "trap", "fetches from a texture that is no cube map")
    layer = minimum(layer, layers // faces - 1) * faces + face
    levels = [(constant(0, S32), constant(1, F32))]
    if detail:
        levels = addressing.levels_at(
            record, detail[0] if form.mipmap == "level" else addressing.detail_of(record, detail)
        )
    taps = [
        tap
        for number, share in levels
        for tap in addressing.taps_in(
            Level(record, number), layer, place, offsets, share, bool(form.component)
        )
    ]
    format_ = filtering.format_of(record)
    if form.ctype is not F32:  # it has no border's colour
        format_[-CHANNELS:] = [constant(0, U32)] * CHANNELS
    return flattened(
        [
            record.texel_bytes,
            format_,
            [[tap, [constant(0, B32)] * sum(_WORDS_BY_SIZE.values())] for tap in taps],
        ]
    )


def _is_read(own_size: int, size: Lanes, address: Lanes, guard: Lanes | None = None) -> Lanes:
    is_read = (size == own_size) & (address != 0)
    return is_read if guard is None else is_read & guard


def _places(words: Sequence[Register]) -> dict[int, Sequence[Register]]:
    """Each size has registers of its own, so that no load waits for another."""
    ends = accumulate(_WORDS_BY_SIZE.values())
    return {
        size: words[end - count : end]
        for (size, count), end in zip(_WORDS_BY_SIZE.items(), ends, strict=True)
    }


def _whichever(*words: Lanes) -> Lanes:
    return reduce(or_, words)


def _loaded(words: Sequence[Register]) -> Sources:
    places = _places(words).values()
    return Sources(
        [Derived(meaning(_whichever), *(p[n] for p in places if n < len(p))) for n in range(CHANNELS)]
    )


def _loads(decoder: Decoder, size: Register, address: Register, words: Sequence[Register]) -> Iterator[Op]:
    """A load has a fixed size, so there is one for each, and the texture's format picks among them."""
    for own_size, place in _places(words).items():
        guard = Derived(meaning(_is_read, own_size), size, address, *filter(None, [decoder.origin.guard]))
        op = load_op(
            TextureLoad,
            replace(decoder.origin, guard=guard),
            ("global", address),
            own_size,
            Targets(place),
            meaning(repacked, B32, len(place)),
        )
        yield op


def _result(form: Form, weights: list[Lanes], words: list[Lanes]) -> list[Lanes]:
    if form.component:
        values = [words[CHANNELS * tap + "rgba".index(form.component)] for tap in _GATHERED]
    else:
        values = [filtering.blended(weights, words[place::CHANNELS]) for place in range(CHANNELS)]
    if form.dtype.element is F16:
        values = [round_to(F16, value.view(F32)) for value in values]
    return [*regroup(values, form.dtype), constant(1, PRED)]  # all is resident


def _is_legal(form: Form) -> bool:
    is_cube = "cube" in form.geometry
    is_whole = (form.vector == "v2") == (form.dtype.count == 2)
    return is_whole and not (is_cube and (form.ctype is not F32 or form.mipmap == "grad"))


@lowering(
    "tex{.mipmap}.geometry.vector.dtype.ctype d|p?, [a], lod_or_dx?, dy?, offsets?",
    mipmap="base level grad",
    geometry=" ".join(AXES),
    vector="v4 v2",
    dtype="u32 s32 f16 f32 f16x2",
    ctype="s32 f32",
    legal=_is_legal,
    cost="memory",
)
@lowering(
    "tld4.component.geometry.v4.dtype.ctype d|p?, [a], offsets?",
    component="r g b a",
    geometry="2d a2d cube acube",
    dtype="u32 s32 f32",
    ctype="f32",
    cost="memory",
)
def fetch(decoder: Decoder, d: Operand | Pair, a: Operand, *others: Operand) -> list[Op]:
    form, origin = decoder.form, decoder.costing("none")
    size, *format_ = (decoder.temporary(U32) for _ in range(1 + _FORMAT_WORDS))
    types = [U64, F32, *[B32] * sum(_WORDS_BY_SIZE.values())]
    taps = [list(map(decoder.temporary, types)) for _ in range(_tap_count(form))]
    sources = [*object_and_place(decoder, a, form.ctype), *_offsets_and_detail(decoder, others)]
    found = Targets([size, *format_, *(register for tap in taps for register in tap)])
    ops: list[Op] = [TextureFetch(decoder.costing("texture"), meaning(_find_taps, form), sources, found)]
    for address, _, *words in taps:
        ops += _loads(decoder, size, address, words)
    for address, _, *words in taps:
        sources = [Sources(format_), address, _loaded(words)]
        ops.append(Compute(origin, meaning(filtering.decoded), sources, Targets(words[:CHANNELS])))
    data, resident = (d.first, decoder.target(d.second, PRED)) if isinstance(d, Pair) else (d, Sink())
    target = Targets([*decoder.targets(data, form.dtype, CHANNELS // form.dtype.count).items, resident])
    sources = [
        Sources([tap[1] for tap in taps]),
        Sources([word for tap in taps for word in tap[2 : 2 + CHANNELS]]),
    ]
    return [*ops, Compute(origin, meaning(_result, form), sources, target)]


def _offsets_and_detail(decoder: Decoder, operands: Sequence[Operand]) -> list[Source]:
    form, count = decoder.form, {"level": 1, "grad": 2}.get(decoder.form.mipmap, 0)
    if len(operands) < count:
        raise BadStatement(f"an operand that .{form.mipmap} needs is missing")
    rest = operands[count:]
    if len(rest) > 1 or (rest and (not isinstance(rest[0], Vector) or "cube" in form.geometry)):
        raise BadStatement("depth comparisons are not supported, and a cube takes no offsets")
    offsets = _along_axes(decoder, rest[0] if rest else Vector([0] * 3), S32)
    if form.mipmap == "level":
        return [offsets, decoder.source(operands[0], form.ctype)]
    return [offsets, *(_along_axes(decoder, each, F32) for each in operands[:count])]


_SIZES = "width", "height", "depth"
_MODES = {AddressMode.WRAP: 0, AddressMode.MIRROR: 1, AddressMode.CLAMP: 3, AddressMode.BORDER: 4}


def _attribute(form: Form, warp: Warp, handle: Lanes, level: Lanes) -> Lanes:
    record = Record.of(warp, handle, "texture" if form.opcode == "txq" else "surface")
    if form.query in _SIZES:
        return Level(record, clamp(level, 0, record.field("levels") - 1)).sizes[_SIZES.index(form.query)].bits
    if form.query.startswith("addr_mode"):
        mode = record.field("address_modes", int(form.query[-1]))
        return sum(((mode == own).to(B32) * code for own, code in _MODES.items()), constant(0, B32))
    if form.query == "array_size":
        return select(record.flag("is_layered"), record.field("layers"), 0).bits
    if form.query == "num_mipmap_levels":
        return select(record.flag("is_mipmapped"), record.field("levels"), 0).bits
    return record.field("is_filtered" if form.query == "filter_mode" else "has_normalised_coordinates").bits


@lowering(
    "txq.query.b32 d, [a]",
    query="width height depth array_size num_mipmap_levels normalized_coords filter_mode "
    "addr_mode_0 addr_mode_1 addr_mode_2",
)
@lowering("txq.level.query.b32 d, [a], lod", query=" ".join(_SIZES))
@lowering("suq.query.b32 d, [a]", query="width height depth array_size")
def query(decoder: Decoder, d: Operand, a: Operand, level: Operand = 0) -> Op:
    sources = [decoder.address(a, "global")[1], decoder.source(level, S32)]
    return Action(decoder.origin, meaning(_attribute, decoder.form), sources, decoder.target(d, B32))
