"""Writes a statement for an instruction name, with the operands that its declaration asks for."""

import itertools
import re
from functools import cache

from harness import kernel_source

import ptxsim
from ptxsim.functional.decode import try_decode
from ptxsim.functional.forms import DECLARATIONS
from ptxsim.functional.frame import Frame
from ptxsim.functional.operands import Quadword
from ptxsim.functional.selection import select
from ptxsim.functional.site import Site
from ptxsim.ptx.symbols import Names
from ptxsim.ptx.syntax import Address, BadStatement, Instruction, Pair, Symbol

REGISTERS = ".reg .pred pred_<2>;" + "".join(f".reg .b{n} b{n}_<2>;" for n in (8, 16, 32, 64, 128))
CONSTANTS = (1, 16, 128, 0)


class RecordingSite(Site):
    """Takes any name for a register, and notes what it was wanted as."""

    def __init__(self, *arguments):
        self.types, self.lengths = {}, {}
        super().__init__(*arguments)

    def _register(self, full_name, type_, any_kind):
        self.types[full_name] = type_.raw.name
        return Quadword(0, 0) if type_.bits == 128 else self.temporary(type_)

    def items(self, operand, count=None):
        if (
            count
            and isinstance(operand, Symbol)
            and (count > 1 or re.search("mma|(ld|st)matrix", self.form.opcode))
        ):
            self.lengths[operand.name] = count
        return [operand] * (count or 1)

    def written(self, operand, copy=0):
        if isinstance(operand, int):
            return str(operand)
        if isinstance(operand, Address):
            return f"[{self.written(operand.items[0])}]"
        if isinstance(operand, Pair):
            return f"{self.written(operand.first)}|{self.written(operand.second, 1)}"
        register, length = f"{self.types.get(operand.name, 'b64')}_{copy}", self.lengths.get(operand.name)
        return f"{{{', '.join([register] * length)}}}" if length else register


@cache
def _frame():
    module = ptxsim.Device("h100").load_source(kernel_source(""))
    program, _ = try_decode(module._image, module._tree.kernel("k"), module._device._machine)
    return Frame(program, program.kernel), Names.of_module(program.module)


def _attempts(declaration):
    """Lists of operands: registers first, then with constants in ever more places."""
    shapes = declaration.syntax.partition(" ")[2].split(", ")
    operands, optional = [], []
    for index, (spec, shape) in enumerate(zip(declaration.operands, shapes, strict=False)):
        name = Symbol(f"o{index}")
        operands.append(Address([name]) if "[" in shape else Pair(name, Symbol("p")) if spec.pair else name)
        optional += [index] * bool(spec.optional)
    for replaced in range(3):
        for kept in range(len(optional) + 1):
            for dropped in itertools.combinations(optional, len(optional) - kept):
                present = [operand for index, operand in enumerate(operands) if index not in dropped]
                plain = [index for index, operand in enumerate(present) if isinstance(operand, Symbol)]
                for places, value in itertools.product(
                    itertools.combinations(plain[::-1], replaced), CONSTANTS
                ):
                    yield [value if index in places else operand for index, operand in enumerate(present)]


def statement(name, declaration, form):
    """None if no simple operands will do, as for a branch."""
    frame, names = _frame()
    for operands in _attempts(declaration):
        site = RecordingSite(frame, names, Instruction(1, None, None, name, operands), declaration, form)
        try:
            select(site.origin.instruction, "h100", 90)
            declaration.lower(site, *operands)
        except BadStatement:
            continue
        return f"{name} {', '.join(map(site.written, operands))};"
    return None


def declarations():
    return [declaration for found in DECLARATIONS.values() for declaration in found]


def modifier_lists(declaration, source, limit):
    """Every choice of modifiers, legal or not; or `limit` random ones, if there are more."""
    choices = [[*slot.words, *[""] * slot.is_optional] for slot in declaration.slots]
    chosen = list(itertools.islice(itertools.product(*choices), limit + 1))
    if len(chosen) > limit:
        chosen = {tuple(source.choice(words) for words in choices) for _ in range(limit)}
    return sorted([word for word in words if word] for words in chosen)
