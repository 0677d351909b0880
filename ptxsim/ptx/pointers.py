"""Guesses which of a kernel's parameters are pointers, and to what, from how it uses them."""

from ptxsim.ptx.symbols import Names, variables_in
from ptxsim.ptx.syntax import Address, Function, Instruction, Module, Operand, Symbol, Variable
from ptxsim.ptx.types import TYPES, Type

_COPIES = ("mov", "cvta", "selp", "ld", "st")
_OFFSETS = ("add", "sub", "mad", "and", "or")
_ACCESSES = ("ld", "ldu", "st", "atom", "red", "cp", "wmma", "prefetch")


def _name(operand: Operand) -> str | None:
    if isinstance(operand, Address):
        return _name(operand.items[0])
    return operand.name if isinstance(operand, Symbol) else None


def pointer_parameters(module: Module, kernel: Function) -> dict[Variable, Type | None]:
    """Each with the type that is first accessed through it, if any is."""
    walk = Names.of_module(module).walk(kernel)
    code = [(s.name.split("."), s.operands) for s, _ in walk if isinstance(s, Instruction) and s.operands]
    candidates = [p for p in kernel.parameters if p.size == 8 and not p.type.is_float and not p.dimensions]
    copies = {p: _reach(p.name, code, _COPIES, set()) for p in candidates}
    converted = {_name(operands[-1]) for words, operands in code if words[0] == "cvta"}
    certain = [p for p in candidates if p.is_pointer or copies[p] & converted]
    based = set[str | None]().union(*(_reach(p.name, code, _COPIES + _OFFSETS, set()) for p in certain))
    passed_on = {variable.name for variable in variables_in(kernel.body) if variable.space == "param"}

    pointers: dict[Variable, Type | None] = {}
    for parameter in candidates:
        # An offset that is added to a known pointer is not a pointer itself.
        reached = _reach(parameter.name, code, _COPIES + _OFFSETS, set() if parameter in certain else based)
        accesses = [
            words
            for words, operands in code
            if words[0] in _ACCESSES and not _is_parameter_access(words)
            if any(isinstance(operand, Address) and _name(operand) in reached for operand in operands)
        ]
        if accesses or parameter in certain or reached & passed_on:
            pointers[parameter] = next((TYPES[words[-1]] for words in accesses if words[-1] in TYPES), None)
    return pointers


def _is_parameter_access(words: list[str]) -> bool:
    return any(word.startswith("param") for word in words)


def _reach(
    start: str, code: list[tuple[list[str], list[Operand]]], opcodes: tuple[str, ...], barred: set[str | None]
) -> set[str | None]:
    """The names that a value flows into by way of `opcodes`."""
    reached: set[str | None] = {start}
    size = 0
    while size < len(reached):
        size = len(reached)
        for words, (destination, *sources) in code:
            if words[0] in opcodes and (words[0] not in _ACCESSES or _is_parameter_access(words)):
                inputs = sources[-1:] if words[0] == "mad" else sources
                if not reached.isdisjoint(map(_name, inputs)) and _name(destination) not in {None} | barred:
                    reached.add(_name(destination))
    return reached
