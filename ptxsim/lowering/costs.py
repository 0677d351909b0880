"""What each PTX instruction becomes on its own, as read from the machine code of ptxas 13.0."""

import re
from functools import lru_cache
from typing import NamedTuple

from ptxsim.ir.memory_ops import Load, TextureLoad
from ptxsim.ir.ops import Compute, Op
from ptxsim.lowering.graph import Role


class Expansion(NamedTuple):
    role: Role = "other"
    cost: str | None = None  # None keeps the declared row
    size: int = 1  # machine instructions
    repeats: int = 1
    since: int = 0
    delay: int = 0  # cycles that its other instructions add to its row's latency
    branches: bool = False  # round a slow path, so nothing of the warp's own overlaps it


_BRANCHING = 40  # code that branches is neither predicated nor much unrolled
_SCALING = 21  # of a subnormal: a comparison, and a guarded product on each side
_INTEGER = r"[usb]\d+"
_FLOAT = r"b?f\d+(x2)?"
# The first match counts. The rows for divisions and square roots already describe a whole sequence.
_EXPANSIONS = {
    r"(mov|cvta)\..*": Expansion("copy"),
    r"cvt\.([us]32\.[us](32|64)|[us]16\.[us](16|32|64)|[us]64\.([us]64|u32)|[us](32|64)\.u16)": Expansion(
        "copy", "int"
    ),
    r"cvt\.[us]64\.s32": Expansion("extend", "int"),
    rf"cvt(\.sat)?\.{_INTEGER}\.{_INTEGER}|cvt\.f32\.bf16": Expansion(cost="int"),
    r"cvt(\.ftz)?\.f32\.f16": Expansion(cost="fp16"),
    r"cvt(\.ftz)?(\.sat)?\.f32\.f32": Expansion(cost="fp32"),
    r"cvt\.rn(\.relu)?\.b?f16(x2)?\.f32": Expansion(cost="int", since=80),
    r"cvt\.rn\.f32\.[us]32": Expansion(cost="int", since=86),
    r"cvt\.rna.*": Expansion(cost="int", size=3, repeats=3),
    rf"(neg|abs)(\.ftz)?\.{_FLOAT}|neg\.s32|not\.(pred|b16|b32)": Expansion("modifier"),
    r"add\.[us](16|32)": Expansion("add"),
    r"add\.[us]64": Expansion("add", size=2, repeats=2),
    r"sub\.[us](16|32)": Expansion("subtract"),
    r"sub\.[us]64": Expansion("subtract", size=2, repeats=2),
    r"mul\.(lo|wide)\.[us](16|32)": Expansion("multiply"),
    r"mul\.lo\.[us]64": Expansion("multiply", size=4, repeats=3),
    r"mad\.lo\.[us]64": Expansion("wide_multiply_add", size=4, repeats=3),
    r"(mul|mad)\.hi\.[us]64": Expansion(size=7, repeats=5),
    r"shl\.b(16|32)": Expansion("shift_left"),
    r"shl\.b64": Expansion("shift_left", size=2, repeats=2),
    r"(and|or|xor)\.(pred|b16|b32)": Expansion("logic"),
    r"(and|or|xor)\.b64": Expansion("logic", size=2, repeats=2),
    r"setp\.\w+\.[usb]64": Expansion("compare", size=2, repeats=2),
    r"setp\.\w+(\.ftz)?\.([usb](16|32)|f32)": Expansion("compare", "int"),
    r"setp\.\w+\.f64": Expansion("compare", "fp64"),
    r"(setp?|min|max|copysign|testp)\.(.*\.)?f32": Expansion(cost="int"),
    r"(shr|not|neg|selp|slct|setp?|addc?|subc?)\.(.*\.)?[usb]64|selp\.f64": Expansion(size=2, repeats=2),
    r"(min|max|abs)\.[us]64": Expansion(size=4, repeats=4),
    r"(min|max)\.f64": Expansion(size=6, repeats=2),
    r"(bfe|bfi)\..32": Expansion(size=2, repeats=2),
    r"(bfe|bfi)\..64": Expansion(size=5, repeats=5),
    r"clz\.b32": Expansion(size=2),
    r"(popc|brev|clz|bfind)\.(.*\.)?.64": Expansion(size=4, repeats=2),
    r"(div|rem)\.u(16|32)": Expansion("unsigned_divide", size=17),
    r"(div|rem)\.s(16|32)": Expansion(size=25),
    r"(div|rem)\.[us]64": Expansion(size=80, repeats=6, branches=True),
    r"(div|rcp|sqrt)\.r[nzmp]\.(.*\.)?f32": Expansion(size=13, branches=True),
    r"(div|rcp|sqrt)\.r[nzmp]\.(.*\.)?f64|rsqrt\.approx\.f64": Expansion(size=20, branches=True),
    r"div\.full.*|rcp\.approx\.f32": Expansion(size=7, delay=_SCALING),
    r"div\.approx\.f32": Expansion(size=5, delay=_SCALING),
    r"(ex2|lg2|sqrt|rsqrt)\.approx\.f32": Expansion(size=4, delay=_SCALING),
    r"div\.approx\.ftz\.f32|(sin|cos)\..*": Expansion(size=2, delay=4),
    r"(ex2|tanh)\..*x2": Expansion(size=3, repeats=2),
}


@lru_cache(maxsize=4096)
def expansion(name: str, architecture: int) -> Expansion:
    for pattern, found in _EXPANSIONS.items():
        may_match = name.partition(".")[0][:3] in pattern  # saves compiling most of the patterns
        if may_match and found.since <= architecture and re.fullmatch(pattern, name):
            return found
    return Expansion()


def size_of(ops: list[Op], architecture: int) -> int:
    """Roughly, their machine instructions: before they have been folded, but allowing for that."""
    size = 0
    for op in ops:
        if type(op) is not Compute:
            is_operand = type(op) is Load and op.space in ("param", "const")
            size += op.cost != "none" and not is_operand and type(op) is not TextureLoad
        elif op.cost != "none":
            found = expansion(op.instruction.name, architecture)
            is_free = found.role in ("copy", "modifier", "extend") or ".wide" in op.instruction.name
            size += (
                _BRANCHING if found.branches else 0 if is_free else 1 if found.role != "other" else found.size
            )
    return size
