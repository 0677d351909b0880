"""Comparison and selection (PTX ISA 9.7.6 and 9.7.7)."""

import operator
from collections.abc import Callable
from typing import Any

from ptxsim.config.features import Feature
from ptxsim.functional.decoding.declaring import Function, instruction
from ptxsim.functional.decoding.forms import Form
from ptxsim.functional.isa.bitwise import BITS
from ptxsim.functional.isa.integer import INTEGERS
from ptxsim.functional.isa.packed import elements, per_element
from ptxsim.functional.native.lanes import Lanes, constant, is_nan, select
from ptxsim.functional.rounding import flushed, widened
from ptxsim.ptx.types import TYPES

Test = Callable[[Lanes, Lanes], Lanes]

ORDERED: dict[str, Test] = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
INTEGER_TESTS: dict[str, Callable[..., Any]] = ORDERED | {
    "lo": ORDERED["lt"],
    "ls": ORDERED["le"],
    "hi": ORDERED["gt"],
    "hs": ORDERED["ge"],
}
_FLOAT: dict[str, Test] = ORDERED | {
    "ne": lambda a, b: (a < b) | (a > b),
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": lambda a, b: a != b,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: ~(is_nan(a) | is_nan(b)),
    "nan": lambda a, b: is_nan(a) | is_nan(b),
}
_TESTS_BY_KIND: dict[str, dict[str, Test]] = {
    "b": {"eq": ORDERED["eq"], "ne": ORDERED["ne"]},
    "s": ORDERED,
    "u": INTEGER_TESTS,
    "f": _FLOAT,
}
_LOGIC: dict[str, Test] = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
_ONES = {"f32": 0x3F800000, "f16": 0x3C00, "bf16": 0x3F80}
_SCALARS = f"{BITS} {INTEGERS} f32 f64"


def _is_legal(form: Form) -> bool:
    names = {form.type.element.name, form.dtype and form.dtype.name}
    may_flush = form.type.element.name in ("f32", "f16") and "bf16" not in names
    return form.test in _TESTS_BY_KIND[form.type.kind] and (may_flush or not form.ftz)


def _needs(form: Form) -> Feature:
    has_bf16 = any(type_ and type_.name.startswith("bf") for type_ in (form.type, form.dtype))
    return Feature.BF16_ARITHMETIC if has_bf16 else Feature.NONE


def _comparing(opcode: str, tail: str, **types: str) -> Callable[[Function], Function]:
    """Declare a comparison twice: alone, and combined with a predicate."""
    options: dict[str, Any] = {"test": " ".join(INTEGER_TESTS | _FLOAT), "legal": _is_legal, "needs": _needs}

    def declare(function: Function) -> Function:
        instruction(f"{opcode}.test{{.ftz}}{tail}", **options, **types)(function)
        combined = f"{opcode}.test.logic{{.ftz}}{tail}, c:pred"
        return instruction(combined, logic=" ".join(_LOGIC), **options, **types)(function)

    return declare


def _compare(form: Form, a: Lanes, b: Lanes) -> Lanes:
    if form.ftz:
        a, b = flushed(a), flushed(b)
    if a.type.is_float and a.type.bits < 32:
        a, b = widened(a), widened(b)
    return _TESTS_BY_KIND[form.type.kind][form.test](a, b)


def _combine(form: Form, outcome: Lanes, c: Lanes | None) -> Lanes:
    return outcome if c is None else _LOGIC[form.logic](outcome, c)


@_comparing("setp", ".type p:pred, a, b", type=f"{_SCALARS} f16 bf16")
def setp(form: Form, a: Lanes, b: Lanes, c: Lanes | None = None) -> Lanes:
    return _combine(form, _compare(form, a, b), c)


@_comparing("setp", ".type p|q:pred, a, b", type=f"{_SCALARS} f16x2 bf16x2")
def setp_pair(form: Form, a: Lanes, b: Lanes, c: Lanes | None = None) -> list[Lanes]:
    outcomes = [_compare(form, *pair) for pair in zip(elements(a), elements(b), strict=True)]
    if form.type.count == 1:
        outcomes.append(~outcomes[0])
    return [_combine(form, each, c) for each in outcomes]


@_comparing("set", ".dtype.type d:dtype, a, b", dtype="u32 s32 f32", type=_SCALARS)
@_comparing("set", ".dtype.type d:dtype, a, b", dtype="f16 bf16", type=f"{_SCALARS} f16")
@_comparing("set", ".dtype.type d:dtype, a, b", dtype="u16 s16 u32 s32", type="f16 bf16")
@_comparing("set", ".dtype.type d:dtype, a, b", dtype="bf16", type="bf16")
@_comparing("set", ".dtype.type d:dtype, a, b", dtype="f16x2 u32 s32", type="f16x2")
@_comparing("set", ".dtype.type d:dtype, a, b", dtype="bf16x2 u32 s32", type="bf16x2")
@per_element
def set_(form: Form, a: Lanes, b: Lanes, c: Lanes | None = None) -> Lanes:
    """True is 1.0 in a float, and all ones in an integer."""
    bits = TYPES[f"b{form.dtype.bits // form.type.count}"]
    return select(setp(form, a, b, c), constant(_ONES.get(form.dtype.element.name, -1), bits), 0)


@instruction("selp.type d, a, b, c:pred", type=_SCALARS)
def selp(form: Form, a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    return select(c, a.bits, b.bits)


@instruction("slct.type.ctype d, a, b, c:ctype", type=_SCALARS, ctype="s32")
@instruction("slct{.ftz}.type.ctype d, a, b, c:ctype", type=_SCALARS, ctype="f32")
def slct(form: Form, a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    return selp(form, a, b, (flushed(c) if form.ftz else c) >= 0)
