"""The video instructions, scalar and SIMD (PTX ISA 9.7.18).

GPUs run them as sequences that ptxas supplies. The scalar ones depart from the manual in several
ways, which docs/numerics.md lists; we follow ptxas 13.0, since that is what a GPU would compute.
"""

import operator
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ptxsim.functional.decoding.declaring import Function, lowering
from ptxsim.functional.decoding.decoder import Decoder
from ptxsim.functional.decoding.forms import Form
from ptxsim.functional.isa.comparison import ORDERED
from ptxsim.functional.isa.integer import WORDS
from ptxsim.functional.native.lanes import Lanes, clamp, maximum, minimum, regroup, select
from ptxsim.ir.operands import Derived, Source, meaning
from ptxsim.ir.ops import Compute, Op
from ptxsim.ptx.syntax import BadStatement, Operand, Symbol
from ptxsim.ptx.types import S32, S64, TYPES, U32, Type

_OPERATIONS: dict[str, Callable[[Lanes, Lanes], Lanes]] = {
    "add": operator.add,
    "sub": operator.sub,
    "absdiff": lambda a, b: abs(a - b),
    "min": minimum,
    "max": maximum,
    "avrg": lambda a, b: a + b + (a + b >= 0).to(a.type) >> 1,
    "shl": operator.lshift,
    "shr": operator.rshift,
}
_TYPES = {"dtype": WORDS, "atype": WORDS, "btype": WORDS}
_TESTS = " ".join(ORDERED)
_SELECTED = re.compile(r"(.+)\.([bh][0-9]+)")
_PART = "b[0-3]|h[01]"
_PART_BITS = {"b": 8, "h": 16, "": 32}


def _selected(operand: Operand, allowed: str) -> tuple[Operand, str]:
    """An operand without its selector, and the selector, which must match the pattern `allowed`."""
    if not isinstance(operand, Symbol) or not (found := _SELECTED.fullmatch(operand.name)):
        return operand, ""
    if not re.fullmatch(allowed, found[2]):
        raise BadStatement(f"{found[1]} cannot have the selector .{found[2]} here")
    return replace(operand, name=found[1]), found[2]


def _part_type(whole: Type, selector: str) -> Type:
    return TYPES[f"{whole.kind}{_PART_BITS[selector[:1]]}"]


def _part(decoder: Decoder, operand: Operand, type_: Type) -> Source:
    """A byte, a half-word or the word, extended to 64 bits."""
    register, selector = _selected(operand, _PART)
    extend = meaning(_extended, _part_type(type_, selector), int(selector[1:] or 0))
    return Derived(extend, decoder.source(register, U32))


def _extended(part: Type, index: int, word: Lanes) -> Lanes:
    return regroup([word], part)[index].to(S64)


def _operate(form: Form, a: Lanes, b: Lanes) -> Lanes:
    if form.test:
        return ORDERED[form.test](a, b).to(a.type)
    if form.mode:
        b = minimum(b, 32) if form.mode == "clamp" else b & 31
    return _OPERATIONS[form.opcode[1:].rstrip("24")](a, b)


def _declare_scalar(function: Function) -> Function:
    heads = {f"v{name}.dtype.atype.btype{{.sat}}": _TYPES for name in ("add", "sub", "absdiff", "min", "max")}
    for name in ("shl", "shr"):
        heads[f"v{name}.dtype.atype.btype{{.sat}}.mode"] = _TYPES | {"btype": "u32", "mode": "clamp wrap"}
    heads["vset.atype.btype.test"] = _TYPES | {"test": _TESTS}
    for head, choices in heads.items():
        options: dict[str, Any] = {"second": "add min max", **choices}
        lowering(f"{head} d, a, b, c?", **options)(function)
        lowering(f"{head}.second d, a, b, c", **options)(function)
    return function


@_declare_scalar
def scalar(decoder: Decoder, d: Operand, a: Operand, b: Operand, *c: Operand) -> Op:
    form = decoder.form
    d, selector = _selected(d, "" if form.second else _PART)
    if selector and not c:
        raise BadStatement(f".{selector} on the destination needs a fourth operand to merge into")
    result = form.dtype or form.atype
    sources = [
        _part(decoder, a, form.atype),
        _part(decoder, b, form.btype),
        *(decoder.source(x, result) for x in c),
    ]
    function = meaning(_scalar, form, _part_type(result, selector), int(selector[1:] or 0))
    return Compute(decoder.origin, function, sources, decoder.target(d, U32))


def _signed_word(value: Lanes) -> Lanes:
    return value.to(S32).to(S64)


def _saturated(form: Form, part: Type, value: Lanes) -> Lanes:
    if form.mode:  # a shift keeps 34 bits, and clamps to a word even if it is merged into less
        return clamp(value << 30 >> 30, *form.dtype.range)
    if part.bits < 32:
        return select(value < 0, part.range[1], minimum(value, part.range[1]))
    return clamp(value, *part.range) if part.is_signed else maximum(value, 0)


def _scalar(form: Form, part: Type, index: int, a: Lanes, b: Lanes, c: Lanes | None = None) -> Lanes:
    value = _operate(form, a, b)
    if form.sat:
        value = _saturated(form, part, value)
    if form.opcode in ("vadd", "vsub") or (form.sat and form.mode):
        value = _signed_word(value)
    if c is None:
        return value
    if form.second:
        return _OPERATIONS[form.second](value.view(part.wide), c.to(part.wide))
    field = (1 << part.bits) - 1 << index * part.bits
    placed = value << 8 * index if part.bits == 8 else value  # .h1 takes the upper half as it lies
    return placed & field | c.to(S64) & ~field


def _negated(operand: Operand) -> tuple[Operand, bool]:
    if isinstance(operand, Symbol) and operand.prefix == "-":
        return replace(operand, prefix=""), True
    return operand, False


@lowering(
    "vmad.dtype.atype.btype{.po}{.sat}{.scale} d, a, b, c",
    dtype=WORDS,
    atype=WORDS,
    btype=WORDS,
    scale="shr7 shr15",
    cost="int_multiply",
)
def vmad(decoder: Decoder, d: Operand, *operands: Operand) -> Op:
    form = decoder.form
    (a, minus_a), (b, minus_b), (c, minus_c) = map(_negated, operands)
    minus_product = minus_a != minus_b
    if (minus_product and minus_c) or (form.po and (minus_a or minus_b or minus_c)):
        raise BadStatement("vmad may negate the product or c, not both, and with .po nothing")
    is_signed = form.atype.is_signed or form.btype.is_signed or minus_product or minus_c
    result = S32 if is_signed else U32
    sources = [_part(decoder, a, form.atype), _part(decoder, b, form.btype), decoder.source(c, result)]
    function = meaning(_multiply_add, form, minus_product, minus_c)
    return Compute(decoder.origin, function, sources, decoder.target(d, U32))


def _multiply_add(form: Form, minus_product: bool, minus_c: bool, a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    """The result has the type of c."""
    product, addend = _signed_word(a) * _signed_word(b), _signed_word(c)
    total = (-product if minus_product else product) + (-addend if minus_c else addend) + int(bool(form.po))
    if form.scale:
        total = (total.view(c.type.wide) >> int(form.scale.removeprefix("shr"))).signed
    return clamp(total, *c.type.range) if form.sat else total


def _declare_simd(function: Function) -> Function:
    options: dict[str, Any] = {**_TYPES, "test": _TESTS, "legal": lambda form: not (form.sat and form.add)}
    for count in (2, 4):
        for name in ("add", "sub", "avrg", "absdiff", "min", "max"):
            lowering(f"v{name}{count}.dtype.atype.btype{{.sat}}{{.add}} d, a, b, c", **options)(function)
        lowering(f"vset{count}.atype.btype.test{{.add}} d, a, b, c", **options)(function)
    return function


@_declare_simd
def simd(decoder: Decoder, d: Operand, a: Operand, b: Operand, c: Operand) -> Op:
    """Selectors name the highest element first; those of b's register come after those of a's."""
    form = decoder.form
    if not all(isinstance(operand, Symbol) for operand in (a, b, c)):
        raise BadStatement(f"{form.opcode} takes registers, not constants")
    count = int(form.opcode[-1])
    sources, masks = ("h[0-3]{2}", "h1?0?") if count == 2 else ("b[0-7]{4}", "b3?2?1?0?")
    d, mask = _selected(d, masks)
    a, a_selector = _selected(a, sources)
    b, b_selector = _selected(b, sources)
    a_picks = [int(digit) for digit in a_selector[:0:-1]] or range(count)
    b_picks = [int(digit) for digit in b_selector[:0:-1]] or range(count, 2 * count)
    written = [index for index in range(count) if not mask or str(index) in mask]
    function = meaning(_simd, form, tuple((index, a_picks[index], b_picks[index]) for index in written))
    return Compute(
        decoder.origin, function, [decoder.source(x, U32) for x in (a, b, c)], decoder.target(d, U32)
    )


def _simd(form: Form, picks: tuple[tuple[int, int, int], ...], a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    """Each of `picks` has the place of a result, and those of its two operands."""
    letter = "h" if form.opcode.endswith("2") else "b"
    a_part, b_part, d_part = (_part_type(t, letter) for t in (form.atype, form.btype, form.dtype or U32))
    x, y = regroup([a, b], a_part), regroup([a, b], b_part)
    values = {place: _operate(form, x[i].to(S32), y[j].to(S32)) for place, i, j in picks}
    if form.add:
        return sum(values.values(), c.signed)
    parts = regroup([c], d_part)
    for place, value in values.items():
        parts[place] = (clamp(value, *d_part.range) if form.sat else value).to(d_part)
    return regroup(parts, U32)[0]
