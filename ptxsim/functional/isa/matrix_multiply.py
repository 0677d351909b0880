"""Warp-wide matrix products (PTX ISA 9.7.14)."""

import re

from ptxsim.functional.forms import lowering
from ptxsim.functional.isa.matrix_movement import aligned
from ptxsim.functional.ops import Compute, Op
from ptxsim.functional.rounding import canonical
from ptxsim.functional.site import Site
from ptxsim.functional.tensor import layouts
from ptxsim.functional.tensor.fragments import Fragment
from ptxsim.functional.tensor.numerics import accumulate, adder_of
from ptxsim.ptx.syntax import Operand
from ptxsim.ptx.types import Array


@lowering(
    "mma.sync.aligned.shape.row.col.dtype.atype.btype.ctype d, a, b, c",
    shape="m16n8k8 m16n8k16",
    dtype="f16 f32",
    atype="f16",
    btype="f16",
    ctype="f16 f32",
    legal=lambda form: form.dtype is form.ctype,
    since=lambda form: 75 if form.shape == "m16n8k8" else 80,
    cost="tensor",
)
def mma(site: Site, d: Operand, *factors: Operand) -> list[Op]:
    form = site.form
    m, n, k = map(int, re.findall(r"\d+", form.shape))
    result = Fragment(layouts.accumulator(m, n), form.ctype)
    fragments = [
        Fragment(layouts.left_factor(m, k, form.atype), form.atype),
        Fragment(layouts.right_factor(n, k, form.btype), form.btype),
        result,
    ]
    adder = adder_of(site.program.machine.architecture, form.atype.bits)

    def multiply(*operands: list[Array]) -> list[Array]:
        warps = max((len(r) for registers in operands for r in registers if r.ndim == 2), default=1)
        matrices = [f.matrices(registers, warps) for f, registers in zip(fragments, operands, strict=True)]
        registers = result.registers(canonical(accumulate(adder, *matrices)))
        return registers if warps > 1 else [register[0] for register in registers]

    sources = [site.sources(x, f.register_type, f.count) for x, f in zip(factors, fragments, strict=True)]
    target = site.targets(d, result.register_type, result.count)
    return aligned(site, Compute(site.origin, multiply, sources, target))
