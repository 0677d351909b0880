"""Constant expressions (PTX ISA 4.5), and the bits that a constant has in a given type.

Where ptxas and the manual differ, this follows ptxas: a remainder is unsigned, a shift's count wraps
at 64, and `?:` leaves its choice's type alone.
"""

import operator
import struct
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ptxsim.ptx.syntax import BadStatement, Group, Operand, Pair, Single, Symbol, Unsigned
from ptxsim.ptx.types import F32, F64, Type

_WORD = (1 << 64) - 1
_LOOSEST_FIRST = ["||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %"]
_PRECEDENCE = {sign: level for level, signs in enumerate(_LOOSEST_FIRST) for sign in signs.split()}

_Operation = Callable[[Any, Any], Any]
_TESTS: dict[str, _Operation] = {
    "<": operator.lt,
    ">": operator.gt,
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "&&": lambda a, b: bool(a and b),
    "||": lambda a, b: bool(a or b),
}
_ON_FLOATS: dict[str, _Operation] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
}
_ON_INTEGERS: dict[str, _Operation] = _ON_FLOATS | {
    "/": lambda a, b: abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1),
    "%": lambda a, b: (a & _WORD) % (b & _WORD),
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": lambda a, b: a << b % 64,
    ">>": lambda a, b: a >> b % 64,
}


def literal(text: str) -> int | float | Single:
    marker = text[:2].lower()
    digits = text.removesuffix("U")
    try:
        if marker == "0f":
            return Single(int(text[2:], 16))
        if marker == "0d":
            return float(struct.unpack(">d", bytes.fromhex(text[2:]))[0])
        if marker not in ("0x", "0b") and not digits.isdigit():
            return float(text)
        value = int(digits, 8 if digits.isdigit() and digits[0] == "0" else 0)
    except (ValueError, struct.error):
        raise BadStatement(f"{text[:40]} is not a valid number") from None
    if value > _WORD:
        raise BadStatement(f"{text[:40]} does not fit in 64 bits")
    return Unsigned(value) if value >> 63 or digits != text else value


def ungrouped(operand: Operand) -> Operand:
    while isinstance(operand, Group) and len(operand.items) == 1:
        operand = operand.items[0]
    return operand


def integer(operand: Operand) -> int:
    value = ungrouped(operand)
    if not isinstance(value, int):
        raise BadStatement("an integer constant is needed here")
    return value


def _wrapped(value: int, unsigned: bool) -> int:
    return Unsigned(value & _WORD) if unsigned else ((value + (1 << 63)) & _WORD) - (1 << 63)


def prefixed(sign: str, operand: Operand) -> Operand:
    value = ungrouped(operand)
    if isinstance(value, Symbol) and sign in ("!", "-") and not value.prefix:
        return replace(value, prefix=sign)
    if isinstance(value, float) and sign in ("+", "-"):
        return -value if sign == "-" else value
    value = integer(value)
    if sign in ("+", "-"):
        return _wrapped(-value if sign == "-" else value, isinstance(value, Unsigned))
    if sign == "!":
        return int(not value)
    return _wrapped(~value, True) if sign == "~" else _wrapped(value, ".u64" in sign)


def _combined(sign: str, a: Operand, b: Operand) -> Operand:
    a, b = ungrouped(a), ungrouped(b)
    if isinstance(a, Symbol) and isinstance(b, Symbol) and sign == "|":
        return Pair(a, b)
    if isinstance(a, Symbol) and isinstance(b, int) and sign in ("+", "-"):
        return replace(a, offset=_ON_INTEGERS[sign](a.offset, _wrapped(b, False)))
    if not (isinstance(a, int | float) and isinstance(b, int | float)):
        raise BadStatement(f"'{sign}' needs constants on both sides")
    if sign in ("/", "%") and b == 0:
        raise BadStatement("division by zero in a constant")
    if isinstance(a, float) or isinstance(b, float):
        if sign in _TESTS:
            return int(_TESTS[sign](a, b))
        if sign not in _ON_FLOATS:
            raise BadStatement(f"'{sign}' needs integers")
        return float(_ON_FLOATS[sign](a, b))
    is_shift = sign in ("<<", ">>")
    unsigned = sign == "%" or isinstance(a, Unsigned) or (isinstance(b, Unsigned) and not is_shift)
    a, b = _wrapped(a, unsigned), _wrapped(b, unsigned)
    if sign in _TESTS:
        return int(_TESTS[sign](a, b))
    return _wrapped(_ON_INTEGERS[sign](a, b), unsigned)


def chain(operands: list[Operand], signs: list[str]) -> Operand:
    """Evaluate `operands[0] signs[0] operands[1] ...` with C's precedence."""
    if isinstance(operands[0], Symbol) and signs[0] == "+" and not isinstance(operands[1], Symbol):
        return _combined("+", operands[0], chain(operands[1:], signs[1:]))  # all the rest is the offset
    values, waiting = [operands[0]], list[str]()

    def reduce_down_to(level: int) -> None:
        while waiting and _PRECEDENCE[waiting[-1]] >= level:
            right = values.pop()
            values[-1] = _combined(waiting.pop(), values[-1], right)

    for sign, operand in zip(signs, operands[1:], strict=True):
        reduce_down_to(_PRECEDENCE[sign])
        waiting.append(sign)
        values.append(operand)
    reduce_down_to(0)
    return values[0]


def conditional(test: Operand, if_true: Operand, if_false: Operand) -> Operand:
    return ungrouped(if_true if integer(test) else if_false)


def applied(function: str, argument: Operand) -> Operand:
    """The operators of initialisers: `generic(x)`, and a byte mask such as `0xff00(x)`."""
    if function == "generic" and isinstance(argument, Symbol):
        return replace(argument, generic=True)
    masks: list[object] = [0xFF << 8 * byte for byte in range(8)]
    if not function[0].isdigit() or literal(function) not in masks:
        raise BadStatement(f"{function}(...) is not an operator")
    byte = masks.index(literal(function))
    if isinstance(argument, Symbol):
        return replace(argument, byte=byte)
    return integer(argument) >> 8 * byte & 0xFF


def encode(value: Operand, type_: Type) -> int:
    """The bits of a constant in `type_`. As in ptxas, integers and floats do not mix."""
    match value:
        case int() if type_.kind == "pred":
            return int(value != 0)
        case int() if not type_.is_float:
            return value & (1 << type_.bits) - 1
        case Single(bits) if type_.name in ("f32", "b32", "f64"):
            return bits  # ptxas does not convert, even to .f64
        case float() if type_.name in ("f64", "b64"):
            return int(np.float64(value).view(np.uint64))
        case float() if type_ is F32:
            with np.errstate(over="ignore"):
                return int(np.float32(value).view(np.uint32))
        case int() if type_ in (F32, F64):
            raise BadStatement(f"the integer {value} is not a {type_} constant; write {value}.0")
    raise BadStatement(f"this constant cannot be a {type_}")
