"""A thread's operand registers and its call stack, for a finding about the op that it is at."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ptxsim.common.results import Finding
from ptxsim.functional.codegen.executable import Executable
from ptxsim.functional.state.calls import LINK
from ptxsim.functional.state.layouts import WARP
from ptxsim.ir.memory_ops import MemoryOp
from ptxsim.ir.ops import Op
from ptxsim.ptx.sources import cite_calls
from ptxsim.ptx.types import PRED, TYPES, Type

_MOST_OPERANDS = 12
_MOST_CALLS = 8


class Thread(NamedTuple):
    """The bytes of its warp's record and its block's, each with the registers that follow, and its links."""

    warp: bytes
    cta: bytes
    links: bytes
    lane: int


class Backtrace(NamedTuple):
    operands: dict[str, str]
    calls: list[Op]  # the innermost first

    @classmethod
    def of(cls, executable: Executable, op: Op, thread: Thread) -> "Backtrace":
        return cls(dict(_operands(executable, op, thread)), list(calls_of(executable, thread)))

    def added_to(self, finding: Finding, executable: Executable, citation: str) -> Finding:
        """It follows the citation of the op."""
        module = executable.program.module
        values = ", ".join(
            f"{name} = {value}" for name, value in list(self.operands.items())[:_MOST_OPERANDS]
        )
        text = f"\n    with {values}" * bool(values)
        text += "".join(cite_calls(module, call.instruction) for call in self.calls[:_MOST_CALLS])
        if more := self.calls[_MOST_CALLS:]:
            text += f"\n    and {len(more):,} more calls"
        stack: list[dict[str, Any]] = [
            {"line": call.instruction.line, "source": module.source_of(call.instruction)}
            for call in self.calls
        ]
        message = finding.message.replace(citation, citation + text, 1)
        return replace(
            finding, message=message, details=finding.details | {"operands": self.operands, "calls": stack}
        )


def _operands(executable: Executable, op: Op, thread: Thread) -> Iterator[tuple[str, str]]:
    program = executable.program
    names = {
        register: f"{variable.name}{name or 0}" if variable.copies else name
        for routine in program.routines.values()
        for (variable, name, part), register in routine.registers.items()
        if variable and not part and register in op.reads and variable.type.bits < 128
    }
    address = op.address.registers if isinstance(op, MemoryOp) else ()
    for register in dict.fromkeys(r for source in op.sources for r in source.registers if r in names):
        own = None if register in address else type_named_by(op)
        value = register_in(executable, thread, register)
        yield names[register], str(value).lower() if isinstance(value, bool) else _text(value, own)


def type_named_by(op: Op) -> Type | None:
    return TYPES.get(op.instruction.name.rpartition(".")[2])


def holder_of(executable: Executable, thread: Thread, register: int) -> int:
    """In an unrolled loop, each turn has registers of its own."""
    state = np.frombuffer(thread.warp, WARP, 1)[0]
    is_active = int(state["active"]) >> thread.lane & 1
    return executable.lowered[state["pc"]].renamed.get(register, register) if is_active else register


def register_in(executable: Executable, thread: Thread, register: int) -> bytes | bool:
    register = holder_of(executable, thread, register)
    file, held = executable.registers, executable.program.registers[register]
    at = file.offsets[register]
    if held is PRED:
        return bool(int.from_bytes(thread.warp[at : at + 4], "little") >> thread.lane & 1)
    memory, at = (thread.cta, at) if register in file.uniform else (thread.warp, at + thread.lane * held.size)
    return memory[at : at + held.size]


def _text(data: bytes, type_: Type | None) -> str:
    """An address, or bits of no clear type, is in hex."""
    if type_ and type_.size == len(data) and type_.kind in "usf" and type_.count == 1:
        return str(np.frombuffer(data, type_.dtype)[0])
    return hex(int.from_bytes(data, "little"))


def calls_of(executable: Executable, thread: Thread) -> Iterator[Op]:
    top = int(np.frombuffer(thread.warp, WARP, 1)["link"][0, thread.lane])
    while 0 < top <= len(thread.links):
        site = int(np.frombuffer(thread.links, LINK, 1, top - LINK.itemsize)["site"][0])
        call, saved_bytes = executable.linkage.sites[site]
        yield call.written or call
        top -= LINK.itemsize + saved_bytes
