"""One instruction as it is being decoded: turns the operands as written into ones that run."""

from __future__ import annotations

from functools import lru_cache
from typing import TypeVar

from ptxsim.functional.decoding import special
from ptxsim.functional.decoding.forms import Declaration, Form
from ptxsim.functional.decoding.frame import Frame
from ptxsim.functional.native.lanes import Lanes
from ptxsim.functional.state.probes import probe
from ptxsim.functional.state.simt import unless
from ptxsim.ir.memory_ops import Probe
from ptxsim.ir.operands import (
    Constant,
    Derived,
    Displaced,
    FrameBase,
    Quadword,
    Register,
    Sink,
    Source,
    Sources,
    Target,
    Targets,
    meaning,
)
from ptxsim.ir.ops import Op, Origin
from ptxsim.ptx.constants import encode, ungrouped
from ptxsim.ptx.symbols import Names
from ptxsim.ptx.syntax import (
    Address,
    BadStatement,
    Element,
    Function,
    Instruction,
    Operand,
    Single,
    Symbol,
    Variable,
    Vector,
)
from ptxsim.ptx.types import B64, PRED, TYPES, U64, Type

Found = TypeVar("Found")

_COMPONENTS = {letter: index % 4 for index, letter in enumerate("xyzwrgba")}
_TAKE_WIDER_REGISTERS = ("ld", "ldu", "st", "cvt")
_NUMBER = int | float | Single


class _Declared:
    """A register, with the operand that it last served as: most are used as one type only."""

    __slots__ = ("held", "index", "operand", "used_as")

    def __init__(self, index: int, held: Type) -> None:
        self.index = index
        self.held = held
        self.used_as: Type | None = None
        self.operand: Register


class Decoder:
    def __init__(
        self, frame: Frame, names: Names, instruction: Instruction, declaration: Declaration, form: Form
    ) -> None:
        self.frame = frame
        self.program = frame.program
        self.names = names
        self._known: dict[str, _Declared] = names.resolved
        self.declaration = declaration
        self.form = form
        self.preludes: list[Op] = []  # ops that fetch its operands
        cost = declaration.cost
        if cost == "float":
            cost = f"fp{8 * form.type.dtype.itemsize}"
        guard = self.source(instruction.guard, PRED) if instruction.guard else None
        self.origin = Origin(instruction, guard, cost)

    def costing(self, cost: str) -> Origin:
        return Origin(self.origin.instruction, self.origin.guard, cost)

    def temporary(self, type_: Type) -> Register:
        return Register(self.program.new_register(type_.raw), type_.raw, type_)

    def find(self, operand: Operand, kind: type[Found], what: str) -> Found:
        if not isinstance(operand, Symbol) or not operand.is_plain:
            raise BadStatement(f"{what} is needed here")
        found = self.names.find(operand.name)
        if not isinstance(found, kind):
            raise BadStatement(f"{operand.name} is not {what if found else 'declared'}")
        return found

    def source(self, operand: Operand, type_: Type, *, any_kind: bool = False) -> Source:
        if type(operand) is Symbol and operand.name in self._known and not operand.has_operators:
            register = self._register(operand.name, type_, any_kind)
            return _displaced(register, operand.offset, type_) if operand.offset else register
        if type(operand) is int:
            return _integer_constant(operand, type_)
        operand = ungrouped(operand)
        if isinstance(operand, _NUMBER):
            return _constant(encode(operand, type_), type_)
        if isinstance(operand, Element):
            return self._narrowed(self.address(operand, None)[1], type_)
        if not isinstance(operand, Symbol) or operand.prefix == "-":
            raise BadStatement(f"a {type_} register or constant is needed here")
        if operand.generic or operand.byte is not None:
            raise BadStatement("generic() and masks belong in initialisers; use cvta here")
        if operand.prefix and type_ is not PRED:
            raise BadStatement("only a predicate can be negated with !")

        found = self.names.find(operand.name)
        source: Source
        if isinstance(found, Function):
            source = self._narrowed(Constant(self.program.image.address_of(found), U64), type_)
        elif isinstance(found, Variable) and found.space != "reg":
            source = self._narrowed(self.variable_address(found)[1], type_)
        elif not found and operand.name in special.NAMES:
            special.check_use(operand.name, self.form.opcode, type_, self.program.machine)
            source = self.special(operand.name, type_)
        else:
            source = self._register(operand.name, type_, any_kind)
        if operand.prefix:
            return Derived(meaning(unless), source)
        return _displaced(source, operand.offset, type_)

    def target(self, operand: Operand, type_: Type, *, any_kind: bool = False) -> Target:
        if not isinstance(operand, Symbol) or not operand.is_plain:
            raise BadStatement("the destination must be a register")
        return Sink() if operand.name == "_" else self._register(operand.name, type_, any_kind)

    def sources(self, operand: Operand, type_: Type, count: int) -> Sources:
        return Sources([self.source(item, type_, any_kind=True) for item in self.items(operand, count)])

    def targets(self, operand: Operand, type_: Type, count: int) -> Targets:
        return Targets([self.target(item, type_, any_kind=True) for item in self.items(operand, count)])

    def items(self, operand: Operand, count: int | None = None) -> list[Operand]:
        """The elements of `{a, b}` or of a vector register; anything else counts as one."""
        items = [operand]
        if isinstance(operand, Vector):
            items = operand.items
        elif isinstance(operand, Symbol) and operand.name not in self._known:
            found = self.names.find(operand.name)
            length = found.vector if isinstance(found, Variable) and found.space == "reg" else 1
            if length > 1 or (not found and f"{operand.name}.x" in special.FIXED):
                items = [Symbol(f"{operand.name}.{letter}") for letter in "xyzw"[: length if found else 4]]
        if count not in (None, len(items)):
            raise BadStatement(f"an operand has {len(items)} elements where {count} are needed")
        return items

    def special(self, name: str, type_: Type) -> Source:
        if name in special.RESERVED_SHARED:
            start = self.program.static_shared.offset_of(special.RESERVED_REGION)
            return self._in_shared(start + special.RESERVED_SHARED[name], type_)
        if name in special.FIXED:
            index = self.program.special(special.ALIASES.get(name, name))
            held = self.program.registers[index]
        else:
            quantity, shift = special.PROBED[name]
            reading = self.temporary(U64)
            self.preludes.append(
                Probe(self.costing("probe"), meaning(probe, quantity, shift), quantity, reading)
            )
            index, held = reading.index, B64
        return Register(index, held, type_)

    def address(self, operand: Operand, space: str | None) -> tuple[str, Source]:
        """The space that `[...]` or `array[i]` really lies in, and the address there."""
        space = space.partition("::")[0] if space else "generic"
        if isinstance(operand, Element):
            array = self.find(Symbol(operand.array), Variable, "an array")
            if not array.dimensions or isinstance(ungrouped(operand.index), Element):
                raise BadStatement(
                    f"{array.name}[...] needs an array, and a register or constant as its index"
                )
            space, start = self.address(Address([Symbol(operand.array)]), space)
            stride, index = array.type.size * array.vector, self.any_integer(operand.index, "s")
            return space, Derived(meaning(_indexed), start, index, Constant(stride, U64))
        if not isinstance(operand, Address) or len(operand.items) != 1:
            raise BadStatement("an address in [brackets] is needed here")

        base = ungrouped(operand.items[0])
        found = (
            self.names.find(base.name) if isinstance(base, Symbol) and base.name not in self._known else None
        )
        if isinstance(base, Symbol) and isinstance(found, Variable) and found.space != "reg":
            if base.has_operators:
                raise BadStatement("an address is a name or a register, plus a constant")
            if space not in ("generic", found.space):
                raise BadStatement(f"{found.name} is in .{found.space} memory, not .{space}")
            space, start = self.variable_address(found)
            return space, _displaced(start, base.offset, U64)
        if space == "param" and not self.frame.function.is_kernel and self.form.space != "param::entry":
            space = "local"
        if space in ("global", "generic"):
            return space, self.source(base, U64)
        return space, self.any_integer(base, "u")

    def variable_address(self, variable: Variable) -> tuple[str, Source]:
        """A variable's space, and its address there as a .u64."""
        space, address = self._place_of(variable)
        address.variable = variable
        return space, address

    def _place_of(self, variable: Variable) -> tuple[str, Source]:
        program = self.program
        if variable in self.frame.layout.offsets:
            offset = self.frame.layout.offsets[variable]
            is_fixed = self.frame.function.is_kernel
            return "local", Constant(offset, U64) if is_fixed else _displaced(FrameBase(), offset, U64)
        if variable in program.parameters.offsets:
            return "param", Constant(program.parameters.offsets[variable], U64)
        if variable.space != "shared":
            return variable.space, Constant(program.image.address_of(variable), U64)
        if variable.size:
            return "shared", self._in_shared(program.static_shared.offset_of(variable), U64)
        program.dynamic_shared_alignment = max(program.dynamic_shared_alignment, variable.alignment)
        return "shared", self.special(special.DYNAMIC_SHARED_START, U64)

    def _in_shared(self, offset: int, type_: Type) -> Source:
        """An address in the block's own shared memory, which in a cluster includes its rank."""
        if special.reaches_cluster(self.program.module):
            return _displaced(self.special(special.SHARED_START, type_), offset, type_)
        return Constant(offset, type_)

    def any_integer(self, operand: Operand, kind: str) -> Source:
        """An integer of whichever size its register has."""
        found = self.names.find(operand.name) if isinstance(operand, Symbol) else None
        is_register = isinstance(found, Variable) and found.space == "reg"
        bits = found.type.bits if isinstance(found, Variable) and is_register else 64
        return self.source(operand, TYPES[f"{kind}{bits if bits in (16, 32) else 64}"])

    def _narrowed(self, address: Source, type_: Type) -> Source:
        if not _is_integer(type_):
            raise BadStatement(f"an address cannot be a {type_}")
        if isinstance(address, Constant):
            if address.bits >> type_.bits:
                raise BadStatement(f"this address does not fit in a {type_}")
            return _changed(address, address.bits, type_)
        return Derived(meaning(_cut, type_), address)

    def _register(self, full_name: str, type_: Type, any_kind: bool) -> Register | Quadword:
        known = self._known.get(full_name)
        if not known:
            variable, name, part = self._find_register(full_name)
            if variable.type.bits == 128:
                self._check_type(name, variable.type, type_, any_kind)
                return Quadword(*(self.frame.register(variable, name, half, B64) for half in (0, 1)))
            index = self.frame.register(variable, name, part, variable.type)
            known = self._known[full_name] = _Declared(index, variable.type)
        elif known.used_as is type_:
            return known.operand
        held = known.held
        register = Register(known.index, self.program.registers[known.index], type_)
        if held is type_ or (held.kind == "b" and held.bits == type_.bits):  # any instruction may use it so
            known.used_as, known.operand = type_, register
        else:
            self._check_type(full_name.partition(".")[0], held, type_, any_kind)
        return register

    def _find_register(self, full_name: str) -> tuple[Variable, str, int]:
        """Its declaration, its name with no `.x`, and its place in a vector."""
        name, _, component = full_name.partition(".")
        variable = self.names.find(name)
        if not variable:
            raise BadStatement(f"register {full_name} is not declared")
        if not isinstance(variable, Variable) or variable.space != "reg":
            raise BadStatement(f"{name} is not a register")
        part = _COMPONENTS.get(component, variable.vector) if component else 0
        if bool(component) != (variable.vector > 1) or part >= variable.vector:
            raise BadStatement(f"{full_name} is not a single register or an element of a vector")
        return variable, name, part

    def _check_type(self, name: str, held: Type, type_: Type, any_kind: bool) -> None:
        may_be_wider = self.form.opcode in _TAKE_WIDER_REGISTERS and type_ is not PRED
        may_be_wider = may_be_wider and (type_.kind == "b" or not held.is_float)
        fits = held.bits == type_.bits or (may_be_wider and type_.bits < held.bits <= 64)
        mixes = held.is_float != type_.is_float and "b" not in (held.kind, type_.kind)
        if not fits or (mixes and not any_kind):
            raise BadStatement(f"{name} is a {held} register, where a {type_} is needed")


_constant = lru_cache(maxsize=4096)(Constant)


@lru_cache(maxsize=4096)
def _integer_constant(value: int, type_: Type) -> Constant:
    return Constant(encode(value, type_), type_)


def _indexed(start: Lanes, index: Lanes, stride: Lanes) -> Lanes:
    return start + index.to(U64) * stride


def _cut(type_: Type, address: Lanes) -> Lanes:
    return address.to(type_)


def _is_integer(type_: Type) -> bool:
    return not type_.is_float and type_.count == 1 and type_.bits in (16, 32, 64)


def _changed(address: Constant, bits: int, type_: Type) -> Constant:
    changed = Constant(bits, type_)
    changed.variable = address.variable
    return changed


def _displaced(source: Source, offset: int, type_: Type) -> Source:
    if not offset:
        return source
    if not _is_integer(type_):
        raise BadStatement(f"an offset cannot be added to a {type_}")
    if isinstance(source, Constant):
        return _changed(source, encode(source.bits + offset, type_), type_)
    return Displaced(source, _integer_constant(offset, type_))
