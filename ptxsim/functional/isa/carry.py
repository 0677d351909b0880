"""Extended-precision arithmetic (PTX ISA 9.7.2).

As on hardware, subtraction adds the complement, so the flag holds NOT borrow.
"""

from ptxsim.functional.decoding.declaring import bind, lowering
from ptxsim.functional.decoding.decoder import Decoder
from ptxsim.functional.decoding.forms import Form
from ptxsim.functional.isa.integer import mul
from ptxsim.functional.native.lanes import Lanes
from ptxsim.ir.operands import Constant, Register, Sink, Targets, meaning
from ptxsim.ir.ops import Compute, Op
from ptxsim.ptx.syntax import Operand
from ptxsim.ptx.types import PRED

_TYPES = "u32 s32 u64 s64"


@lowering("add.cc.type d, a, b", type=_TYPES)
@lowering("sub.cc.type d, a, b", type=_TYPES)
@lowering("addc{.cc}.type d, a, b", type=_TYPES)
@lowering("subc{.cc}.type d, a, b", type=_TYPES)
@lowering("addc.type d, a, b", type="u16 s16")
@lowering("subc.type d, a, b", type="u16 s16")
@lowering("madc.half.type d, a, b, c", half="lo hi", type="u16 s16", cost="int_multiply")
@lowering("mad.half.cc.type d, a, b, c", half="lo hi", type=_TYPES, cost="int_multiply")
@lowering("madc.half{.cc}.type d, a, b, c", half="lo hi", type=_TYPES, cost="int_multiply")
def with_carry(decoder: Decoder, *operands: Operand) -> Op:
    form = decoder.form
    flag = Register(decoder.frame.register(None, "carry", 0, PRED), PRED, PRED)
    carry_in = flag if form.opcode.endswith("c") else Constant(int(form.opcode == "sub"), PRED)
    target, sources = bind(decoder, operands)
    targets = Targets([target, flag if form.cc else Sink()])
    return Compute(decoder.origin, meaning(_add, form), [carry_in, *sources], targets)


def _add(form: Form, carry: Lanes, a: Lanes, b: Lanes, c: Lanes | None = None) -> tuple[Lanes, Lanes]:
    if c is not None:
        a, b = mul(form, a, b), c
    a, b = a.bits, ~b.bits if form.opcode.startswith("sub") else b.bits
    total = a + b + carry.to(a.type)
    return total, (total < a) | (carry & (total == a))
