"""Asynchronous products of a warpgroup: wgmma (PTX ISA 9.7.15) and setmaxnreg (9.7.19.5)."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ptxsim.config.features import Feature
from ptxsim.functional.decoding.declaring import Function, lowering
from ptxsim.functional.decoding.decoder import Decoder
from ptxsim.functional.isa.matrix_movement import aligned
from ptxsim.functional.lanes import ALL_LANES
from ptxsim.functional.native.lanes import Lanes
from ptxsim.functional.state.warp import Warp, notice, to_host
from ptxsim.functional.units.register_pools import registers_at_entry, set_registers
from ptxsim.functional.units.tensor import layouts, unit
from ptxsim.functional.units.tensor.fragments import Fragment, fragment_of
from ptxsim.functional.units.tensor.in_flight import OLDEST, served_by
from ptxsim.functional.units.tensor.layouts import Shape
from ptxsim.functional.units.tensor.products import product_of
from ptxsim.functional.units.tensor.sparsity import Sparsity
from ptxsim.functional.units.tensor.tiles import Tile
from ptxsim.functional.units.tensor.warpgroup import ROWS, Variant
from ptxsim.ir.operands import Register, meaning
from ptxsim.ir.ops import NOTHING, Compute, Op
from ptxsim.ir.warpgroup import WARPS, CommitGroup, FenceRegisters, Multiply, SetRegisters, WaitGroup
from ptxsim.ptx.constants import integer
from ptxsim.ptx.syntax import BadStatement, Operand, Vector
from ptxsim.ptx.types import B32, B64, PRED, TYPES, U32, Type

_ANY_N = range(8, 257, 8)
_INTEGER_N = (8, 16, 24, *range(32, 257, 16))
_ROW_BITS = 256  # that A stores

# The types of A and B, the types of D, the last modifiers, and the last operands.
_ROWS = [
    ("f16", "f16 f32", "", ", scale_a, scale_b, trans_a?, trans_b"),
    ("bf16", "f32", "", ", scale_a, scale_b, trans_a?, trans_b"),
    ("tf32", "f32", "", ", scale_a, scale_b"),
    ("e4m3 e5m2", "f16 f32", "", ", scale_a, scale_b"),
    ("s8 u8", "s32", "{.satfinite}", ""),
    ("b1", "s32", ".and.popc", ""),
]
_OPTIONS: dict[str, Any] = {"needs": Feature.WGMMA, "cost": "barrier"}


def _in_every_row(is_sparse: bool) -> Callable[[Function], Function]:
    def declare(function: Function) -> Function:
        for factors, sums, modifiers, operands in _ROWS:
            if is_sparse and factors == "b1":
                continue
            k = _ROW_BITS // TYPES[factors.split()[0]].bits << is_sparse
            shapes = " ".join(f"m64n{n}k{k}" for n in (_INTEGER_N if sums == "s32" else _ANY_N))
            syntax = (
                f"wgmma.mma_async{'.sp' * is_sparse}.sync.aligned.shape.dtype.atype.btype{modifiers} "
                f"d, a, b, {'metadata, selector, ' * is_sparse}scale_d{operands}"
            )
            lowering(syntax, shape=shapes, dtype=sums, atype=factors, btype=factors, **_OPTIONS)(function)
        return function

    return declare


def _fragment(matrix: str, shape: Shape, type_: Type) -> Fragment:
    """Each warp holds its 16 rows as it would for mma."""
    return fragment_of(layouts.of_mma, matrix, type_, shape._replace(m=ROWS // WARPS))


def _hand_over(warp: Warp, descriptors: list[Lanes], scale_d: Lanes, *fragments: list[Lanes]) -> None:
    warp.refuse(warp.lanes != ALL_LANES, "trap", "runs wgmma.mma_async without the whole of its warp")
    descriptors = [warp.agreed(each, "gives the descriptor {:#x}") for each in descriptors]
    to_host(warp, descriptors, warp.agreed(scale_d.to(U32), "gives scale-d as {:d}"), fragments)


def _notice_and_hand_over(warp: Warp) -> None:
    notice(warp)
    to_host(warp)


def _one_of(operand: Operand, what: str, *choices: int) -> int:
    """Constants are held as 64 bits."""
    for choice in choices:
        if isinstance(operand, int) and (operand - choice) % (1 << 64) == 0:
            return choice
    raise BadStatement(f"{what} must be the constant {' or '.join(map(str, choices))}")


@_in_every_row(is_sparse=False)
@_in_every_row(is_sparse=True)
def mma_async(decoder: Decoder, d: Operand, a: Operand, b: Operand, *rest: Operand) -> list[Op]:
    form, shape, is_in_registers = decoder.form, Shape.named(decoder.form.shape), isinstance(a, Vector)
    stored = shape._replace(k=_ROW_BITS // form.atype.bits)
    sparsity, metadata = None, []
    if form.sp:
        metadata, rest = [decoder.source(rest[0], B32)], rest[1:]
        sparsity, rest = Sparsity(form.atype, stored.k, rest[0], is_ordered=False), rest[1:]
    scale_d = rest[0]
    if isinstance(scale_d, int):
        scale_d = _one_of(scale_d, "scale-d, unless it is a predicate,", 0, 1)
    signs = [_one_of(scale, "the scale of a factor", 1, -1) for scale in rest[1:3]]
    flips = [bool(_one_of(flag, "a flag for transposing", 0, 1)) for flag in rest[3:]]
    if flips and len(flips) != 2 - is_in_registers:
        raise BadStatement("A has a flag for transposing if it is in shared memory, and not otherwise")
    trans_a, trans_b = [False, False, *flips][-2:]

    left = (
        _fragment("a", stored, form.atype)
        if is_in_registers
        else Tile("A", form.atype, ROWS, stored.k, trans_a)
    )
    right, sums = Tile("B", form.btype, shape.n, shape.k, trans_b), _fragment("d", shape, form.dtype)
    is_negated = signs.count(-1) == 1
    product = product_of(form, decoder.program.machine, ROWS, stored.k, shape.k, is_negated=is_negated)
    variant = Variant(left, right, sums, product, sparsity)

    accumulators = decoder.sources(d, B32, sums.count).registers
    if not all(isinstance(item, Register) for item in decoder.targets(d, B32, sums.count).items):
        raise BadStatement("the accumulators must be registers")
    fragment = decoder.sources(a, B32, left.count).items if isinstance(left, Fragment) else []
    descriptors = [decoder.source(operand, B64) for operand in ([b] if is_in_registers else [a, b])]
    adds = decoder.source(scale_d, PRED)
    op = Multiply(
        decoder.origin, meaning(_hand_over), sums, accumulators, descriptors, adds, fragment, metadata
    )
    return aligned(decoder, served_by(partial(unit.multiply, variant), op))


@lowering("wgmma.fence.sync.aligned", **_OPTIONS)
def fence(decoder: Decoder) -> list[Op]:
    return aligned(decoder, FenceRegisters(decoder.origin, meaning(notice)))


@lowering("wgmma.commit_group.sync.aligned", **_OPTIONS)
def commit_group(decoder: Decoder) -> list[Op]:
    return aligned(
        decoder, served_by(unit.commit, CommitGroup(decoder.origin, meaning(_notice_and_hand_over)))
    )


@lowering("wgmma.wait_group.sync.aligned spared", **_OPTIONS)
def wait_group(decoder: Decoder, spared: Operand) -> list[Op]:
    if not 0 <= integer(spared) < OLDEST:
        raise BadStatement(f"wgmma.wait_group can leave from 0 to {OLDEST - 1} groups pending")
    op = WaitGroup(decoder.origin, meaning(_notice_and_hand_over), decoder.temporary(PRED), integer(spared))
    return aligned(decoder, served_by(unit.wait, op))


@lowering(
    "setmaxnreg.action.sync.aligned.u32 count", action="inc dec", cost="barrier", needs=Feature.SETMAXNREG
)
def setmaxnreg(decoder: Decoder, count: Operand) -> list[Op]:
    if integer(count) not in range(24, 257, 8):
        raise BadStatement("setmaxnreg needs a multiple of 8, from 24 to 256")
    if not registers_at_entry(decoder.program):
        return aligned(decoder, Compute(decoder.origin, NOTHING))
    op = SetRegisters(decoder.origin, decoder.origin.instruction, meaning(to_host))
    op.count = integer(count)
    return [served_by(set_registers, op)]
