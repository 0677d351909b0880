"""Integer arithmetic (PTX ISA 9.7.1). Results wrap to the destination's type when written."""

import numpy as np

from ptxsim.functional.forms import Form, instruction
from ptxsim.ptx.types import Array

SIGNED = "s16 s32 s64"
INTEGERS = f"u16 u32 u64 {SIGNED}"
WORDS = "u32 s32"
_NARROW = "u16 u32 s16 s32"


def saturated(value: Array) -> Array:
    return value.clip(-(1 << 31), (1 << 31) - 1)


def _long(value: Array) -> Array:
    return value.astype(np.int64)


@instruction("add.type d, a, b", type=f"{INTEGERS} u16x2 s16x2")
def add(form: Form, a: Array, b: Array) -> Array:
    return a + b


@instruction("sub.type d, a, b", type=INTEGERS)
def sub(form: Form, a: Array, b: Array) -> Array:
    return a - b


@instruction("add.sat.type d, a, b", type="s32")
def add_sat(form: Form, a: Array, b: Array) -> Array:
    return saturated(_long(a) + b)


@instruction("sub.sat.type d, a, b", type="s32")
def sub_sat(form: Form, a: Array, b: Array) -> Array:
    return saturated(_long(a) - b)


@instruction("mul.wide.type d:wide, a, b", type=_NARROW, cost="int_multiply")
def mul_wide(form: Form, a: Array, b: Array) -> Array:
    wide = form.type.wide.dtype
    return a.astype(wide) * b.astype(wide)


@instruction("mul.half.type d, a, b", half="lo hi", type=INTEGERS, cost="int_multiply")
def mul(form: Form, a: Array, b: Array) -> Array:
    if form.half == "lo":
        return a * b
    if form.type.bits < 64:
        return (mul_wide(form, a, b) >> form.type.bits).astype(a.dtype)
    x, y, low = a.view(np.uint64), b.view(np.uint64), 0xFFFFFFFF
    middle = (x >> 32) * (y & low) + ((x & low) * (y & low) >> 32)
    high = (x >> 32) * (y >> 32) + (middle >> 32) + ((x & low) * (y >> 32) + (middle & low) >> 32)
    return high.view(a.dtype) - (a < 0) * b - (b < 0) * a


@instruction("mad.half.type d, a, b, c", half="lo hi", type=INTEGERS, cost="int_multiply")
def mad(form: Form, a: Array, b: Array, c: Array) -> Array:
    return mul(form, a, b) + c


@instruction("mad.wide.type d:wide, a, b, c:wide", type=_NARROW, cost="int_multiply")
def mad_wide(form: Form, a: Array, b: Array, c: Array) -> Array:
    return mul_wide(form, a, b) + c


@instruction("mad.half.sat.type d, a, b, c", half="hi", type="s32", cost="int_multiply")
def mad_sat(form: Form, a: Array, b: Array, c: Array) -> Array:
    return add_sat(form, mul(form, a, b), c)


@instruction("mul24.half.type d, a, b", half="lo hi", type=WORDS, cost="int_multiply")
def mul24(form: Form, a: Array, b: Array) -> Array:
    product = _long(a << 8 >> 8) * _long(b << 8 >> 8)
    return (product >> (16 if form.half == "hi" else 0)).astype(a.dtype)


@instruction("mad24.half.type d, a, b, c", half="lo hi", type=WORDS, cost="int_multiply")
@instruction("mad24.half.sat.type d, a, b, c", half="hi", type="s32", cost="int_multiply")
def mad24(form: Form, a: Array, b: Array, c: Array) -> Array:
    return (add_sat if form.sat else add)(form, mul24(form, a, b), c)


@instruction("sad.type d, a, b, c", type=INTEGERS)
def sad(form: Form, a: Array, b: Array, c: Array) -> Array:
    return c + np.maximum(a, b) - np.minimum(a, b)


def _unless_zero(divisor: Array, result: Array) -> Array:
    return result if divisor.all() else np.where(divisor == 0, ~divisor, result)


@instruction("div.type d, a, b", type=INTEGERS, cost="int_divide")
def div(form: Form, a: Array, b: Array) -> Array:
    """Rounds toward zero. Dividing by zero sets every bit, here and in rem."""
    if not form.type.is_signed:
        return _unless_zero(b, a // b)
    raw, sign = form.type.raw.dtype, (a ^ b) >> form.type.bits - 1
    size = (np.abs(a).view(raw) // np.abs(b).view(raw)).view(a.dtype)
    return _unless_zero(b, (size ^ sign) - sign)


@instruction("rem.type d, a, b", type=INTEGERS, cost="int_divide")
def rem(form: Form, a: Array, b: Array) -> Array:
    return _unless_zero(b, a - div(form, a, b) * b)


@instruction("abs.type d, a", type=SIGNED)
def abs_(form: Form, a: Array) -> Array:
    return np.abs(a)


@instruction("neg.type d, a", type=SIGNED)
def neg(form: Form, a: Array) -> Array:
    return -a


@instruction("min.type d, a, b", type=f"{INTEGERS} u16x2 s16x2")
@instruction("max.type d, a, b", type=f"{INTEGERS} u16x2 s16x2")
@instruction("min.relu.type d, a, b", type="s32 s16x2", since=90)
@instruction("max.relu.type d, a, b", type="s32 s16x2", since=90)
def extreme(form: Form, a: Array, b: Array) -> Array:
    chosen = np.minimum(a, b) if form.opcode == "min" else np.maximum(a, b)
    return np.maximum(chosen, 0) if form.relu else chosen


def _parts(word: Array, bits: int) -> list[Array]:
    """The fields of a word, lowest first, each extended as the word's type says."""
    return [(word << above >> 32 - bits).view(np.uint32) for above in range(32 - bits, -1, -bits)]


@instruction("dp4a.atype.btype d:u32, a:atype, b:btype, c:u32", atype=WORDS, btype=WORDS)
def dp4a(form: Form, a: Array, b: Array, c: Array) -> Array:
    return sum(map(np.multiply, _parts(a, 8), _parts(b, 8)), c)


@instruction("dp2a.half.atype.btype d:u32, a:atype, b:btype, c:u32", half="lo hi", atype=WORDS, btype=WORDS)
def dp2a(form: Form, a: Array, b: Array, c: Array) -> Array:
    first = 2 if form.half == "hi" else 0
    return sum(map(np.multiply, _parts(a, 16), _parts(b, 8)[first:]), c)
