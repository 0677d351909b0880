"""Builds the syntax tree while Lark parses: one method for each rule of grammars/ptx.lark."""

import re
from bisect import bisect_left
from dataclasses import replace
from functools import lru_cache
from sys import intern
from typing import Any, NamedTuple

from lark import Token

from ptxsim.ptx import constants
from ptxsim.ptx.syntax import (
    ALL_BYTES,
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
    Prototype,
    Scope,
    Span,
    Symbol,
    TargetList,
    Variable,
    Vector,
)
from ptxsim.ptx.variables import Attribute, Declarator, Fields, variable

Children = list[Any]

_MAX_NUMBERED = 1 << 18  # names that `<N>` stands for in one module, apart from registers
_TUNING_LENGTHS = {
    **dict.fromkeys(["maxntid", "reqntid", "reqnctapercluster"], (1, 2, 3)),
    **dict.fromkeys(["noreturn", "explicitcluster", "blocksareclusters"], (0,)),
}
_MAY_BE_ZERO = ("maxclusterrank", "abi_preserve", "abi_preserve_control")
_OF_DEVICE_FUNCTIONS = {"noreturn", "abi_preserve", "abi_preserve_control"}
_OLDEST_TARGET = 20  # before it, f32 arithmetic flushed subnormals and mad.f32 truncated its product
_PLAIN_INSTRUCTION = re.compile(r"((@\s*!?\s*\S+\s+)?([^\s;]+)([^;]*);)(\s*)")
_PLAIN_OPERAND = re.compile(r"\{[^}]*|\[[^]]*|[^\s,;}\]]+")

_NO_UNROLL: tuple[str, list[int]] = "nounroll", []  # so that it can stand among a kernel's directives


class _UsedBytes(NamedTuple):
    """A pragma that belongs to the next instruction."""

    mask: int
    span: Span


@lru_cache(maxsize=4096)
def _integer(text: str) -> int:
    if not "0" <= text[0] <= "9":
        raise BadStatement(f"an integer is needed, not {text[:40]}")
    return constants.integer(constants.literal(text))


def _tuning_problem(function: Function, is_defined: bool) -> str | None:
    for name in function.tuning:
        if (name in _OF_DEVICE_FUNCTIONS) == function.is_kernel:
            return f".{name} is not for a {'kernel' if function.is_kernel else 'device function'}"
        if function.is_kernel and not is_defined:
            return f".{name} belongs on the definition of {function.name}"
        if name == "blocksareclusters" and not {"reqntid", "reqnctapercluster"} <= function.tuning.keys():
            return ".blocksareclusters needs .reqntid and .reqnctapercluster"
    return None


def _symbol(name: str) -> Operand:
    return 32 if name == "WARP_SZ" else Symbol(name)


def _guard(text: str | None) -> Symbol | None:
    return Symbol(text[1:].replace("!", "").strip(), 0, "!" if "!" in text else "") if text else None


@lru_cache(maxsize=4096)
def _plain_operand(text: str) -> Operand:
    if "|" in text:
        return constants.chain(list(map(_plain_operand, text.split("|"))), ["|"])
    if text[0] == "%":
        return Symbol(text)
    if text[0] == "{":
        return Vector(list(map(_plain_operand, text[1:].replace(",", " ").split())))
    if text[0] == "[":
        return Address([_plain_base(text[1:])] if "," not in text else _plain_operands(text[1:]))
    if text[0] == "-":
        return constants.prefixed("-", constants.literal(text[1:]))
    return constants.literal(text) if text[0].isdigit() else _symbol(text)


def _plain_operands(text: str) -> list[Operand]:
    return list(map(_plain_operand, _PLAIN_OPERAND.findall(text)))


def _plain_base(text: str) -> Operand:
    name, _, offset = text.replace(" ", "").partition("+")
    if name != "WARP_SZ" and len(offset) < 10:
        return Symbol(name, constants.integer(_plain_operand(offset)) if offset else 0)
    return constants.chain([_symbol(name), _plain_operand(offset or "0")], ["+"])


class TreeBuilder:
    def __init__(self) -> None:
        self.begin(Module("", ""))

    def begin(self, module: Module) -> None:
        self._module = module
        self.end = 0  # of the last token taken, which is that of any rule being built
        self._location: Location | None = None
        self._seen_locations: dict[tuple[int, ...], Location] = {}
        self._inline_asm = [mark.start() for mark in re.finditer("// (?:begin|end) inline asm", module.text)]
        self._numbered = 0

    def _span(self, first: Token) -> Span:
        return first.start_pos or 0, self.end

    def start(self, items: Children) -> None:
        module = self._module
        for function in module.functions.values():
            function.forbids_unrolling |= any(item is _NO_UNROLL for item in items)
        for new in (new for declared in items if isinstance(declared, list) for new in declared):
            if new.space in ("reg", "local", "param"):
                raise module.error(new.line, f"{new.name} is a .{new.space}, so it belongs in a function")
            earlier = module.variables.get(new.name)
            if new.name in module.functions or (earlier and not earlier.is_extern and not new.is_extern):
                raise module.error(new.line, f"{new.name} is declared twice")
            if not earlier or earlier.is_extern:
                module.variables[new.name] = new

    def version(self, children: Children) -> None:
        if not re.fullmatch(r"\d+\.\d+", children[0]):
            raise self._module.error(children[0].line, "a version is written like 8.0")
        self._module.version = str(children[0])

    def target(self, children: Children) -> None:
        for word in children:
            named = re.fullmatch(r"(?:sm|compute)_(\d{1,9})[af]?", word)
            if named and int(named[1]) >= _OLDEST_TARGET:
                self._module.target = str(word)
            elif word == "debug":
                self._module.is_debug = True
            elif word not in ("texmode_unified", "texmode_independent"):
                raise self._module.error(word.line, f"unsupported target {word}")

    def address_size(self, children: Children) -> None:
        if _integer(children[0]) != 64:
            raise self._module.error(children[0].line, "only .address_size 64 is supported")

    def file(self, children: Children) -> None:
        path = [child for child in children if child.type == "STRING"][-1]
        self._module.files[_integer(children[0])] = name = re.split(r"[/\\]", path[1:-1])[-1]
        self._module.paths.setdefault(name, path[1:-1])

    def alias(self, children: Children) -> None:
        name, original = children
        functions = self._module.functions
        if original not in functions or functions[original].is_kernel:
            raise BadStatement(f"{original} is not a device function that has been declared")
        if name in functions and functions[name].body:
            raise BadStatement(f"{name} is defined twice")
        functions[str(name)] = functions[original]

    def pragma(self, children: Children) -> _UsedBytes | tuple[str, list[int]] | None:
        """Any others steer parts of ptxas that are not modelled."""
        for string in children[1:]:
            if (words := string[1:-1].split())[:1] == ["used_bytes_mask"]:
                if len(words) != 2:
                    raise BadStatement("used_bytes_mask takes one integer")
                return _UsedBytes(_integer(words[1]), self._span(children[0]))
        return _NO_UNROLL if '"nounroll"' in children[1:] else None

    def attribute(self, children: Children) -> Attribute:
        """A unified variable behaves as any other does."""
        for word in children:
            if isinstance(word, Token) and word not in (".managed", ".unified"):
                raise self._module.error(word.line or 1, f"unsupported attribute {word}")
        return Attribute(".managed" in children)

    def fields(self, _: Children) -> Fields:
        return Fields()

    def function(self, children: Children) -> None:
        linkage, kind, _, results, name, parameters, tuning, *body = children
        self._location = None
        function = Function(
            name.line, str(name), kind == ".entry", results or [], parameters or [], tuning, None
        )
        if function.is_kernel and (
            results or any(p.space != "param" or not p.size for p in parameters or [])
        ):
            raise self._module.error(
                name.line, "a kernel has no results, and only .param parameters with a size"
            )
        function.forbids_unrolling = tuning.pop(_NO_UNROLL[0], None) is not None
        if problem := _tuning_problem(function, is_defined=bool(body)):
            raise self._module.error(name.line, problem)
        earlier = self._module.functions.setdefault(function.name, function)
        if earlier.is_kernel != function.is_kernel:
            raise self._module.error(name.line, f"{name} is declared both as a kernel and as a function")
        if body and earlier.body:
            raise self._module.error(name.line, f"{name} is defined twice")
        if body:  # in place, since an alias may already refer to the declaration
            earlier.line, earlier.tuning, earlier.body = name.line, tuning, body[0]
            earlier.results, earlier.parameters = function.results, function.parameters
            self._note_linkage(function.name, linkage)

    def _note_linkage(self, name: str, linkage: list[Token]) -> None:
        if linkage and ".extern" not in linkage:
            self._module.linkage[name] = str(linkage[-1])

    def linkage(self, children: Children) -> Children:
        return children

    parameters = qualifiers = linkage

    def parameter(self, children: Children) -> Variable:
        parameter = variable(*children)
        if parameter.space not in ("param", "reg") or parameter.copies is not None:
            raise BadStatement(f"the parameter {parameter.name} must be one .param or .reg")
        return parameter

    def tunings(self, children: Children) -> dict[str, list[int]]:
        if any(isinstance(child, _UsedBytes) for child in children):
            raise BadStatement("used_bytes_mask belongs in front of a load")
        return dict(filter(None, children))

    def tuning(self, children: Children) -> tuple[str, list[int]]:
        name, numbers = children[0][1:], [_integer(number) for number in children[1:]]
        if len(numbers) not in _TUNING_LENGTHS.get(name, (1,)) or (0 in numbers and name not in _MAY_BE_ZERO):
            raise self._module.error(children[0].line, f".{name} cannot have the values {numbers}")
        return name, numbers

    def scope(self, children: Children) -> Scope:
        statements: Children = []
        pragmas: list[_UsedBytes] = []
        forbids_unrolling = False
        for child in filter(None, children[1:-1]):
            if isinstance(child, _UsedBytes):
                pragmas.append(child)
                continue
            if child is _NO_UNROLL:
                forbids_unrolling = True
                continue
            run = child if isinstance(child, list) else [child]
            if forbids_unrolling and isinstance(run[0], Instruction):
                run[0].forbids_unrolling, forbids_unrolling = True, False
            if pragmas and isinstance(run[0], Instruction | Scope):
                if isinstance(run[0], Instruction):
                    run[0].used_bytes = pragmas[-1].mask
                self._module.pragmas[run[0]] = [pragma.span for pragma in pragmas]
                pragmas = []
            statements += run
        return Scope(statements, self._span(children[0]))

    def label(self, children: Children) -> Label:
        return Label(children[0].line, children[0][:-1].rstrip(), self._span(children[0]))

    def location(self, children: Children) -> None:
        if bisect_left(self._inline_asm, children[0].start_pos) % 2:
            return  # LLVM counts on through the lines of the asm's text, which are no lines of the source
        place, _, inlining = children[0].partition(",")
        here = tuple(map(_integer, place.split()[1:]))
        there = tuple(map(_integer, inlining.split()[-3:]))
        caller = self._seen_locations.get(there, Location(there[0], there[1], None)) if there else None
        self._location = self._seen_locations[here] = Location(here[0], here[1], caller)

    def _names(self, item: Declarator) -> list[str]:
        if item.copies is None:
            return [item.name]
        self._numbered += item.copies * (len(item.name) // 64 + 1)
        if self._numbered > _MAX_NUMBERED:
            raise BadStatement(f"more than the limit of {_MAX_NUMBERED} numbered labels and variables")
        return [f"{item.name}{number}" for number in range(item.copies)]

    def target_list(self, children: Children) -> TargetList:
        label = self.label(children)
        targets = [name for item in children[2:] for name in self._names(item)]
        return TargetList(label.line, label.name, targets, children[1] == ".calltargets", label.span)

    def prototype(self, children: Children) -> Prototype:
        label = self.label(children)
        return Prototype(label.line, label.name, children[1] or [], children[3] or [], label.span)

    def declaration(self, children: Children) -> list[Variable]:
        linkage, space, qualifiers, *declarators = children
        variables = []
        for item in declarators:
            declared = variable(space, qualifiers, item, ".extern" in linkage)
            declared.span = self._span(linkage[0] if linkage else space)
            self._note_linkage(declared.name, linkage)
            if 0 in declared.dimensions and not declared.is_extern:
                raise BadStatement(f"{item.name} needs a size, or to be .extern")
            if space == ".reg":
                variables.append(declared)
            else:
                variables += [replace(declared, name=name, copies=None) for name in self._names(item)]
        return variables

    def plain_registers(self, children: Children) -> list[Variable]:
        space, type_, declarator = children[0].removesuffix(";").split()
        name, _, copies = declarator.removesuffix(">").partition("<")
        item = Declarator(children[0].line, name, int(copies) if copies else None, [], None)
        declared = variable(space, [type_], item)
        declared.span = self._span(children[0])
        return [declared]

    def alignment(self, children: Children) -> int:
        alignment = _integer(children[0])
        if alignment.bit_count() != 1:
            raise BadStatement(f"alignment {alignment} is not a power of two")
        return alignment

    def declarator(self, children: Children) -> Declarator:
        name, copies, dimensions, initialiser = children
        return Declarator(name.line, str(name), copies and _integer(copies), dimensions, initialiser)

    def dimensions(self, children: Children) -> list[int]:
        sizes = [0 if size is None else constants.integer(size) for size in children]
        if any(size < 0 for size in sizes):
            raise BadStatement("an array's size cannot be negative")
        return sizes

    def integer_list(self, children: Children) -> Vector:
        return Vector(list(map(int, children[0][1:-1].replace(",", " ").split())))

    def instruction(self, children: Children) -> Instruction:
        guard, opcode, *rest = children
        modifiers = [child for child in rest if isinstance(child, Token)]
        name = "".join([opcode.value, *modifiers])
        operands, span = rest[len(modifiers) :], self._span(guard or opcode)
        return Instruction(opcode.line, self._location, _guard(guard), name, operands, ALL_BYTES, span)

    def plain_instructions(self, children: Children) -> list[Instruction]:
        line, start, location, instructions = children[0].line, children[0].start_pos, self._location, []
        for whole, guard, name, rest, gap in _PLAIN_INSTRUCTION.findall(children[0]):
            if guard:
                line += guard.count("\n")
            try:
                operands = _plain_operands(rest)
            except BadStatement as problem:
                raise self._module.error(line, problem) from None
            end = start + len(whole)
            guard = _guard(guard) if guard else None
            instructions.append(
                Instruction(line, location, guard, intern(name), operands, ALL_BYTES, (start, end))
            )
            line += rest.count("\n") + gap.count("\n")
            start = end + len(gap)
        return instructions

    def symbol(self, children: Children) -> Operand:
        return _symbol(children[0].value)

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
        return Address(children[:-1], is_unified=children[-1] is not None)

    def vector(self, children: Children) -> Operand:
        return Vector(children)

    def group(self, children: Children) -> Operand:
        return Group(children)


BUILDER = TreeBuilder()  # the one that the parser calls
