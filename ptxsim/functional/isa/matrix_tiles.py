"""Moves strided tiles between memory and fragments: wmma.load and wmma.store (PTX ISA 9.7.14.4).

Each becomes the accesses that a lane makes for its own elements.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from ptxsim.functional.decoding.declaring import Function, lowering
from ptxsim.functional.decoding.decoder import Decoder
from ptxsim.functional.decoding.forms import Form
from ptxsim.functional.isa.matrix_movement import aligned
from ptxsim.functional.isa.matrix_multiply import WMMA_F16, WMMA_OTHERS, wmma_fragment
from ptxsim.functional.isa.movement import repacked, same
from ptxsim.functional.memory.requests import Words, load_op, store_op
from ptxsim.functional.native.lanes import Lanes, constants
from ptxsim.functional.units.tensor.layouts import Layout
from ptxsim.ir.memory_ops import Load, Store
from ptxsim.ir.operands import Constant, Derived, Source, Sources, Targets, meaning
from ptxsim.ir.ops import Compute, Op
from ptxsim.ptx.syntax import Operand
from ptxsim.ptx.types import B32, TYPES, U32, U64, Type

_WIDEST_ACCESS_BITS = 128
_CHOICES: dict[str, Any] = {"layout": "row col", "space": "global shared shared::cta", "cost": "memory"}


def _for_every_tile(syntax: str, matrices: str) -> Callable[[Function], Function]:
    """Declare the shapes and types in which wmma.mma takes these matrices."""

    def declare(function: Function) -> Function:
        for needs, shapes, factors, sums in (WMMA_F16, *WMMA_OTHERS):
            types = factors if matrices == "a b" else sums
            options = {"matrix": matrices, "shape": shapes, "type": types, **_CHOICES}
            lowering(syntax, needs=needs, legal=_has_whole_bytes_in_line, **options)(function)
        return function

    return declare


def _has_whole_bytes_in_line(form: Form) -> bool:
    return bool(form.type.bits >= 8 or form.layout == {"a": "row", "b": "col"}[form.matrix])


class _Piece(NamedTuple):
    """A run of each lane's elements that lies together in memory."""

    address: Source
    places: list[int]  # which runs of the fragment hold it: several, if the fragment has copies


class _Tile:
    def __init__(self, decoder: Decoder, pointer: Operand, stride: Operand | None) -> None:
        form = decoder.form
        self.fragment = wmma_fragment(decoder, form.matrix, form.type, form.layout)
        in_memory = self.fragment.layout
        if (form.layout == "col") != (form.matrix == "b"):
            in_memory = in_memory.transposed
        run = _longest_run(in_memory, _WIDEST_ACCESS_BITS // form.type.bits)
        self.piece_size = run * form.type.bits // 8

        # Copies, because an early piece may be loaded into a register that a later one needs.
        self.space, start = decoder.address(pointer, form.space)
        given = [start, decoder.source(in_memory.shape[1] if stride is None else stride, U32)]
        copies = [decoder.temporary(U64), decoder.temporary(U64)]
        self.setup = Compute(decoder.costing("int"), meaning(same), [Sources(given)], Targets(copies))

        pieces: dict[tuple[int, int], _Piece] = {}
        for place, cells in enumerate(zip(*(indices.T[::run] for indices in in_memory), strict=True)):
            # Counted from those of lane 0, the cells are alike in all pieces, which so share their code.
            line, offset = (int(each[0]) for each in cells)
            spread = [tuple((each - each[0]).tolist()) for each in cells]
            first = Constant(line, U64), Constant(offset, U64)
            address = Derived(meaning(_address, form.type.bits, *spread), *copies, *first)
            pieces.setdefault((line, offset), _Piece(address, [])).places.append(place)
        self.pieces = list(pieces.values())


def _longest_run(layout: Layout, most: int) -> int:
    """How many elements at a time are neighbours in a row. All lanes are alike in that."""
    rows, columns = layout.rows[0], layout.columns[0]
    run = 1
    while run < min(most, len(rows)) and (rows[run], columns[run]) == (rows[0], columns[0] + run):
        run *= 2
    return run


def _address(
    bits: int,
    lines: tuple[int, ...],
    offsets: tuple[int, ...],
    start: Lanes,
    stride: Lanes,
    line: Lanes,
    offset: Lanes,
) -> Lanes:
    return start + (((line + constants(lines, U64)) * stride + offset + constants(offsets, U64)) * bits >> 3)


def _copied(type_: Type, count: int, copies: int, words: Words) -> list[Lanes]:
    return list(repacked(type_, count, words)) * copies


def _half_of(word: Lanes, shift: Lanes) -> Words:
    return [word >> shift & 0xFFFF]


@_for_every_tile("wmma.load.matrix.sync{.aligned}.layout.shape{.space}.type r, [p], stride?", "a b")
@_for_every_tile("wmma.load.matrix.sync{.aligned}.layout.shape{.space}.type r, [p], stride?", "c")
def wmma_load(decoder: Decoder, r: Operand, p: Operand, stride: Operand | None = None) -> list[Op]:
    tile = _Tile(decoder, p, stride)
    type_, size = tile.fragment.register_type, tile.piece_size
    registers = decoder.targets(r, type_, tile.fragment.count)
    parts, part_type, packing = registers.items, type_, []
    if size < type_.size:
        part_type, in_register = TYPES[f"b{8 * size}"], type_.size // size
        parts = small = [decoder.temporary(part_type) for _ in range(tile.fragment.count * in_register)]
        packed = meaning(repacked, type_, tile.fragment.count)
        packing = [Compute(decoder.costing("int"), packed, [Sources(small)], registers)]

    def load(piece: _Piece) -> Op:
        count = size // part_type.size
        target = Targets([parts[place * count + i] for place in piece.places for i in range(count)])
        unpack = meaning(_copied, part_type, count, len(piece.places))
        return load_op(Load, decoder.origin, (tile.space, piece.address), size, target, unpack)

    return aligned(decoder, tile.setup, *map(load, tile.pieces), *packing)


@_for_every_tile("wmma.store.matrix.sync{.aligned}.layout.shape{.space}.type [p], r, stride?", "d")
def wmma_store(decoder: Decoder, p: Operand, r: Operand, stride: Operand | None = None) -> list[Op]:
    tile = _Tile(decoder, p, stride)
    type_, size = tile.fragment.register_type, tile.piece_size
    registers = decoder.sources(r, type_, tile.fragment.count).items

    def store(piece: _Piece) -> Op:
        first, byte = divmod(piece.places[0] * size, type_.size)
        if size < type_.size:
            words = Derived(meaning(_half_of), registers[first], Constant(8 * byte, U32))
        else:
            words = Derived(meaning(repacked, B32, 4), Sources(registers[first : first + size // type_.size]))
        return store_op(Store, decoder.origin, (tile.space, piece.address), size, words)

    return aligned(decoder, tile.setup, *map(store, tile.pieces))
