"""Decodes a kernel, and the functions that it can reach, into basic blocks."""

from collections.abc import Sequence
from typing import cast

from ptxsim.common.errors import PtxError
from ptxsim.common.garbage import building_to_keep
from ptxsim.config.machine import Machine
from ptxsim.functional.decoding.decoder import Decoder
from ptxsim.functional.decoding.frame import Frame
from ptxsim.functional.decoding.image import Image
from ptxsim.functional.decoding.program import Program
from ptxsim.functional.loader.fusion import fuse
from ptxsim.functional.loader.selection import select
from ptxsim.functional.state.simt import fall_through
from ptxsim.functional.units.tensor.in_flight import follow_accumulators
from ptxsim.ir.blocks import arrange, reachable
from ptxsim.ir.calls import Call, Routine, signature_problem
from ptxsim.ir.control import Block, FallThrough, Terminator
from ptxsim.ir.convergence import Align
from ptxsim.ir.flow import components
from ptxsim.ir.operands import meaning
from ptxsim.ir.ops import Op, Origin
from ptxsim.ptx.symbols import Names
from ptxsim.ptx.syntax import BadStatement, Function, Instruction, Label

_PROBLEMS_SHOWN = 5

Problems = dict[str, list[Instruction]]  # what is wrong, and everywhere that it is


def decode(image: Image, kernel: Function, machine: Machine) -> Program:
    program, problems = try_decode(image, kernel, machine)
    if not problems:
        return program
    module = image.module
    lines = [
        f"{module.where(places[0])}: {problem}\n    {module.quote(places[0].line)}"
        for problem, places in list(problems.items())[:_PROBLEMS_SHOWN]
    ]
    if len(problems) > _PROBLEMS_SHOWN:
        lines.append(f"and {len(problems) - _PROBLEMS_SHOWN} more; `ptxsim info` lists them all")
    raise PtxError("\n".join(lines))


def try_decode(image: Image, kernel: Function, machine: Machine) -> tuple[Program, Problems]:
    """The program can run only if there are no problems; its layouts hold in any case."""
    with building_to_keep(image.module.is_large):
        program = Program(image, kernel, machine)
        return program, _decode_routines(program)


def _decode_routines(program: Program) -> Problems:
    image = program.image
    problems: Problems = {}
    bodies: dict[Routine, list[Block]] = {}
    while waiting := [routine for routine in program.routines.values() if routine not in bodies]:
        for routine in waiting:
            frame = Frame(program, routine)
            _form_blocks(frame, _decode_statements(frame, image.names, problems))
            blocks = reachable(routine.entry)
            fuse(program, routine.entry, blocks)
            follow_accumulators(program, blocks)
            bodies[routine] = routine.blocks = arrange(routine.entry)
        if any(not isinstance(call.callee, Routine) for call in program.calls):
            for function, address in image.pointed_to.items():
                if function.body and not function.is_kernel:
                    program.routine_at[address] = program.routine(function)
    for call in program.calls:
        callee = call.callee
        if isinstance(callee, Routine) and (
            problem := signature_problem(callee, call.arguments, call.results)
        ):
            problems.setdefault(problem, []).append(call.instruction)
    _link(program, bodies)
    return problems


def _decode_statements(frame: Frame, outer: Names, problems: Problems) -> list[Op | Label]:
    items: list[Op | Label] = []
    line = frame.function.line
    for statement, names in outer.walk(frame.function):
        line = statement.line
        if isinstance(statement, Label):
            items.append(statement)
        elif isinstance(statement, Instruction):
            try:
                ops = _decode_instruction(frame, names, statement)
            except BadStatement as problem:
                problems.setdefault(str(problem), []).append(statement)
            else:
                cast(Op, ops[-1]).is_counted = True
                items += ops
    return [*items, *_decode_instruction(frame, outer, Instruction(line, None, None, "ret", []))]


def _decode_instruction(frame: Frame, names: Names, instruction: Instruction) -> Sequence[Op | Label]:
    machine = frame.program.machine
    declaration, form = select(instruction, machine.name, machine.architecture)
    decoder = Decoder(frame, names, instruction, declaration, form)
    ops = declaration.lower(decoder, *instruction.operands)
    return [*decoder.preludes, ops] if isinstance(ops, Op) else [*decoder.preludes, *ops]


def _form_blocks(frame: Frame, items: list[Op | Label]) -> None:
    block = frame.routine.entry
    previous: Terminator | None = None  # what falls through to the block, if nothing else leads there
    for item in items:
        if isinstance(item, Label):
            if labelled := frame.labels.get(item):
                if previous and not block.ops:
                    previous.next = labelled
                else:
                    place = Instruction(item.line, None, None, item.name, [])
                    block.end_with(FallThrough(Origin(place, None, "none"), meaning(fall_through)), labelled)
                block, previous = labelled, None
        elif isinstance(item, Align) and isinstance(previous, Align) and not previous.guard:
            continue  # the warp is still together
        elif isinstance(item, Terminator):
            block.end_with(item, Block())
            block, previous = item.next, item
        else:
            block.ops.append(item)


def _link(program: Program, bodies: dict[Routine, list[Block]]) -> None:
    """Put callees first, so that lanes in a call catch up with those that wait after it."""

    def callees(call: Call) -> list[Routine]:
        return [call.callee] if isinstance(call.callee, Routine) else list(program.routine_at.values())

    for cycle in components(bodies, lambda routine: [r for call in routine.calls for r in callees(call)]):
        for block in (block for routine in cycle for block in bodies[routine]):
            program.blocks.append(block)
            call = block.terminator
            if isinstance(call, Call) and any(callee in cycle for callee in callees(call)):
                call.saves = sorted(set(block.live_after) - call.writes - set(program.specials.values()))
