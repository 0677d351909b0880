"""Builds the syntax tree while Lark parses: one method for each rule of grammars/ptx.lark."""

import re
from typing import Any, NamedTuple

from lark import Token

from ptxsim.ptx import constants
from ptxsim.ptx.syntax import (
    Address,
    BadStatement,
    Element,
    Function,
    Group,
    Instruction,
    Label,
    Location,
    Module,
    Operand,
    Scope,
    Symbol,
    TargetList,
    Variable,
    Vector,
)
from ptxsim.ptx.types import TYPES

Children = list[Any]

_VECTORS = {"v2": 2, "v4": 4, "v8": 8}
_POINTER_QUALIFIERS = {"ptr", "global", "shared", "const", "local"}
_OPAQUE_TYPES = {"texref", "samplerref", "surfref"}
_STORABLE_TYPE = re.compile(r"pred|b128|[bus](8|16|32|64)|f(16|16x2|32|64)")
_MAX_LIST_LENGTH = 1 << 16


class _Declarator(NamedTuple):
    name: Token
    copies: int | None
    dimensions: list[int]
    initialiser: Operand | None


def _integer(token: Token) -> int:
    return constants.integer(constants.literal(token))


def _variable(linkage: Children, space: str, qualifiers: Children, item: _Declarator) -> Variable:
    words = [q[1:] for q in qualifiers if isinstance(q, str)]
    is_pointer = "ptr" in words
    vector = next((_VECTORS[word] for word in words if word in _VECTORS), 1)
    names = [word for word in words if word not in _VECTORS and word not in _POINTER_QUALIFIERS]
    if len(names) == 1 and names[0] in _OPAQUE_TYPES:
        names = ["b64"]  # a handle: the instructions that use it are refused, not the module
    if len(names) != 1 or not _STORABLE_TYPE.fullmatch(names[0]):
        found = " ".join(f".{name}" for name in names) or "none"
        raise BadStatement(f"{item.name} needs one type, such as .b32; found {found}")
    type_ = TYPES[names[0]]
    if type_.kind == "pred" and space != ".reg":
        raise BadStatement(f"{item.name} is a predicate, so it must be a .reg")

    # What follows .ptr describes the memory pointed to, not the parameter.
    own = qualifiers[: qualifiers.index(".ptr")] if is_pointer else qualifiers
    alignment = max([1, type_.size * vector, *(q for q in own if isinstance(q, int))])
    dimensions = item.dimensions
    if dimensions and not dimensions[0] and isinstance(item.initialiser, Vector):
        dimensions = [len(item.initialiser.items), *dimensions[1:]]
    return Variable(
        line=item.name.line or 0,
        name=str(item.name),
        space=space[1:],
        type=type_,
        vector=vector,
        alignment=alignment,
        dimensions=dimensions,
        copies=item.copies,
        initialiser=item.initialiser,
        is_pointer=is_pointer,
        is_extern=".extern" in linkage,
    )


class TreeBuilder:
    def __init__(self) -> None:
        self.begin(Module("", ""))

    def begin(self, module: Module) -> None:
        self._module = module
        self._location: Location | None = None
        self._seen_locations: dict[tuple[int, ...], Location] = {}

    def start(self, items: Children) -> None:
        for declared in filter(None, items):
            for variable in declared:
                earlier = self._module.variables.get(variable.name)
                if earlier and not earlier.is_extern and not variable.is_extern:
                    raise self._module.error(variable.line, f"{variable.name} is declared twice")
                if not earlier or earlier.is_extern:
                    self._module.variables[variable.name] = variable

    def version(self, children: Children) -> None:
        self._module.version = str(children[0])

    def target(self, children: Children) -> None:
        self._module.target = str(children[0])

    def address_size(self, children: Children) -> None:
        if children[0] != "64":
            raise BadStatement("only .address_size 64 is supported")

    def file(self, children: Children) -> None:
        path = [child for child in children if child.type == "STRING"][-1]
        self._module.files[_integer(children[0])] = re.split(r"[/\\]", path[1:-1])[-1]

    def alias(self, children: Children) -> None:
        name, original = children
        if original not in self._module.functions:
            raise BadStatement(f"function {original} is not declared")
        self._module.functions[str(name)] = self._module.functions[original]

    def pragma(self, _: Children) -> None:
        """Pragmas steer ptxas's optimiser, and mean nothing to a run."""

    def attribute(self, _: Children) -> None:
        """Managed and unified variables behave as any others do on one device."""

    def function(self, children: Children) -> None:
        _, kind, _, results, name, parameters, tuning, *body = children
        self._location = None
        function = Function(
            name.line, str(name), kind == ".entry", results or [], parameters or [], tuning, None
        )
        earlier = self._module.functions.setdefault(function.name, function)
        if body and earlier.body:
            raise self._module.error(name.line, f"{name} is defined twice")
        if body:  # in place, since an alias may already refer to the declaration
            earlier.line, earlier.tuning, earlier.body = name.line, tuning, body[0]
            earlier.results, earlier.parameters = function.results, function.parameters

    def linkage(self, children: Children) -> Children:
        return children

    parameters = qualifiers = linkage

    def parameter(self, children: Children) -> Variable:
        return _variable([], *children)

    def tunings(self, children: Children) -> dict[str, list[int]]:
        return dict(filter(None, children))

    def tuning(self, children: Children) -> tuple[str, list[int]]:
        return children[0][1:], [_integer(number) for number in children[1:]]

    def scope(self, children: Children) -> Scope:
        nested = (child if isinstance(child, list) else [child] for child in children if child)
        return Scope([statement for statements in nested for statement in statements])

    def label(self, children: Children) -> Label:
        return Label(children[0].line, children[0][:-1].rstrip())

    def location(self, children: Children) -> None:
        place, _, inlining = children[0].partition(",")
        here = tuple(int(number) for number in place.split()[1:])
        there = tuple(int(number) for number in inlining.split()[-3:])
        caller = self._seen_locations.get(there, Location(there[0], there[1], None)) if there else None
        self._location = self._seen_locations[here] = Location(here[0], here[1], caller)

    def target_list(self, children: Children) -> TargetList:
        names = []
        for name, copies, *_ in children[1:]:
            if (copies or 0) > _MAX_LIST_LENGTH:
                raise BadStatement(f"a list of targets may have {_MAX_LIST_LENGTH} entries at most")
            names += [str(name)] if copies is None else [f"{name}{i}" for i in range(copies)]
        label = self.label(children)
        return TargetList(label.line, label.name, names)

    def prototype(self, children: Children) -> TargetList:
        return self.target_list(children[:1])

    def declaration(self, children: Children) -> list[Variable]:
        linkage, space, qualifiers, *declarators = children
        return [_variable(linkage, space, qualifiers, item) for item in declarators]

    def alignment(self, children: Children) -> int:
        alignment = _integer(children[0])
        if alignment.bit_count() != 1:
            raise BadStatement(f"alignment {alignment} is not a power of two")
        return alignment

    def declarator(self, children: Children) -> _Declarator:
        name, copies, dimensions, initialiser = children
        return _Declarator(name, copies and _integer(copies), dimensions, initialiser)

    def dimensions(self, children: Children) -> list[int]:
        sizes = [0 if size is None else constants.integer(size) for size in children]
        if any(size < 0 for size in sizes):
            raise BadStatement("an array's size cannot be negative")
        return sizes

    def integer_list(self, children: Children) -> Vector:
        return Vector([int(item) for item in children[0][1:-1].split(",")])

    def instruction(self, children: Children) -> Instruction:
        guard, opcode, *operands = children
        name = opcode.value
        while operands and isinstance(operands[0], Token):
            name += operands.pop(0)
        if guard:
            guard = Symbol(guard.lstrip("@! \t\n"), prefix="!" if "!" in guard else "")
        return Instruction(opcode.line, self._location, guard, name, operands)

    def symbol(self, children: Children) -> Operand:
        name = children[0].value
        return 32 if name == "WARP_SZ" else Symbol(name)

    def number(self, children: Children) -> Operand:
        return constants.literal(children[0].value)

    def conditional(self, children: Children) -> Operand:
        return constants.conditional(*children)

    def chain(self, children: Children) -> Operand:
        return constants.chain(children[::2], [sign.value for sign in children[1::2]])

    def prefixed(self, children: Children) -> Operand:
        return constants.prefixed(children[0].value, children[1])

    def application(self, children: Children) -> Operand:
        return constants.applied(children[0].value, children[1])

    def element(self, children: Children) -> Operand:
        return Element(children[0].value, children[1])

    def address(self, children: Children) -> Operand:
        return Address(children)

    def vector(self, children: Children) -> Operand:
        return Vector(children)

    def group(self, children: Children) -> Operand:
        return Group(children)
