"""A model of ptxas: which machine instructions a program becomes, in what order, in how many registers.

It decides timing only. Every op still runs, in an order that keeps the program's meaning.
"""

from typing import NamedTuple

from ptxsim.functional.decoding.program import Program
from ptxsim.lowering.banks import assign_banks
from ptxsim.lowering.graph import LoweredOp
from ptxsim.lowering.listing import Listing, as_written, translate
from ptxsim.lowering.pipes import balance_pipes
from ptxsim.lowering.pointers import Pointers, pointers_of
from ptxsim.lowering.predicates import spill_predicates
from ptxsim.lowering.pressure import RegisterUse
from ptxsim.lowering.reconvergence import count_reconvergence
from ptxsim.lowering.restructuring import restructured
from ptxsim.lowering.scheduling import schedule

__all__ = ["Lowered", "LoweredOp", "estimated_registers", "lowered"]


class Lowered(NamedTuple):
    code: Program  # with branches predicated and loops unrolled
    listing: Listing  # each of its blocks' ops, in the order in which they issue


class _Allocated(NamedTuple):
    lowered: Lowered
    use: RegisterUse
    budget: int
    registers: int


def lowered(program: Program, trusts_pointers: bool = True) -> Lowered:
    """If it `trusts_pointers`, non-coherent loads pass stores through other parameters, as with ptxas."""
    if not program.machine.settings.compiler.optimise:
        return Lowered(program, as_written(program))
    return program.analysis(_trusting) if trusts_pointers else _finish(program, _allocate(program, {}))


def estimated_registers(program: Program) -> int:
    """The 32-bit registers that a thread needs."""
    return program.machine.settings.compiler.registers or program.analysis(_allocated).registers


def _allocated(program: Program) -> _Allocated:
    return _allocate(program, program.analysis(pointers_of))


def _trusting(program: Program) -> Lowered:
    return _finish(program, program.analysis(_allocated))


def _allocate(program: Program, pointers: Pointers) -> _Allocated:
    code = restructured(program)
    listing = translate(code)
    for item in [item for items in listing.values() for item in items] if pointers else []:
        item.pointers = pointers.get(item.op.written or item.op, item.pointers)
    use = RegisterUse(code, listing)
    if not program.module.is_debug:
        use.order_frugally()
    budget, hoists_loads = use.budget(), program.machine.settings.compiler.hoist_loads
    peaks = {}
    for block in use.blocks:
        items, pressure = listing[block], use.pressure(block)
        if program.module.is_debug:
            for item in items:
                pressure.issue(item)
        else:
            items[:] = schedule(items, pressure, use.room(block, budget), hoists_loads)
        peaks[block] = pressure.most
    return _Allocated(Lowered(code, listing), use, budget, min(use.registers(peaks), budget))


def _finish(program: Program, allocated: _Allocated) -> Lowered:
    """What only timed mode needs."""
    (code, listing), use, budget, _ = allocated
    for block in use.blocks:
        use.spill(block, budget)
        for item in listing[block]:
            if item.is_hoisted:
                item.drop()
        spill_predicates(listing[block])
        balance_pipes(listing[block], program.machine.settings)
    count_reconvergence(code, listing)
    assign_banks(listing)
    return Lowered(code, listing)
