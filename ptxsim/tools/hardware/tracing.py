"""Finds out which operands a form takes, by decoding it with made-up ones."""

from functools import cache

from ptxsim.config.features import first_with
from ptxsim.config.machine import load_machine
from ptxsim.functional.decoding.decoder import Decoder
from ptxsim.functional.decoding.forms import Declaration, Form
from ptxsim.functional.decoding.frame import Frame
from ptxsim.functional.decoding.image import Image
from ptxsim.functional.loader.decode import decode
from ptxsim.functional.loader.selection import candidates, select
from ptxsim.functional.memory.address_space import DeviceMemory
from ptxsim.ir.operands import Quadword, Register
from ptxsim.ptx.parse import parse
from ptxsim.ptx.symbols import Names
from ptxsim.ptx.syntax import BadStatement, Instruction, Operand, Symbol
from ptxsim.ptx.types import Type


class Tracing(Decoder):
    """Takes any name for a register, and notes the type and the length that were asked of it."""

    def __init__(self, instruction: Instruction, declaration: Declaration, form: Form) -> None:
        self.types: dict[str, Type] = {}
        self.lengths: dict[str, int] = {}
        frame, names = _empty_kernel()
        super().__init__(frame, names, instruction, declaration, form)

    def _register(self, full_name: str, type_: Type, any_kind: bool) -> Register | Quadword:
        self.types[full_name] = type_
        return Quadword(0, 0) if type_.bits == 128 else self.temporary(type_)

    def items(self, operand: Operand, count: int | None = None) -> list[Operand]:
        if count and isinstance(operand, Symbol):
            self.lengths[operand.name] = count
        return [operand] * (count or 1)


def traced(name: str, declaration: Declaration, form: Form, operands: list[Operand]) -> Tracing | None:
    """None if the form does not take such operands."""
    instruction = Instruction(1, None, None, name, operands)
    decoder = Tracing(instruction, declaration, form)
    needs = next(needs for fitting, _, needs in candidates(name) if fitting is declaration)
    try:
        select(instruction, decoder.program.machine.name, first_with(needs))
        declaration.lower(decoder, *operands)
    except BadStatement:
        return None
    return decoder


@cache
def _empty_kernel() -> tuple[Frame, Names]:
    tree = parse(".version 8.0 .target sm_90 .address_size 64 .entry k() { }")
    program = decode(Image(tree, DeviceMemory(0)), tree.kernel("k"), load_machine("h100", {}))
    return Frame(program, program.kernel), Names.of_module(tree)
