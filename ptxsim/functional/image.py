"""A module in device memory: its global and constant variables, and its functions' addresses."""

from collections.abc import Iterable
from math import prod

import numpy as np

from ptxsim.functional.memory import BYTE, CODE_REGION, Buffer, DeviceMemory, region_base
from ptxsim.functional.stack import aligned
from ptxsim.ptx.constants import encode, ungrouped
from ptxsim.ptx.symbols import variables_in
from ptxsim.ptx.syntax import BadStatement, Function, Module, Operand, Symbol, Variable, Vector
from ptxsim.ptx.types import Array, DType

MAX_CONSTANT_BYTES = 64 << 10


class Layout:
    """Variables one after another, each aligned."""

    def __init__(self, variables: Iterable[Variable] = ()) -> None:
        self.offsets: dict[Variable, int] = {}
        self.size = 0
        for variable in variables:
            self.offset_of(variable)

    def offset_of(self, variable: Variable) -> int:
        if variable not in self.offsets:
            self.offsets[variable] = aligned(self.size, variable.alignment)
            self.size = self.offsets[variable] + variable.size
        return self.offsets[variable]


def element_dtype(variable: Variable) -> DType:
    return variable.type.raw.dtype if variable.type.count > 1 else variable.type.dtype


class Image:
    def __init__(self, module: Module, memory: DeviceMemory) -> None:
        self.module = module
        functions = dict.fromkeys(module.functions.values())
        self._code = {f: region_base(CODE_REGION) + 16 * (i + 1) for i, f in enumerate(functions)}
        self.pointed_to: dict[Function, int] = {}

        inner = (variable for function in functions for variable in variables_in(function.body))
        defined = [v for v in (*module.variables.values(), *inner) if not v.is_extern]
        self.globals: dict[Variable, Buffer] = {
            v: memory.allocate(v.name, v.size, element_dtype(v)) for v in defined if v.space == "global"
        }
        self.constant_layout = Layout(v for v in defined if v.space == "const")
        for variable, offset in self.constant_layout.offsets.items():
            if offset + variable.size > MAX_CONSTANT_BYTES:
                raise module.error(variable.line, f"more than {MAX_CONSTANT_BYTES >> 10} KiB of .const data")
        self.constants = memory.allocate("constant memory", self.constant_layout.size)
        self.constants.is_constant = True

        for variable in defined:
            try:
                self._initialise(variable)
            except BadStatement as problem:
                raise module.error(variable.line, f"initialiser of {variable.name}: {problem}") from None

    def place_of(self, variable: Variable) -> tuple[Buffer, int]:
        if variable in self.globals:
            return self.globals[variable], 0
        if variable in self.constant_layout.offsets:
            return self.constants, self.constant_layout.offsets[variable]
        raise BadStatement(f"{variable.name} is not a global or constant variable that this file defines")

    def address_of(self, thing: Variable | Function, generic: bool = False) -> int:
        if isinstance(thing, Function):
            return self.pointed_to.setdefault(thing, self._code[thing])
        buffer, offset = self.place_of(thing)
        return offset + (buffer.base if generic or thing.space == "global" else 0)

    def _initialise(self, variable: Variable) -> None:
        if variable.initialiser is None:
            return
        buffer, offset = self.place_of(variable)
        cells = buffer.data[offset : offset + variable.size].reshape(-1, variable.type.size)
        shape = variable.dimensions + [variable.vector] * (variable.vector > 1)
        self._fill(cells, shape, variable.initialiser, variable)

    def _fill(self, cells: Array, shape: list[int], value: Operand, variable: Variable) -> None:
        items = value.items if isinstance(value, Vector) else [value]
        is_nested = any(isinstance(item, Vector) for item in items)
        if len(items) > (shape[0] if is_nested and shape else len(cells)) or (is_nested and not shape):
            raise BadStatement("more values than the variable holds")
        if is_nested:
            for row, item in zip(cells.reshape(shape[0], prod(shape[1:]), -1), items, strict=False):
                self._fill(row, shape[1:], item, variable)
            return
        bits = (encode(self._resolved(ungrouped(item)), variable.type) for item in items)
        data = b"".join(value.to_bytes(variable.type.size, "little") for value in bits)
        cells.reshape(-1)[: len(data)] = np.frombuffer(data, BYTE)

    def _resolved(self, value: Operand) -> Operand:
        if not isinstance(value, Symbol):
            return value
        thing = self.module.variables.get(value.name) or self.module.functions.get(value.name)
        if thing is None:
            raise BadStatement(f"{value.name} is not declared")
        address = self.address_of(thing, value.generic) + value.offset
        return address if value.byte is None else address >> 8 * value.byte & 0xFF
