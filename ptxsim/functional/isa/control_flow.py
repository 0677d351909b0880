"""Branches and calls (PTX ISA 9.7.12)."""

from ptxsim.functional.decoding.declaring import lowering
from ptxsim.functional.decoding.decoder import Decoder
from ptxsim.functional.native.lanes import constant
from ptxsim.functional.state import calls, simt
from ptxsim.functional.state.warp import Warp
from ptxsim.functional.units.system_calls import SYSTEM_CALLS, system_call
from ptxsim.ir.calls import Argument, Call, Discarded, Return
from ptxsim.ir.control import Exit, Jump, Switch
from ptxsim.ir.operands import Constant, meaning
from ptxsim.ir.ops import Action, Op
from ptxsim.ptx.constants import encode, ungrouped
from ptxsim.ptx.syntax import (
    BadStatement,
    Function,
    Group,
    Label,
    Operand,
    Prototype,
    Single,
    Symbol,
    TargetList,
    Variable,
    Vector,
)
from ptxsim.ptx.types import B64, PRED, U32, U64


@lowering("bra{.uni} label", cost="branch")
def bra(decoder: Decoder, label: Operand) -> Op:
    return Jump(
        decoder.origin,
        meaning(simt.jump),
        jumps=[decoder.frame.block_at(decoder.find(label, Label, "a label"))],
    )


@lowering("brx.idx{.uni} index, table", cost="branch")
def brx(decoder: Decoder, index: Operand, table: Operand) -> Op:
    found = decoder.find(table, TargetList, "a .branchtargets list")
    names, blocks = decoder.names.around(found), []
    for name in found.targets:
        if not isinstance(label := names.find(name), Label):
            raise BadStatement(f"{name}, in the list {found.name}, is not a label")
        blocks.append(decoder.frame.block_at(label))
    return Switch(decoder.origin, meaning(simt.switch), [decoder.source(index, U32)], jumps=blocks)


@lowering("ret{.uni}", cost="branch")
@lowering("exit", cost="branch")
def ret(decoder: Decoder) -> Op:
    if decoder.form.opcode == "exit" or decoder.frame.function.is_kernel:
        return Exit(decoder.origin, meaning(simt.exit_))
    return Return(decoder.origin, meaning(calls.return_), decoder.frame.routine.results)


@lowering("trap")
@lowering("brkpt")
def trap(decoder: Decoder) -> Op:
    return Action(decoder.origin, meaning(_trap))


def _trap(warp: Warp) -> None:
    warp.refuse(constant(1, PRED), "trap", "ran {op.instruction.name}")


@lowering("call{.uni} results?, function, arguments?, targets?", cost="branch")
def call(decoder: Decoder, *operands: Operand) -> Op | list[Op]:
    rest = list(operands)
    results = _take_list(rest)
    function = rest.pop(0) if rest else Group([])
    arguments = _take_list(rest)
    if len(rest) > 1:
        raise BadStatement("a call is written `call (results), function, (arguments)`")

    signature: Prototype | Function
    if rest:
        signature = _signature(decoder, rest[0])
    else:
        signature = decoder.find(function, Function, "a function")
        if signature.is_kernel or not (signature.body or signature.name in SYSTEM_CALLS):
            raise BadStatement(f"unsupported call: {signature.name} is not a device function of this file")
    if not all(isinstance(result, Symbol) for result in results):
        raise BadStatement("the result of a call must go to a register or a .param variable")
    if any(not formal.size for formal in signature.parameters):
        raise BadStatement(f"unsupported call: {signature.name} takes an array of no fixed size")
    given = _arguments(decoder, arguments, signature.parameters, f"arguments for {signature.name}")
    taken = _arguments(decoder, results, signature.results, f"results for {signature.name}")

    if rest or isinstance(signature, Prototype):
        op = Call(decoder.origin, meaning(calls.call_indirectly), decoder.source(function, U64), given, taken)
    elif signature.body:
        op = Call(
            decoder.origin, meaning(calls.call_directly), decoder.program.routine(signature), given, taken
        )
    else:
        return system_call(decoder, signature.name, given, taken)
    decoder.program.calls.append(op)
    decoder.frame.routine.calls.append(op)
    return op


def _take_list(operands: list[Operand]) -> list[Operand]:
    match operands:
        case [Group(items), *_]:
            del operands[0]
            return items
    return []


def _signature(decoder: Decoder, targets: Operand) -> Prototype | Function:
    """That of an indirect call: its prototype, or the first function in its list or table."""
    match decoder.find(targets, object, "a prototype"):
        case Prototype() as prototype:
            return prototype
        case TargetList(targets=[name, *_]) | Variable(initialiser=Vector([Symbol(name), *_])):
            return decoder.find(Symbol(name), Function, "a function")
    raise BadStatement("an indirect call ends with a prototype, a list of targets or a table of functions")


def _arguments(
    decoder: Decoder, operands: list[Operand], formals: list[Variable], what: str
) -> list[Argument]:
    if len(operands) != len(formals):
        raise BadStatement(f"wrong number of {what}: it has {len(formals)}, and the call {len(operands)}")
    return [
        _argument(decoder, ungrouped(operand), formal)
        for operand, formal in zip(operands, formals, strict=True)
    ]


def _argument(decoder: Decoder, operand: Operand, formal: Variable) -> Argument:
    if isinstance(operand, int | float | Single):
        bits = encode(operand, formal.type)
        if formal.type.bits == 128:
            return [Constant(half, B64) for half in reversed(divmod(bits, 1 << 64))]
        return [Constant(bits, formal.type)]
    if operand == Symbol("_"):
        return [Discarded(formal.size)]
    variable = decoder.find(operand, Variable, "a register or .param variable")
    if variable.space != "reg" and not (
        variable.space == "param" and variable in decoder.frame.layout.offsets
    ):
        raise BadStatement(f"{variable.name} is not a register or a .param variable of a call")
    assert isinstance(operand, Symbol)
    return decoder.frame.argument(variable, operand.name)
