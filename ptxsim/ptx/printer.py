"""Writes statements as PTX from their fields. Each parses to an equal one, but for where it stands."""

import struct
from collections.abc import Iterable
from typing import assert_never

from ptxsim.ptx.syntax import (
    ALL_BYTES,
    Address,
    Element,
    Group,
    Instruction,
    Label,
    Operand,
    Pair,
    Prototype,
    Scope,
    Single,
    Statement,
    Symbol,
    TargetList,
    Unsigned,
    Variable,
    Vector,
)

_LEAST_INTEGER = -1 << 63  # its magnitude is a .u64, which stays one when it is negated


def statement_lines(statement: Statement) -> list[str]:
    match statement:
        case Instruction(used_bytes=mask):
            pragmas = ["nounroll"] * statement.forbids_unrolling
            pragmas += [f"used_bytes_mask {mask:#x}"] * (mask != ALL_BYTES)
            return [*(f'.pragma "{each}";' for each in pragmas), _instruction(statement)]
        case Label(name=name):
            return [f"{name}:"]
        case Variable():
            return [f"{_variable(statement)};"]
        case TargetList(name=name, targets=targets, is_for_calls=is_for_calls):
            return [f"{name}: .{'call' if is_for_calls else 'branch'}targets {', '.join(targets)};"]
        case Prototype(name=name, results=results, parameters=parameters):
            given, taken = (", ".join(map(_variable, each)) for each in (results, parameters))
            return [f"{name}: .callprototype ({given}) _ ({taken});"]
        case Scope(statements):
            return ["{", *(f"\t{line}" for inner in statements for line in statement_lines(inner)), "}"]
    assert_never(statement)


def _instruction(instruction: Instruction) -> str:
    guard = f"@{_operand(instruction.guard)} " if instruction.guard else ""
    return f"{guard}{instruction.name} {_operands(instruction.operands)}".rstrip() + ";"


def _variable(variable: Variable) -> str:
    words = [
        ".extern" * variable.is_extern,
        f".{variable.space}",
        f".align {variable.alignment}" * (variable.alignment > max(variable.type.size * variable.vector, 1)),
        f".v{variable.vector}" * (variable.vector > 1),
        str(variable.type),
        ".ptr" * variable.is_pointer,
        variable.name
        + f"<{variable.copies}>" * (variable.copies is not None)
        + "".join(f"[{size or ''}]" for size in variable.dimensions),
        "" if variable.initialiser is None else f"= {_operand(variable.initialiser)}",
    ]
    return " ".join(filter(None, words))


def _operands(operands: Iterable[Operand]) -> str:
    return ", ".join(map(_operand, operands))


def _operand(operand: Operand) -> str:
    match operand:
        case Symbol():
            return _symbol(operand)
        case Unsigned():
            return f"{operand}U"
        case int():
            return f"(.s64){-operand}" if operand == _LEAST_INTEGER else f"{operand:d}"
        case float():
            return f"0d{struct.pack('>d', operand).hex().upper()}"
        case Single(bits):
            return f"0f{bits:08X}"
        case Element(array, index):
            return f"{array}[{_operand(index)}]"
        case Pair(first, second):
            return "|".join(f"({half})" if "+" in half else half for half in map(_operand, (first, second)))
        case Vector(items):
            return f"{{{_operands(items)}}}"
        case Address(items, is_unified):
            return f"[{_operands(items)}]" + ".unified" * is_unified
        case Group(items):
            return f"({_operands(items)})"
    assert_never(operand)


def _symbol(symbol: Symbol) -> str:
    text = symbol.prefix + (f"generic({symbol.name})" if symbol.generic else symbol.name)
    if symbol.offset:
        text += f"+{_operand(symbol.offset)}"
    return text if symbol.byte is None else f"{0xFF << 8 * symbol.byte:#x}({text})"
