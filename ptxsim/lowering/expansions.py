"""What each PTX instruction becomes on its own, as read from the machine code of ptxas 13.0."""

from functools import lru_cache
from typing import NamedTuple

from ptxsim.lowering.graph import Role
from ptxsim.ptx.types import TYPES


class Expansion(NamedTuple):
    role: Role = "other"
    cost: str | None = None  # None keeps the declared row
    size: int = 1  # machine instructions
    repeats: int = 1
    since: int = 0
    delay: int = 0  # cycles that its other instructions add to its row's latency
    branches: bool = False  # round a slow path, so nothing of the warp's own overlaps it


_SCALING = 21  # of a subnormal: a comparison, and a guarded product on each side
_ANY = ""
_NARROW, _WIDE = "u16 s16 u32 s32", "u64 s64"
_INTEGERS = f"u8 s8 {_NARROW} {_WIDE}"
_HALVES = "f16 bf16 f16x2 bf16x2"
_ROUNDED = "rn rz rm rp"

# The opcodes; the first type; the last; modifiers, one of which it has. The first row that fits counts.
# Those for divisions and square roots describe a whole sequence.
_ROWS: list[tuple[str, str, str, str, Expansion]] = [
    ("mov cvta", _ANY, _ANY, _ANY, Expansion("copy")),
    ("cvt", _INTEGERS, _INTEGERS, "sat", Expansion(cost="int")),
    ("cvt", "u16 s16", f"{_NARROW} {_WIDE}", _ANY, Expansion("copy", "int")),
    ("cvt", f"u32 s32 {_WIDE}", f"u16 u32 {_WIDE}", _ANY, Expansion("copy", "int")),
    ("cvt", "u32 s32", "s32", _ANY, Expansion("copy", "int")),
    ("cvt", _WIDE, "s32", _ANY, Expansion("extend", "int")),
    ("cvt", _INTEGERS, _INTEGERS, _ANY, Expansion(cost="int")),
    ("cvt", "f32", "bf16", _ANY, Expansion(cost="int")),
    ("cvt", "f32", "f16", _ANY, Expansion(cost="fp16")),
    ("cvt", "f32", "f32", "rni rzi rmi rpi", Expansion()),
    ("cvt", "f32", "f32", _ANY, Expansion(cost="fp32")),
    ("cvt", _HALVES, "f32", "rn", Expansion(cost="int", since=80)),
    ("cvt", "f32", "u32 s32", "rn", Expansion(cost="int", since=86)),
    ("cvt", _ANY, _ANY, "rna", Expansion(cost="int", size=3, repeats=3)),
    ("neg abs", _ANY, f"{_HALVES} f32 f64", _ANY, Expansion("modifier")),
    ("neg not", _ANY, "s32 pred b16 b32", _ANY, Expansion("modifier")),
    ("add sub", _ANY, _NARROW, "cc sat", Expansion()),
    ("add sub", _ANY, _WIDE, "cc", Expansion(size=2, repeats=2)),
    ("add", _ANY, _NARROW, _ANY, Expansion("add")),
    ("add", _ANY, _WIDE, _ANY, Expansion("add", size=2, repeats=2)),
    ("sub", _ANY, _NARROW, _ANY, Expansion("subtract")),
    ("sub", _ANY, _WIDE, _ANY, Expansion("subtract", size=2, repeats=2)),
    ("mul", _ANY, _NARROW, "lo wide", Expansion("multiply")),
    ("mul", _ANY, _WIDE, "lo", Expansion("multiply", size=4, repeats=3)),
    ("mad", _ANY, _WIDE, "cc", Expansion()),
    ("mad", _ANY, _WIDE, "lo", Expansion("wide_multiply_add", size=4, repeats=3)),
    ("mul mad", _ANY, _WIDE, "hi", Expansion(size=7, repeats=5)),
    ("shl", _ANY, "b16 b32", _ANY, Expansion("shift_left")),
    ("shl", _ANY, "b64", _ANY, Expansion("shift_left", size=2, repeats=2)),
    ("and or xor", _ANY, "pred b16 b32", _ANY, Expansion("logic")),
    ("and or xor", _ANY, "b64", _ANY, Expansion("logic", size=2, repeats=2)),
    ("setp", _ANY, "f32", "and or xor", Expansion(cost="int")),
    ("setp", _ANY, f"b64 {_WIDE}", "and or xor", Expansion(size=2, repeats=2)),
    ("setp", _ANY, _ANY, "and or xor", Expansion()),
    ("setp", _ANY, f"b64 {_WIDE}", _ANY, Expansion("compare", size=2, repeats=2)),
    ("setp", _ANY, f"b16 b32 f32 {_NARROW}", _ANY, Expansion("compare", "int")),
    ("setp", _ANY, "f64", _ANY, Expansion("compare", "fp64")),
    ("set min max copysign testp", _ANY, "f32", _ANY, Expansion(cost="int")),
    ("shr not neg selp set addc subc", _ANY, f"b64 {_WIDE}", _ANY, Expansion(size=2, repeats=2)),
    ("selp", _ANY, "f64", _ANY, Expansion(size=2, repeats=2)),
    ("min max abs", _ANY, _WIDE, _ANY, Expansion(size=4, repeats=4)),
    ("min max", _ANY, "f64", _ANY, Expansion(size=6, repeats=2)),
    ("bfe bfi", _ANY, "b32 u32 s32", _ANY, Expansion(size=2, repeats=2)),
    ("bfe bfi", _ANY, f"b64 {_WIDE}", _ANY, Expansion(size=5, repeats=5)),
    ("clz", _ANY, "b32", _ANY, Expansion(size=2)),
    ("popc brev clz bfind", _ANY, f"b64 {_WIDE}", _ANY, Expansion(size=4, repeats=2)),
    ("div rem", _ANY, "u16 u32", _ANY, Expansion("unsigned_divide", size=17)),
    ("div rem", _ANY, "s16 s32", _ANY, Expansion(size=25)),
    ("div rem", _ANY, _WIDE, _ANY, Expansion(size=80, repeats=6, branches=True)),
    ("div rcp sqrt", _ANY, "f32", _ROUNDED, Expansion(size=10, branches=True)),
    ("div rcp sqrt", _ANY, "f64", _ROUNDED, Expansion(size=20, branches=True)),
    ("div", _ANY, _ANY, "full", Expansion(size=7, delay=_SCALING)),
    ("div", _ANY, _ANY, "ftz", Expansion(size=2, delay=4)),
    ("div", _ANY, _ANY, _ANY, Expansion(size=5, delay=_SCALING)),
    ("ex2 tanh", _ANY, "f16x2 bf16x2", _ANY, Expansion(size=3, repeats=2)),
    ("rcp sqrt rsqrt ex2 lg2", _ANY, _ANY, "ftz", Expansion()),
    ("rsqrt", _ANY, "f64", _ANY, Expansion(size=20, branches=True)),
    ("rcp", _ANY, "f32", _ANY, Expansion(size=7, delay=_SCALING)),
    ("sqrt rsqrt ex2 lg2", _ANY, "f32", _ANY, Expansion(size=4, delay=_SCALING)),
    ("sin cos", _ANY, _ANY, _ANY, Expansion(size=2, delay=4)),
]


def _fits(choices: str, words: list[str]) -> bool:
    return choices == _ANY or any(choice in words for choice in choices.split())


@lru_cache(maxsize=4096)
def expansion(name: str, architecture: int) -> Expansion:
    opcode, *modifiers = name.split(".")
    types = [word for word in modifiers if word in TYPES]
    for opcodes, first, last, marks, found in _ROWS:
        is_candidate = opcode in opcodes.split() and found.since <= architecture
        if is_candidate and _fits(first, types[:1]) and _fits(last, types[-1:]) and _fits(marks, modifiers):
            return found
    return Expansion()
