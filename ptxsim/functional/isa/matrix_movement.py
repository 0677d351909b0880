"""Moves 8x8 matrices of 16-bit elements between shared memory and fragments (PTX ISA 9.7.14.5).

In a fragment, lane l holds two neighbouring elements of row l // 4.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from operator import or_
from typing import Any

from ptxsim.config.features import Feature
from ptxsim.functional.decoding.declaring import lowering
from ptxsim.functional.decoding.decoder import Decoder
from ptxsim.functional.decoding.forms import Form
from ptxsim.functional.lanes import WARP_SIZE
from ptxsim.functional.memory.requests import (
    Access,
    Words,
    as_address,
    load_op,
    request,
    store_op,
    words_found,
)
from ptxsim.functional.memory.shortcuts import load_rows_directly
from ptxsim.functional.native.across import concatenate, flags_of, reinterpret, shuffle
from ptxsim.functional.native.lanes import Lanes, constant
from ptxsim.functional.native.statements import Variable, section
from ptxsim.functional.state.warp import Warp
from ptxsim.ir.convergence import Align
from ptxsim.ir.memory_ops import Load, Store
from ptxsim.ir.operands import Derived, Meaning, meaning
from ptxsim.ir.ops import Compute, Op
from ptxsim.ptx.syntax import Operand
from ptxsim.ptx.types import B32, TYPES

_ROWS = 8
_ROW_WORDS = 4
_ROW_BYTES = 16
_CHOICES: dict[str, Any] = {"count": "x1 x2 x4", "space": "shared shared::cta", "cost": "memory"}


def aligned(decoder: Decoder, *ops: Op) -> list[Op]:
    """The ops of an instruction that the whole warp runs together."""
    return [Align(decoder.costing("none"), decoder.origin.instruction), *ops]


def _transposed(fragment: Lanes) -> Lanes:
    elements = reinterpret(fragment.spread(), TYPES["b16"])
    order = [_ROWS * row + column for column in range(_ROWS) for row in range(_ROWS)]
    return reinterpret(shuffle(elements, order), B32)


def _fragments(count: int, transposes: bool, words: Words) -> list[Lanes]:
    """From the row that each lane has read."""
    places = [lane % _ROW_WORDS * WARP_SIZE + lane // _ROW_WORDS for lane in range(WARP_SIZE)]
    rows = concatenate(words)
    fragments = [shuffle(rows, [place + _ROWS * matrix for place in places]) for matrix in range(count)]
    return list(map(_transposed, fragments)) if transposes else fragments


def _rows(transposes: bool, fragments: list[Lanes]) -> Words:
    """The inverse of `_fragments`."""
    whole = concatenate(list(map(_transposed, fragments)) if transposes else fragments)
    places = [lane * _ROW_WORDS % whole.width for lane in range(WARP_SIZE)]
    return [shuffle(whole, [place + word for place in places]) for word in range(_ROW_WORDS)]


def _rows_only(count: int, address: Lanes) -> Lanes:
    """The other lanes may hold anything, so they repeat the addresses that count."""
    return shuffle(address, [lane % (_ROWS * count) for lane in range(WARP_SIZE)])


def _load_matrices(access: Access, count: int, transposes: bool, warp: Warp, address: Lanes) -> list[Lanes]:
    fragments = [Variable(constant(0, B32).spread()) for _ in range(count)]
    with section() as leave:

        def keep(found: list[Lanes]) -> None:
            for fragment, value in zip(fragments, found, strict=True):
                fragment.value = _transposed(value) if transposes else value
            leave()

        def keep_rows(rows: list[Lanes]) -> None:
            keep([concatenate(rows[_ROWS * matrix :][:_ROWS]) for matrix in range(count)])

        load_rows_directly(warp, access.space, _ROW_BYTES, as_address(access, address), keep_rows)
        warp.make_room_in_log()
        request(warp, access, address, [])
        keep(_fragments(count, False, words_found(warp, _ROW_BYTES)))
    return [fragment.value for fragment in fragments]


@lowering("ldmatrix.sync.aligned.m8n8.count{.trans}{.space}.b16 d, [a]", needs=Feature.LDMATRIX, **_CHOICES)
def ldmatrix(decoder: Decoder, d: Operand, a: Operand) -> list[Op]:
    """Lane 8m + r gives the address of row r of matrix m."""
    count, transposes = int(decoder.form.count[1:]), bool(decoder.form.trans)
    space, given = decoder.address(a, decoder.form.space)
    place, target = (space, Derived(meaning(_rows_only, count), given)), decoder.targets(d, B32, count)
    load = load_op(Load, decoder.origin, place, _ROW_BYTES, target, meaning(_fragments, count, transposes))
    access = Access.of(decoder.origin, space, _ROW_BYTES, 0, load.transfer)
    load.meaning, load.addressing_lanes = meaning(_load_matrices, access, count, transposes), _ROWS * count
    return aligned(decoder, load)


def _spread_out(bits: int, words: Words) -> Words:
    """From a row that starts with 16 packed numbers, to one with a byte for each."""

    def number(index: int) -> Lanes:
        word, shift = divmod(index * bits, 32)
        carried = words[word + 1] << 32 - shift if shift + bits > 32 else 0
        return (words[word] >> shift | carried) & (1 << bits) - 1

    return [
        reduce(or_, (number(4 * word + byte) << 8 * byte for byte in range(4))) for word in range(_ROW_WORDS)
    ]


def _bytes_at(vectors: list[Lanes], place: Callable[[int, int], tuple[int, int, int]]) -> Lanes:
    """`place` takes a lane and a byte of the result, and gives a vector, a lane and a byte."""
    sources = (place(lane, byte) for lane in range(WARP_SIZE) for byte in range(4))
    order = [(vector * WARP_SIZE + lane) * 4 + byte for vector, lane, byte in sources]
    return reinterpret(
        shuffle(reinterpret(concatenate([each.spread() for each in vectors]), TYPES["b8"]), order), B32
    )


def _byte_fragments(count: int, transposes: bool, bits: int, words: Words) -> list[Lanes]:
    """Transposed, a matrix has 16 rows and two registers. A lane has four rows of a column in each."""
    rows = _spread_out(bits, words) if bits < 8 else words
    if not transposes:
        return _fragments(count, False, rows)

    def place(register: int, lane: int, byte: int) -> tuple[int, int, int]:
        column = lane // 4 + _ROWS * (register % 2)
        return column // 4, 16 * (register // 2) + 4 * (lane % 4) + byte, column % 4

    return [_bytes_at(rows, partial(place, register)) for register in range(count)]


def _is_legal_in_bytes(form: Form) -> bool:
    if form.shape == "m8n16":
        return not form.trans and form.b8x16 and not form.b8 and bool(form.packed)
    return bool(form.trans and form.count != "x4" and bool(form.b8x16) == bool(form.packed) != bool(form.b8))


@lowering(
    "ldmatrix.sync.aligned.shape.count{.trans}{.space}{.b8}{.b8x16}{.packed} d, [a]",
    shape="m16n16 m8n16",
    packed="b6x16_p32 b4x16_p64",
    legal=_is_legal_in_bytes,
    needs=Feature.BYTE_MATRICES,
    **_CHOICES,
)
def ldmatrix_of_bytes(decoder: Decoder, d: Operand, a: Operand) -> list[Op]:
    form, (space, given) = decoder.form, decoder.address(a, decoder.form.space)
    count, bits = int(form.count[1:]) << bool(form.trans), int(form.packed[1]) if form.packed else 8
    place, target = (space, Derived(meaning(_rows_only, count), given)), decoder.targets(d, B32, count)
    load = load_op(
        Load,
        decoder.origin,
        place,
        _ROW_BYTES,
        target,
        meaning(_byte_fragments, count, bool(form.trans), bits),
    )
    load.addressing_lanes = _ROWS * count
    return aligned(decoder, load)


def _byte_rows(fragments: list[Lanes]) -> Words:
    """A lane has two rows of a column, and then those of the column 8 away."""

    def place(word: int, lane: int, byte: int) -> tuple[int, int, int]:
        (matrix, row), column = divmod(lane, _ROWS), 4 * word + byte
        return matrix % len(fragments), column % 8 * 4 + row // 2, column // 8 * 2 + row % 2

    return [_bytes_at(fragments, partial(place, word)) for word in range(_ROW_WORDS)]


def _gives_a_row(count: int, guard: Lanes | None = None) -> Lanes:
    gives = flags_of(constant((1 << _ROWS * count) - 1, B32))
    return gives if guard is None else gives & guard


@lowering("stmatrix.sync.aligned.m8n8.count{.trans}{.space}.b16 [a], r", needs=Feature.STMATRIX, **_CHOICES)
def stmatrix(decoder: Decoder, a: Operand, r: Operand) -> list[Op]:
    return _store_matrices(decoder, a, r, meaning(_rows, bool(decoder.form.trans)))


@lowering(
    "stmatrix.sync.aligned.m16n8.count.trans{.space}.b8 [a], r", needs=Feature.BYTE_MATRICES, **_CHOICES
)
def stmatrix_of_bytes(decoder: Decoder, a: Operand, r: Operand) -> list[Op]:
    return _store_matrices(decoder, a, r, meaning(_byte_rows))


def _store_matrices(decoder: Decoder, a: Operand, r: Operand, to_rows: Meaning) -> list[Op]:
    count, guards = int(decoder.form.count[1:]), [decoder.origin.guard] if decoder.origin.guard else []
    origin = replace(decoder.origin, guard=Derived(meaning(_gives_a_row, count), *guards))
    rows = Derived(to_rows, decoder.sources(r, B32, count))
    return aligned(decoder, store_op(Store, origin, decoder.address(a, decoder.form.space), _ROW_BYTES, rows))


@lowering("movmatrix.sync.aligned.m8n8.trans.b16 d, a", cost="shuffle", needs=Feature.LDMATRIX)
def movmatrix(decoder: Decoder, d: Operand, a: Operand) -> list[Op]:
    transpose = Compute(
        decoder.origin, meaning(_transposed), [decoder.source(a, B32)], decoder.target(d, B32)
    )
    return aligned(decoder, transpose)
