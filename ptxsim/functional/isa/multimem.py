"""multimem (PTX ISA 9.7.9.14). With one GPU an address stands for one place, so these are ld, st and red."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ptxsim.config.features import Feature
from ptxsim.functional.decoding.declaring import Function, lowering
from ptxsim.functional.decoding.decoder import Decoder
from ptxsim.functional.decoding.forms import Form
from ptxsim.functional.isa.atomic import atomic
from ptxsim.functional.isa.load_store import SCOPES, access_size, ld, st
from ptxsim.ir.ops import Op
from ptxsim.ptx.syntax import Operand

_HALVES = "f16 f16x2 bf16 bf16x2"
_INTEGERS = [("and or xor", "b32 b64"), ("add", "u32 s32 u64"), ("min max", "u32 s32 u64 s64")]
_ADDITIONS = ("add", f"{_HALVES} f32 f64")
_OPTIONS: dict[str, Any] = {
    "scope": SCOPES,
    "space": "global",
    "vector": "v2 v4 v8",
    "precision": "acc::f32",
    "cost": "memory",
    "needs": Feature.MULTIMEM,
}


def _is_legal(form: Form) -> bool:
    may_be_vector = form.type.is_float and form.type.bits < 64
    is_ordering_whole = bool(form.semantics) == bool(form.scope) and not (form.weak and form.semantics)
    is_size_right = 4 <= access_size(form) <= 16 and (may_be_vector or not form.vector)
    may_widen = form.op == "add" and form.type.name in _HALVES.split()
    return is_ordering_whole and is_size_right and (may_widen or not form.precision)


def _in_every_row(syntax: str, semantics: str, rows: list[tuple[str, str]]) -> Callable[[Function], Function]:
    """`%` in the syntax stands for the modifiers that all three have."""

    def declare(function: Function) -> Function:
        written = syntax.replace("%", "{.semantics}{.scope}{.space}{.vector}")
        for op, types in rows:
            lowering(written, semantics=semantics, op=op, type=types, legal=_is_legal, **_OPTIONS)(function)
        return function

    return declare


@_in_every_row(
    "multimem.ld_reduce{.weak}%.op{.precision}.type d, [a]",
    "relaxed acquire",
    [*_INTEGERS, _ADDITIONS, ("min max", _HALVES)],
)
def load(decoder: Decoder, d: Operand, a: Operand) -> Op:
    return ld(decoder, d, a)


@_in_every_row(
    "multimem.st{.weak}%.type [a], b", "relaxed release", [("", f"b32 b64 u32 s32 u64 s64 {_HALVES} f32 f64")]
)
def store(decoder: Decoder, a: Operand, b: Operand) -> Op:
    return st(decoder, a, b)


@_in_every_row("multimem.red%.op.type [a], b", "relaxed release", [*_INTEGERS, _ADDITIONS])
def reduce(decoder: Decoder, a: Operand, b: Operand) -> Op:
    op = atomic(decoder, a, b)
    op.ordering = replace(op.ordering, scope=decoder.form.scope or "sys")
    return op
