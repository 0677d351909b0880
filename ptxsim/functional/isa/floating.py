"""Floating-point arithmetic that IEEE 754 defines exactly (PTX ISA 9.7.3 and 9.7.4)."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from ptxsim.functional import doubles
from ptxsim.functional.forms import Form, Function, instruction
from ptxsim.functional.rounding import (
    bits_of,
    canonical,
    flushed,
    limits,
    may_hide_underflow,
    round_to,
    sum_to_odd,
)
from ptxsim.ptx.types import F16, F32, F64, Array

ROUNDINGS = "rn rz rm rp"
HALVES = "f16 f16x2"
BRAINS = "bf16 bf16x2"
_ONE = np.ones(1)
_KEPT_OF_LOW_WORD = np.array(3, np.int32)  # bits of an f64 that an f32 has room for
_HALF_WAY = -1 << 31


def finished(form: Form, result: Array) -> Array:
    """Apply .ftz, .sat and .relu, and give NaNs the GPU's bits."""
    if form.ftz:
        result = flushed(result)
    if form.sat or form.relu:
        zero = np.zeros(1, result.dtype)
        if form.sat:
            return np.where(result > zero, np.minimum(result, np.ones_like(zero)), zero)
        result = np.where(result <= zero, zero, result)
    return result if result.itemsize == 8 else canonical(result)


def floating(function: Callable[..., Array]) -> Callable[..., Array]:
    """Wrap an operation in the handling of modifiers that all of them share."""

    @wraps(function)
    def operate(form: Form, *inputs: Array) -> Array:
        return finished(form, function(form, *(map(flushed, inputs) if form.ftz else inputs)))

    return operate


def _in_every_precision(syntax: str, half_since: int = 90) -> Callable[[Function], Function]:
    """Declare an arithmetic instruction; `syntax` has a % where the flags and the type go."""

    def declare(function: Function) -> Function:
        options: dict[str, Any]
        for flags, options in (
            ("{.ftz}{.sat}", {"type": "f32", "rnd": ROUNDINGS}),
            ("", {"type": "f64", "rnd": ROUNDINGS}),
            ("{.ftz}{.sat}", {"type": HALVES, "rnd": "rn"}),
            ("", {"type": BRAINS, "rnd": "rn", "since": half_since}),
        ):
            instruction(syntax.replace("%", f"{flags}.type"), cost="float", **options)(function)
        return function

    return declare


def _wide(value: Array) -> Array:
    return value.astype(np.float64)


def _is_nearest(form: Form) -> bool:
    return form.rnd in (None, "rn")


def _exact_fma(form: Form, a: Array, b: Array, c: Array) -> Array:
    mode = form.rnd or "rn"
    if form.type is F64:
        return doubles.fma(a, b, c, mode)
    product, element = _wide(a) * _wide(b), form.type.element
    # A sum for f16 that f64 cannot hold either overflows or is next to c, so it is far from any tie.
    total = product + _wide(c) if element is F16 else sum_to_odd(product, _wide(c), mode)
    return round_to(element, total, mode, ftz=bool(form.ftz))


def _single_fma(form: Form, a: Array, b: Array, c: Array) -> Array:
    """Through f64. Rounding twice is harmless, unless the first lands on a tie or the second underflows."""
    total = np.empty(np.broadcast(a, b, c).shape)
    total[...] = a
    total *= b
    total += c
    try:
        with np.errstate(under="raise"):
            result = total.astype(np.float32)
    except FloatingPointError:
        return _exact_fma(form, a, b, c)
    if form.ftz and may_hide_underflow(result):
        return _exact_fma(form, a, b, c)
    dropped = total.view(np.int64).astype(np.int32)
    dropped <<= _KEPT_OF_LOW_WORD
    if dropped.item(dropped.argmin()) == _HALF_WAY:
        ties = np.flatnonzero(dropped == _HALF_WAY)
        result.put(ties, _exact_fma(form, *(x.ravel().take(ties) for x in np.broadcast_arrays(a, b, c))))
    return result


def _with_nans(result: Array, *inputs: Array) -> Array:
    return doubles.with_nans(result, *inputs) if result.itemsize == 8 else result


@_in_every_precision("add{.rnd}% d, a, b")
@_in_every_precision("sub{.rnd}% d, a, b")
@floating
def add(form: Form, a: Array, b: Array) -> Array:
    term = -b if form.opcode == "sub" else b
    return _with_nans(a + term if _is_nearest(form) else _exact_fma(form, a, _ONE, term), b, a)


@_in_every_precision("mul{.rnd}% d, a, b")
@floating
def mul(form: Form, a: Array, b: Array) -> Array:
    if _is_nearest(form):
        product = a * b
        if not (form.ftz and may_hide_underflow(product)):
            return _with_nans(product, b, a)
    neutral = np.array([0.0 if form.rnd == "rm" else -0.0])
    return _with_nans(_exact_fma(form, a, b, neutral), b, a)


@_in_every_precision("fma.rnd% d, a, b, c", half_since=80)
@instruction("fma.rn{.ftz}.relu.type d, a, b, c", type=HALVES, cost="float")
@instruction("fma.rn.relu.type d, a, b, c", type=BRAINS, cost="float")
@instruction("mad.rnd{.ftz}{.sat}.type d, a, b, c", rnd=ROUNDINGS, type="f32", cost="float")
@instruction("mad.rnd.type d, a, b, c", rnd=ROUNDINGS, type="f64", cost="float")
@floating
def fma(form: Form, a: Array, b: Array, c: Array) -> Array:
    if form.type is F32 and _is_nearest(form):
        return _single_fma(form, a, b, c)
    return _with_nans(_exact_fma(form, a, b, c), b, c, a)


@instruction("div.rnd{.ftz}.type d, a, b", rnd=ROUNDINGS, type="f32", cost="fp32_divide")
@instruction("div.rnd.type d, a, b", rnd=ROUNDINGS, type="f64", cost="fp64_divide")
@instruction("rcp.rnd{.ftz}.type d, a", rnd=ROUNDINGS, type="f32", cost="fp32_divide")
@instruction("rcp.rnd{.ignored}.type d, a", rnd=ROUNDINGS, ignored="ftz", type="f64", cost="fp64_divide")
@floating
def div(form: Form, *inputs: Array) -> Array:
    a, b = (_ONE, *inputs)[-2:]
    if form.type is F64:
        return doubles.with_nans(doubles.divide(a, b, form.rnd), a, b)
    # f64 has the bits to round twice safely.
    return round_to(F32, _wide(a) / _wide(b), form.rnd, ftz=bool(form.ftz))


@instruction("sqrt.rnd{.ftz}.type d, a", rnd=ROUNDINGS, type="f32", cost="fp32_divide")
@instruction("sqrt.rnd.type d, a", rnd=ROUNDINGS, type="f64", cost="fp64_divide")
@floating
def sqrt(form: Form, a: Array) -> Array:
    if form.type is F64:
        return doubles.with_nans(doubles.square_root(a, form.rnd), a)
    return round_to(F32, np.sqrt(_wide(a)), form.rnd)


@instruction("abs{.ftz}.type d, a", type=f"f32 {HALVES}", cost="float")
@instruction("neg{.ftz}.type d, a", type=f"f32 {HALVES}", cost="float")
@instruction("abs.type d, a", type=f"f64 {BRAINS}", cost="float")
@instruction("neg.type d, a", type=f"f64 {BRAINS}", cost="float")
@floating
def change_sign(form: Form, a: Array) -> Array:
    return _unless_nan(np.abs(a), a) if form.opcode == "abs" else negated(a)


def negated(a: Array) -> Array:
    return _unless_nan(-a, a)


def _unless_nan(result: Array, a: Array) -> Array:
    """An f64 NaN keeps its sign."""
    return np.where(np.isnan(a), a, result) if a.itemsize == 8 else result


def _sign_bit(value: Array) -> int:
    return 1 << 8 * value.itemsize - 1


@instruction("copysign.type d, a, b", type="f32 f64")
def copysign(form: Form, a: Array, b: Array) -> Array:
    sign = _sign_bit(a)
    return (bits_of(a) & sign | bits_of(b) & sign - 1).view(a.dtype)


def _declare_extreme(function: Function) -> Function:
    for opcode in ("min", "max"):
        instruction(f"{opcode}.type d, a, b", type="f64", cost="float")(function)
        for flags, types in (("{.ftz}", f"f32 {HALVES}"), ("", BRAINS)):
            instruction(
                f"{opcode}{flags}{{.NaN}}{{.xorsign}}{{.abs}}.type d, a, b",
                type=types,
                cost="float",
                since=lambda form: 0 if form.type is F32 else 80,
                legal=lambda form: form.xorsign == form.abs,
            )(function)
    return function


@_declare_extreme
@floating
def extreme(form: Form, a: Array, b: Array) -> Array:
    """A NaN loses to a number, unless .NaN is given. -0 is less than +0."""
    x, y = (np.abs(a), np.abs(b)) if form.abs else (a, b)
    result = np.minimum(x, y) if form.opcode == "min" else np.maximum(x, y)
    if (is_tie := x == y).any():
        tied = bits_of(x) | bits_of(y) if form.opcode == "min" else bits_of(x) & bits_of(y)
        result = np.where(is_tie, tied.view(x.dtype), result)
    if not form.NaN and np.isnan(result).any():
        result = np.where(np.isnan(x), y, np.where(np.isnan(y), x, result))
    if form.xorsign:
        result = copysign(form, (bits_of(a) ^ bits_of(b)).view(a.dtype), result)
    return _with_nans(result, result)


_CLASSES: dict[str, Callable[[Array, Array], Array]] = {
    "finite": lambda a, _: np.isfinite(a),
    "infinite": lambda a, _: np.isinf(a),
    "number": lambda a, _: ~np.isnan(a),
    "notanumber": lambda a, _: np.isnan(a),
    "normal": lambda a, is_subnormal: np.isfinite(a) & ~is_subnormal,  # zero counts as normal
    "subnormal": lambda _, is_subnormal: is_subnormal,
}


@instruction("testp.kind.type p:pred, a", kind=" ".join(_CLASSES), type="f32 f64", cost="float")
def testp(form: Form, a: Array) -> Array:
    return _CLASSES[form.kind](a, (a != 0) & (np.abs(a) < limits(a.dtype).smallest_normal))
