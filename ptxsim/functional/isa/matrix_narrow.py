"""mma of fp4 and fp6 factors, and with block scales (PTX ISA 9.7.14.3 and 9.7.14.5.14)."""

from functools import partial
from typing import Any

import numpy as np

from ptxsim.common.arrays import Array
from ptxsim.config.features import Feature
from ptxsim.functional.decoding.declaring import lowering
from ptxsim.functional.decoding.decoder import Decoder
from ptxsim.functional.decoding.forms import Form
from ptxsim.functional.executor import Executor
from ptxsim.functional.isa.matrix_movement import aligned
from ptxsim.functional.lanes import ALL_LANES
from ptxsim.functional.native.lanes import Lanes
from ptxsim.functional.residents import ResidentWarp
from ptxsim.functional.state.warp import Warp, to_host
from ptxsim.functional.units.tensor import layouts, narrow
from ptxsim.functional.units.tensor.fragments import Fragment, fragment_of
from ptxsim.functional.units.tensor.layouts import Shape
from ptxsim.ir.operands import meaning
from ptxsim.ir.ops import Op
from ptxsim.ir.warpgroup import NarrowMultiply
from ptxsim.ptx.syntax import Operand
from ptxsim.ptx.types import B32, F32, TYPES

_FACTORS = "e4m3 e5m2 e3m2 e2m3 e2m1"
_OPTIONS: dict[str, Any] = {"dtype": "f32", "ctype": "f32", "needs": Feature.NARROW_MMA, "cost": "tensor"}
_SCALED = (
    "mma.sync.aligned.shape.row.col.kind.block_scale{.scales}.dtype.atype.btype.ctype.stype "
    "d, a, b, c, a_scales, a_selectors, b_scales, b_selectors"
)
_SCALES = {
    ("kind::mxf4", None, "ue8m0"): 2,
    ("kind::mxf4", "scale_vec::2X", "ue8m0"): 2,
    ("kind::mxf4nvf4", "scale_vec::2X", "ue8m0"): 2,
    ("kind::mxf4nvf4", "scale_vec::4X", "ue8m0"): 4,
    ("kind::mxf4nvf4", "scale_vec::4X", "ue4m3"): 4,
}


def _hand_over(warp: Warp, *operands: list[Lanes]) -> None:
    warp.refuse(warp.lanes != ALL_LANES, "trap", "runs mma without the whole of its warp")
    to_host(warp, operands)


def _fragments(form: Form) -> list[Fragment]:
    """Of A, B and C."""
    shape = Shape.named(form.shape)
    holder = TYPES[f"u{256 // shape.k}"]
    return [fragment_of(layouts.of_mma, *each, shape) for each in (("a", holder), ("b", holder), ("c", F32))]


@lowering(
    "mma.sync.aligned.shape.row.col.kind.dtype.atype.btype.ctype d, a, b, c",
    shape="m16n8k32",
    kind="kind::f8f6f4",
    atype=_FACTORS,
    btype=_FACTORS,
    legal=lambda form: any(str(each).lstrip(".") in narrow.BITS for each in (form.atype, form.btype)),
    **_OPTIONS,
)
@lowering(
    _SCALED,
    shape="m16n8k32",
    kind="kind::mxf8f6f4",
    scales="scale_vec::1X",
    atype=_FACTORS,
    btype=_FACTORS,
    stype="ue8m0",
    **_OPTIONS,
)
@lowering(
    _SCALED,
    shape="m16n8k64",
    kind="kind::mxf4 kind::mxf4nvf4",
    scales="scale_vec::2X scale_vec::4X",
    atype="e2m1",
    btype="e2m1",
    stype="ue8m0 ue4m3",
    legal=lambda form: (form.kind, form.scales, form.stype) in _SCALES,
    **_OPTIONS,
)
def mma(decoder: Decoder, d: Operand, *operands: Operand) -> list[Op]:
    fragments = _fragments(decoder.form)
    sources = [
        decoder.sources(each, B32, fragment.count)
        for each, fragment in zip(operands, fragments, strict=False)
    ]
    for scales, selectors in zip(operands[3::2], operands[4::2], strict=True):
        sources += [decoder.sources(scales, B32, 1), decoder.sources(selectors, TYPES["u16"], 2)]
    op = NarrowMultiply(
        decoder.origin, meaning(_hand_over), sources, decoder.targets(d, B32, fragments[2].count)
    )
    op.host = partial(_multiply, decoder.form, fragments)
    return aligned(decoder, op)


def _multiply(
    form: Form,
    fragments: list[Fragment],
    executor: Executor,
    warp: ResidentWarp,
    pc: int,
    _lanes: int,
    operands: Array,
) -> Array:
    words = operands[:16].astype(np.uint32)
    a, b = (
        _values(registers, fragment, str(type_).lstrip("."))
        for registers, fragment, type_ in zip(
            (words[:4], words[4:6]), fragments, (form.atype, form.btype), strict=False
        )
    )
    sums, places = words[6:10].ravel().view(np.float32), fragments[2].places
    if form.block_scale:
        count = _SCALES.get((form.kind, form.scales, form.stype), 1)
        (a_byte, a_thread), (b_byte, b_thread) = words[11:13, 0].tolist(), words[14:16, 0].tolist()
        if a_thread > 1 or b_thread > 3 or max(a_byte, b_byte) > 3 or (a_byte | b_byte) % count:
            raise warp.fault(
                "trap", executor.executable.ops[pc], 0, "gives selectors of scales that are not valid"
            )
        row, scales = np.arange(len(a)), narrow.values_of(form.stype)[words[[10, 13], :, None].view(np.uint8)]
        a = narrow.scaled(a, scales[0, 4 * (row % 8) + 2 * a_thread + row // 8, a_byte : a_byte + count])
        b = narrow.scaled(b, scales[1, b_thread::4, b_byte : b_byte + count])
    sums[places] = narrow.exact_product(a, b, sums[places])
    return sums.view(np.uint32).reshape(4, -1)


def _values(registers: Array, fragment: Fragment, name: str) -> Array:
    """By row of A or column of B, and then by k."""
    data = registers.ravel().view(np.uint8)
    codes = narrow.unpacked(data, 4) if fragment.type.bits == 4 else narrow.out_of_containers(data, name)
    return np.asarray(narrow.values_of(name)[codes[fragment.places]])
