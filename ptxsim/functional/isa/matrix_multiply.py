"""Warp-wide matrix products: mma, mma.sp and wmma.mma (PTX ISA 9.7.14.4 to 9.7.14.6)."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ptxsim.config.features import Feature
from ptxsim.functional.decoding.declaring import Function, lowering
from ptxsim.functional.decoding.decoder import Decoder
from ptxsim.functional.decoding.forms import Form
from ptxsim.functional.isa.matrix_movement import aligned
from ptxsim.functional.native.lanes import LANE, Lanes, constant
from ptxsim.functional.native.statements import call, subroutine
from ptxsim.functional.state.warp import Warp
from ptxsim.functional.units.tensor import layouts, products
from ptxsim.functional.units.tensor.fragments import PANEL, Fragment, Matrix, fragment_of, spilled, table_of
from ptxsim.functional.units.tensor.layouts import Shape
from ptxsim.functional.units.tensor.products import Product, product_of
from ptxsim.functional.units.tensor.sparsity import Sparsity
from ptxsim.ir.operands import Meaning, Source, meaning
from ptxsim.ir.ops import NOTHING, Action, Compute, Op
from ptxsim.ptx.syntax import Operand
from ptxsim.ptx.types import B32, F16, F32, F64, U64, Type

# The feature that it needs, the shapes, the types of A and B, and the types of C and D.
Row = tuple[Feature, str, str, str]

_DENSE: list[Row] = [
    (Feature.MMA, "m16n8k8", "f16", "f16 f32"),
    (Feature.WIDE_MMA, "m16n8k16", "f16", "f16 f32"),
    (Feature.BF16, "m16n8k8 m16n8k16", "bf16", "f32"),
    (Feature.TF32, "m16n8k4 m16n8k8", "tf32", "f32"),
    (Feature.FP8, "m16n8k16 m16n8k32", "e4m3 e5m2", "f16 f32"),
    (Feature.F64_MMA, "m8n8k4", "f64", "f64"),
    (Feature.WIDE_F64_MMA, "m16n8k4 m16n8k8 m16n8k16", "f64", "f64"),
    (Feature.MMA, "m8n8k16", "s8 u8", "s32"),
    (Feature.WIDE_MMA, "m16n8k16 m16n8k32", "s8 u8", "s32"),
    (Feature.SUB_BYTE_INTEGERS, "m8n8k32", "s4 u4", "s32"),
    (Feature.WIDE_MMA, "m16n8k32 m16n8k64", "s4 u4", "s32"),
    (Feature.SUB_BYTE_INTEGERS, "m8n8k128", "b1", "s32"),
    (Feature.WIDE_MMA, "m16n8k128 m16n8k256", "b1", "s32"),
]
_FP8_BY_KIND: list[Row] = [(Feature.NARROW_FLOATS, "m16n8k32", "e4m3 e5m2", "f16 f32")]
_SPARSE: list[Row] = [
    (Feature.SPARSE_MMA, "m16n8k16 m16n8k32", "f16", "f16 f32"),
    (Feature.SPARSE_MMA, "m16n8k16 m16n8k32", "bf16", "f32"),
    (Feature.SPARSE_MMA, "m16n8k8 m16n8k16", "tf32", "f32"),
    (Feature.SPARSE_MMA, "m16n8k64", "e4m3 e5m2", "f32"),
    (Feature.SPARSE_MMA, "m16n8k32 m16n8k64", "s8 u8", "s32"),
    (Feature.SPARSE_MMA, "m16n8k64 m16n8k128", "s4 u4", "s32"),
]
WMMA_F16: Row = (Feature.TENSOR_CORES, "m16n16k16 m8n32k16 m32n8k16", "f16", "f16 f32")
WMMA_OTHERS: list[Row] = [
    (Feature.INTEGER_WMMA, "m16n16k16 m8n32k16 m32n8k16", "s8 u8", "s32"),
    (Feature.BF16, "m16n16k16 m8n32k16 m32n8k16", "bf16", "f32"),
    (Feature.TF32, "m16n16k8", "tf32", "f32"),
    (Feature.F64_MMA, "m8n8k4", "f64", "f64"),
    (Feature.SUB_BYTE_INTEGERS, "m8n8k32", "s4 u4", "s32"),
    (Feature.SUB_BYTE_INTEGERS, "m8n8k128", "b1", "s32"),
]

_TYPES = ".dtype.atype.btype.ctype"
_EXTRAS = {"f64": "{.rnd}", "s8 u8": "{.satfinite}", "s4 u4": "{.satfinite}", "b1": ".operation.popc"}
_EXTRA_CHOICES = {"rnd": "rn rz rm rp", "operation": "xor and"}
_ANY_ORDER: dict[str, Any] = {"alayout": "row col", "blayout": "row col"}
_WORK_OF_A_PASS = 16 * 8 * 16 * F16.bits  # what the cost row "tensor" stands for
_F64_PENALTY = 4  # an f64 product takes this much longer than its bits suggest


def _in_every_row(syntax: str, rows: list[Row], **options: Any) -> Callable[[Function], Function]:
    """`%` in the syntax stands for the modifiers that only some types have."""

    def declare(function: Function) -> Function:
        for feature, shapes, factors, sums in rows:
            written = syntax.replace("%", _EXTRAS.get(factors, ""))
            offered = {"atype": factors, "btype": factors, "ctype": sums, "dtype": sums, **_EXTRA_CHOICES}
            given: dict[str, Any] = {slot: offered[slot] for slot in offered if f".{slot}" in written}
            given.update(options, shape=shapes, cost="tensor", needs=partial(_needs, feature))
            lowering(written, **given)(function)
        return function

    return declare


def _needs(feature: Feature, form: Form) -> Feature:
    return feature | Feature.WIDE_MMA if form.operation == "and" else feature


def _keeps_its_sum_type(form: Form) -> bool:
    return form.dtype is form.ctype


def _is_legal_wmma(form: Form) -> bool:
    is_row_col = (form.alayout, form.blayout) == ("row", "col")
    return form.atype is form.btype and (form.atype.bits >= 8 or is_row_col)


def _fragments(form: Form, find: Callable[[str, Type, str | None], Fragment]) -> tuple[Fragment, ...]:
    """Of D, A, B and C."""
    types = form.dtype, form.atype or F16, form.btype or F16, form.ctype
    return tuple(map(find, "dabc", types, (None, form.alayout, form.blayout, None)))


def _mma_fragments(form: Form) -> tuple[Fragment, ...]:
    shape = Shape.named(form.shape)
    shapes = {"a": shape._replace(k=shape.k // 2)} if form.sparsity else {}
    return _fragments(
        form, lambda matrix, type_, _: fragment_of(layouts.of_mma, matrix, type_, shapes.get(matrix, shape))
    )


def wmma_fragment(decoder: Decoder, matrix: str, type_: Type, order: str | None) -> Fragment:
    shape, architecture = Shape.named(decoder.form.shape), decoder.program.machine.architecture
    return fragment_of(layouts.of_wmma, matrix, type_, order, shape, architecture)


def _product(
    product: Product, fragments: tuple[Fragment, ...], find_depths: Meaning, *operands: Any
) -> list[Lanes]:
    result, *given = fragments
    d = result.at(result.room())
    a, b, c = (each.at(spilled(registers)) for each, registers in zip(given, operands[:3], strict=True))
    panels, depths = result.shape[1] // PANEL, find_depths(a, *operands[3:])
    call(subroutine(products.ARITY, products.multiply, product), panels, depths, *d, *a, *b, *c)
    return result.registers_at(d.elements)


def _dense_depths(_a: Matrix) -> Lanes:
    return constant(0, U64)


def _quad_pair_depths(_a: Matrix) -> Lanes:
    rows, ks = np.indices((32, 4))
    return table_of(rows // 8 * 4 + ks)


def _sparse_depths(sparsity: Sparsity, a: Matrix, metadata: Lanes) -> Lanes:
    depths = sparsity.room()
    sparsity.locate(spilled([metadata]), a, depths)
    return depths


def _check_metadata(sparsity: Sparsity, left: Fragment, warp: Warp, a: list[Lanes], metadata: Lanes) -> None:
    rows = sparsity.locate(spilled([metadata]), left.at(spilled(a)), sparsity.room())
    name = "mma.sp::ordered_metadata" if sparsity.is_ordered else "mma.sp"
    problem = f"holds part of a row of A whose metadata is not valid for {name}"
    warp.refuse((rows | rows >> 8) >> LANE // 4 & 1 != 0, "trap", problem)


_DENSE_DEPTHS = meaning(_dense_depths)


def _multiply(
    decoder: Decoder,
    fragments: tuple[Fragment, ...],
    operands: Sequence[Operand],
    find_depths: Meaning = _DENSE_DEPTHS,
    *metadata: Source,
) -> list[Op]:
    result, *given = fragments
    (rows, stored), (columns, depth) = given[0].shape, given[1].shape
    product = product_of(decoder.form, decoder.program.machine, rows, stored, depth)
    a, b, c = (decoder.sources(x, f.register_type, f.count) for x, f in zip(operands[1:], given, strict=True))
    target = decoder.targets(operands[0], result.register_type, result.count)

    factor = given[0].type
    passes = rows * stored * columns * factor.bits * (_F64_PENALTY if factor is F64 else 1) // _WORK_OF_A_PASS
    earlier_passes = [Compute(decoder.origin, NOTHING, [a, b]) for _ in range(passes - 1)]
    origin = decoder.origin if passes else decoder.costing("tensor_half")
    last = Compute(origin, meaning(_product, product, fragments, find_depths), [a, b, c, *metadata], target)
    last.crosses_lanes = True
    return [*earlier_passes, last]


@_in_every_row(f"mma.sync.aligned.shape.row.col{_TYPES}% d, a, b, c", _DENSE, legal=_keeps_its_sum_type)
@_in_every_row(
    f"mma.sync.aligned.shape.row.col{_TYPES}.kind d, a, b, c",
    _FP8_BY_KIND,
    kind="kind::f8f6f4",
    legal=_keeps_its_sum_type,
)
def mma(decoder: Decoder, *operands: Operand) -> list[Op]:
    return aligned(decoder, *_multiply(decoder, _mma_fragments(decoder.form), operands))


@_in_every_row(
    f"mma.sync.aligned.shape.alayout.blayout{_TYPES} d, a, b, c",
    [(Feature.TENSOR_CORES, "m8n8k4", "f16", "f16 f32")],
    legal=lambda form: form.dtype is F32 or form.ctype is F16,
    **_ANY_ORDER,
)
def mma_of_quad_pairs(decoder: Decoder, *operands: Operand) -> list[Op]:
    fragments = _fragments(decoder.form, partial(fragment_of, layouts.of_m8n8k4))
    return aligned(decoder, *_multiply(decoder, fragments, operands, meaning(_quad_pair_depths)))


@_in_every_row(
    f"mma.sparsity.sync.aligned.shape.row.col{_TYPES}% d, a, b, c, e, f",
    _SPARSE,
    sparsity="sp sp::ordered_metadata",
    legal=_keeps_its_sum_type,
)
def mma_sparse(
    decoder: Decoder, d: Operand, a: Operand, b: Operand, c: Operand, e: Operand, f: Operand
) -> list[Op]:
    fragments, metadata = _mma_fragments(decoder.form), decoder.source(e, B32)
    left = fragments[1]
    sparsity = Sparsity(left.type, left.shape[1], f, is_ordered=decoder.form.sparsity != "sp")
    sources = [decoder.sources(a, B32, left.count), metadata]
    check = Action(decoder.costing("none"), meaning(_check_metadata, sparsity, left), sources)
    check.crosses_lanes = True
    product = _multiply(decoder, fragments, (d, a, b, c), meaning(_sparse_depths, sparsity), metadata)
    return aligned(decoder, check, *product)


@_in_every_row(
    "wmma.mma.sync{.aligned}.alayout.blayout.shape.dtype.ctype d, a, b, c", [WMMA_F16], **_ANY_ORDER
)
@_in_every_row(
    f"wmma.mma.sync{{.aligned}}.alayout.blayout.shape{_TYPES}% d, a, b, c",
    WMMA_OTHERS,
    legal=_is_legal_wmma,
    **_ANY_ORDER,
)
def wmma_mma(decoder: Decoder, *operands: Operand) -> list[Op]:
    return aligned(
        decoder, *_multiply(decoder, _fragments(decoder.form, partial(wmma_fragment, decoder)), operands)
    )
