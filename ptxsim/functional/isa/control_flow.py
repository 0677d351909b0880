"""Branches, calls and the stack (PTX ISA 9.7.12, 9.7.17)."""

from ptxsim.functional.batch import Batch
from ptxsim.functional.calls import Call, InRegisters, Parcel, Return, Routine
from ptxsim.functional.control import Exit, Jump, Switch
from ptxsim.functional.forms import lowering
from ptxsim.functional.operands import Source
from ptxsim.functional.ops import Action, Op
from ptxsim.functional.site import Site
from ptxsim.ptx.syntax import (
    BadStatement,
    Function,
    Group,
    Label,
    Operand,
    Single,
    Symbol,
    TargetList,
    Variable,
)
from ptxsim.ptx.types import B32, B64, U32, U64, Array, Type


@lowering("bra{.uni} label", cost="branch")
def bra(site: Site, label: Operand) -> Op:
    return Jump(site.origin, jumps=[site.frame.block_at(site.find(label, Label, "a label"))])


@lowering("brx.idx{.uni} index, table", cost="branch")
def brx(site: Site, index: Operand, table: Operand) -> Op:
    names = site.find(table, TargetList, "a .branchtargets list").targets
    blocks = [site.frame.block_at(site.find(Symbol(name), Label, "a label")) for name in names]
    return Switch(site.origin, site.source(index, U32), blocks)


@lowering("ret{.uni}", cost="branch")
@lowering("exit", cost="branch")
def ret(site: Site) -> Op:
    if site.form.opcode == "exit" or site.frame.function.is_kernel:
        return Exit(site.origin)
    return Return(site.origin, site.frame.routine.results)


@lowering("trap")
@lowering("brkpt")
def trap(site: Site) -> Op:
    def stop(op: Op, batch: Batch, active: Array | None) -> None:
        raise batch.wave.fault_in("trap", op, batch, active, f"ran {op.instruction.name}")

    return Action(site.origin, stop)


@lowering("call{.uni} results?, function, arguments?, targets?", cost="branch")
def call(site: Site, *operands: Operand) -> Op:
    results, function, *rest = operands if isinstance(operands[0], Group) else (Group([]), *operands)
    arguments = rest.pop(0) if rest and isinstance(rest[0], Group) else Group([])
    assert isinstance(results, Group)
    assert isinstance(arguments, Group)

    callee: Routine | Source
    formals: list[Variable] = []
    if rest:
        site.find(rest[0], object, "a prototype")
        callee = site.source(function, U64)
    else:
        declared = site.find(function, Function, "a function")
        if declared.is_kernel or not declared.body:
            raise BadStatement(f"unsupported call: {declared.name} is not a device function of this file")
        callee, formals = site.program.routine(declared), declared.parameters
    types = [formal.type for formal in formals] + [None] * len(arguments.items)
    op = Call(
        site.origin,
        callee,
        [parcel(site, item, type_) for item, type_ in zip(arguments.items, types, strict=False)],
        [parcel(site, item, None) for item in results.items],
    )
    op.number = len(site.program.calls)
    site.program.calls.append(op)
    site.frame.routine.calls.append(op)
    return op


def parcel(site: Site, operand: Operand, constant_type: Type | None) -> Parcel:
    if isinstance(operand, int | float | Single):
        type_ = constant_type or (B64 if isinstance(operand, float) else B32)
        return InRegisters([site.source(operand, type_)], type_.raw.dtype)
    variable = site.find(operand, Variable, "a register or .param variable")
    if variable.space != "reg" and not (variable.space == "param" and variable in site.frame.layout.offsets):
        raise BadStatement(f"{variable.name} is not a register or a .param variable of a call")
    assert isinstance(operand, Symbol)
    return site.frame.parcel(variable, operand.name)
