"""What each name means at each point of a function."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeVar

from ptxsim.ptx.syntax import Function, Instruction, Label, Module, Prototype, Scope, TargetList, Variable

Declaration = Variable | Label | TargetList | Prototype | Function
Kind = TypeVar("Kind")


class Names:
    """The names of one scope, in front of those of the scopes around it."""

    def __init__(self, module: Module, outer: Names | None = None) -> None:
        self._module = module
        self._outer = outer
        self._plain: dict[str, Declaration] = {}
        self._numbered: dict[str, Variable] = {}  # %r<100> is filed under %r
        self.resolved: dict[str, Any] = {}  # what a decoder has made of names, until the next declaration

    @classmethod
    def of_module(cls, module: Module) -> Names:
        names = cls(module)
        names._plain.update(module.functions)
        for variable in module.variables.values():
            names.declare(variable)
        return names

    def declare(self, declaration: Declaration) -> None:
        name = declaration.name
        self.resolved.clear()
        if isinstance(declaration, Variable) and declaration.copies is not None:
            earlier: Declaration = self._numbered.setdefault(name, declaration)
        else:
            earlier = self._own(name) or self._plain.setdefault(name, declaration)
        if earlier is not declaration and name != "_":
            problem = f"{name} is already declared on line {earlier.line}"
            raise self._module.error(declaration.line, problem)

    def find(self, name: str) -> Declaration | None:
        names: Names | None = self
        while names:
            if found := names._own(name):
                return found
            names = names._outer
        return None

    def around(self, declaration: Declaration) -> Names:
        """The names as a declaration that is in sight sees them."""
        names = self
        while names._outer and names._own(declaration.name) is not declaration:
            names = names._outer
        return names

    def _own(self, name: str) -> Declaration | None:
        if found := self._plain.get(name):
            return found
        stem = name.rstrip("0123456789")
        family = self._numbered.get(stem)
        if family and 0 < len(name) - len(stem) < 20 and int(name[len(stem) :]) < (family.copies or 0):
            return family
        return None

    def walk(self, function: Function) -> Iterator[tuple[Instruction | Label | Variable, Names]]:
        """Each statement of a function in turn, with the names that it can see."""
        names = Names(self._module, self)
        for variable in function.results + function.parameters:
            names.declare(variable)
        return names._walk_scope(function.body or Scope([]))

    def _walk_scope(self, scope: Scope) -> Iterator[tuple[Instruction | Label | Variable, Names]]:
        names = Names(self._module, self)
        others = [statement for statement in scope.statements if not isinstance(statement, Instruction)]
        for other in others:  # a branch may come before its label
            if isinstance(other, Label | TargetList | Prototype):
                names.declare(other)
        for statement in scope.statements:
            if isinstance(statement, Instruction):
                yield statement, names
            elif isinstance(statement, Scope):
                yield from names._walk_scope(statement)
            elif isinstance(statement, Label | Variable):
                if isinstance(statement, Variable):
                    names.declare(statement)
                yield statement, names


def statements_in(scope: Scope | None, kind: type[Kind]) -> Iterator[Kind]:
    for statement in scope.statements if scope else []:
        if isinstance(statement, Scope):
            yield from statements_in(statement, kind)
        elif isinstance(statement, kind):
            yield statement


def variables_in(scope: Scope | None) -> Iterator[Variable]:
    return statements_in(scope, Variable)
