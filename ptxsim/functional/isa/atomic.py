"""atom and red (PTX ISA 9.7.13.5 and 9.7.13.6)."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from ptxsim.config.features import Feature
from ptxsim.functional.decoding.declaring import Function, lowering
from ptxsim.functional.decoding.decoder import Decoder
from ptxsim.functional.decoding.forms import form_with
from ptxsim.functional.isa import floating
from ptxsim.functional.isa.load_store import SCOPES, access_size, data_source, data_target
from ptxsim.functional.isa.movement import SHARED, same
from ptxsim.functional.memory.buffers import LOCAL_REGION, REGION_BITS, SHARED_REGION
from ptxsim.functional.memory.requests import Words, atomic_op
from ptxsim.functional.native.lanes import Lanes, maximum, minimum, regroup, select
from ptxsim.ir.memory_ops import Atomic
from ptxsim.ir.operands import Derived, Meaning, Sink, meaning
from ptxsim.ir.ops import Op, Ordering
from ptxsim.ptx.syntax import Operand, Symbol
from ptxsim.ptx.types import B32, F32, Type

_INTEGER_RULES: dict[str, Callable[[Lanes, Lanes], Lanes]] = {
    "add": operator.add,
    "min": minimum,
    "max": maximum,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "inc": lambda old, b: select(old >= b, 0, old + 1),
    "dec": lambda old, b: select((old == 0) | (old > b), b, old - 1),
}

# Each with the modifiers that it needs besides, and the feature.
_REDUCTIONS: list[tuple[str, dict[str, Any]]] = [
    ("", {"op": "and or xor", "type": "b32 b64"}),
    ("", {"op": "add", "type": "u32 s32 u64 f32 f64"}),
    ("", {"op": "inc dec", "type": "u32"}),
    ("", {"op": "min max", "type": "u32 s32 u64 s64"}),
    (".noftz", {"op": "add", "type": floating.HALVES}),
    (".noftz", {"op": "add", "type": floating.BRAINS, "needs": Feature.BF16_ARITHMETIC}),
]
_VECTOR_REDUCTIONS: list[tuple[str, dict[str, Any]]] = [
    (".vector", {"op": "add", "type": "f32", "vector": "v2 v4"}),
    (".noftz.vector", {"op": "add min max", "type": "f16 bf16", "vector": "v2 v4 v8"}),
    (".noftz.vector", {"op": "add min max", "type": "f16x2 bf16x2", "vector": "v2 v4"}),
]


def _declare_forms(function: Function) -> Function:
    def declare(opcode: str, extras: str, operands: str, choices: dict[str, Any]) -> None:
        common: dict[str, Any] = {
            "semantics": "relaxed release" + (" acquire acq_rel" if opcode == "atom" else ""),
            "scope": SCOPES,
            "space": f"global {SHARED}",
            "hint": "L2::cache_hint",
            "cost": "memory",
            "legal": lambda form: not (form.hint and form.op == "cas"),
        }
        syntax = f"{opcode}{{.semantics}}{{.scope}}{{.space}}.op{{.hint}}{extras}.type {operands}"
        lowering(syntax, **common | choices)(function)

    for opcode, operands in (("atom", "d, [a], b, policy?"), ("red", "[a], b, policy?")):
        for extras, choices in _REDUCTIONS:
            declare(opcode, extras, operands, choices)
        for extras, choices in _VECTOR_REDUCTIONS:
            declare(opcode, extras, operands, choices | {"space": "global", "needs": Feature.WIDE_ATOMICS})
    needs = {"needs": lambda form: Feature.WIDE_ATOMICS if form.type.bits == 128 else Feature.NONE}
    declare("atom", "", "d, [a], b, policy?", {"op": "exch", "type": "b32 b64 b128"} | needs)
    declare("atom", "", "d, [a], b, c", {"op": "cas", "type": "b16 b32 b64 b128"} | needs)
    return function


def rule_for(op: str, type_: Type, space: str) -> Meaning:
    """Makes the new words of a "global" or "shared" place from the old ones and those of each operand.

    There may be any number of words, of any width.
    """
    if op in ("exch", "cas"):
        return meaning(_exchange if op == "exch" else _compare_and_swap)
    return meaning(_reduction, op, type_.element, type_ is F32 and space == "global")


def _exchange(_old: Words, new: Words) -> Words:
    return new


def _compare_and_swap(old: Words, expected: Words, new: Words) -> Words:
    is_equal = reduce(operator.and_, map(operator.eq, old, expected))
    return [select(is_equal, swapped, kept) for swapped, kept in zip(new, old, strict=True)]


def _reduction(op: str, type_: Type, ftz: bool, old: Words, operand: Words) -> Words:
    pairs = zip(regroup(old, type_), regroup(operand, type_), strict=True)
    if not type_.is_float:
        return regroup([_INTEGER_RULES[op](a, b) for a, b in pairs], B32)
    form, operation = form_with(op, type=type_, ftz=ftz), floating.add if op == "add" else floating.extreme
    return regroup([operation(form, a, b) for a, b in pairs], B32)


def _generic_single_sum(old: Words, operand: Words, is_global: Words) -> Words:
    flushed, kept = (rule_for("add", F32, space)(old, operand) for space in ("global", "shared"))
    return [select(is_global[0] != 0, a, b) for a, b in zip(flushed, kept, strict=True)]


def _is_global(address: Lanes) -> Words:
    region = address >> REGION_BITS
    return [((region != SHARED_REGION) & (region != LOCAL_REGION)).to(B32)]


@_declare_forms
@lowering(
    "red.async{.device}.semantics.scope{.space}.op.type [a], b",
    semantics="release",
    scope="gpu sys",
    device="mmio",
    space="global",
    op="add",
    type="u32 s32 u64 s64",
    cost="memory",
    needs=Feature.ASYNC_RELEASE,
)
def atomic(decoder: Decoder, *operands: Operand) -> Op:
    form = decoder.form
    d, a, *values = operands if form.opcode == "atom" else (Symbol("_"), *operands)
    place = space, address = decoder.address(a, form.space)
    target, unpack = (Sink(), meaning(same)) if d == Symbol("_") else data_target(decoder, d)
    data = [data_source(decoder, value) for value in values[: 2 if form.op == "cas" else 1]]
    rule = rule_for(form.op, form.type, space)
    if space == "generic" and form.type is F32:
        rule = meaning(_generic_single_sum)
        data.append(Derived(meaning(_is_global), address))
    ordering = Ordering(form.semantics or "relaxed", form.scope or "gpu")
    op = atomic_op(Atomic, decoder.origin, place, access_size(form), data, rule, target, unpack, ordering)
    op.operation, op.is_integer_sum = form.op, form.op == "add" and not form.type.is_float
    op.element_size = form.type.element.size
    return op
