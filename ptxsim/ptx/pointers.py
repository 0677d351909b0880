"""Guesses which of a kernel's parameters are pointers, and to what, from how it uses them."""

from collections import defaultdict
from collections.abc import Collection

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


class _Flow:
    """Where a kernel's values go, by name and in any order."""

    def __init__(self, module: Module, kernel: Function) -> None:
        self.converted: set[str | None] = set()
        self.accesses: list[tuple[str | None, Type | None]] = []  # the name in each address, and the type
        self._copies: defaultdict[str | None, list[str]] = defaultdict(list)
        self._offsets: defaultdict[str | None, list[str]] = defaultdict(list)
        for statement, _ in Names.of_module(module).walk(kernel):
            if isinstance(statement, Instruction) and statement.operands:
                self._note(statement.name, statement.operands)

    def _note(self, name: str, operands: list[Operand]) -> None:
        opcode = name.partition(".")[0]
        if opcode == "cvta":
            self.converted.add(_name(operands[-1]))
        if opcode in _ACCESSES and ".param" not in name:
            type_ = TYPES.get(name.rpartition(".")[2])
            self.accesses += [(_name(each), type_) for each in operands if isinstance(each, Address)]
        elif (opcode in _COPIES or opcode in _OFFSETS) and (destination := _name(operands[0])):
            edges = self._copies if opcode in _COPIES else self._offsets
            for source in operands[1:][-1:] if opcode == "mad" else operands[1:]:
                edges[_name(source)].append(destination)

    def reach(self, start: str, *, adds_offsets: bool, barred: Collection[str] = ()) -> set[str]:
        """The names that a value flows into."""
        reached, pending = {start}, [start]
        while pending:
            source = pending.pop()
            for name in self._copies[source] + (self._offsets[source] if adds_offsets else []):
                if name not in reached and name not in barred:
                    reached.add(name)
                    pending.append(name)
        return reached


def pointer_parameters(module: Module, kernel: Function) -> dict[Variable, Type | None]:
    """Each with the type that is first accessed through it, if any is."""
    flow = _Flow(module, kernel)
    candidates = [p for p in kernel.parameters if p.size == 8 and not p.type.is_float and not p.dimensions]
    certain = [
        p for p in candidates if p.is_pointer or flow.reach(p.name, adds_offsets=False) & flow.converted
    ]
    based = {name for p in certain for name in flow.reach(p.name, adds_offsets=True)}
    passed_on = {variable.name for variable in variables_in(kernel.body) if variable.space == "param"}

    pointers: dict[Variable, Type | None] = {}
    for parameter in candidates:
        # An offset that is added to a known pointer is not a pointer itself.
        reached = flow.reach(parameter.name, adds_offsets=True, barred=() if parameter in certain else based)
        types = [type_ for name, type_ in flow.accesses if name in reached]
        if types or parameter in certain or reached & passed_on:
            pointers[parameter] = next(filter(None, types), None)
    return pointers
