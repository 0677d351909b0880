"""A program with the flow of control that ptxas gives it. It computes what the program does."""

from copy import copy
from dataclasses import replace

from ptxsim.functional.decoding.program import Program
from ptxsim.ir.blocks import arrange, distinct_blocks, reachable
from ptxsim.ir.calls import Call, Routine
from ptxsim.ir.control import Block
from ptxsim.ir.ops import writers_of
from ptxsim.ir.warpgroup import Multiply
from ptxsim.lowering.cloning import cloned_blocks
from ptxsim.lowering.predication import entrances_of, has_short_branch, predicate_branches
from ptxsim.lowering.unrolling import factor_of, rotate, unroll, way_round


def restructured(program: Program) -> Program:
    """The program itself, if nothing changes."""
    if not _may_change(program):
        return program
    code = copy(program)
    code.registers, code.routines = list(program.registers), {}
    for function, routine in program.routines.items():
        code.routines[function] = _restructured_routine(code, routine)
    code.kernel = code.routines[program.kernel.function]
    code.routine_at = {at: code.routines[routine.function] for at, routine in program.routine_at.items()}
    owners = {block: routine.function for routine in program.routines.values() for block in routine.blocks}
    in_order = dict.fromkeys([owners[block] for block in program.blocks])
    code.blocks = [block for function in in_order for block in code.routines[function].blocks]
    code.calls = [b.terminator for b in distinct_blocks(code.blocks) if isinstance(b.terminator, Call)]
    for call in code.calls:
        if isinstance(call.callee, Routine):
            call.callee = code.routines[call.callee.function]
    return code


def _may_change(program: Program) -> bool:
    """The registers of a `wgmma` are followed along the written paths."""
    if program.module.is_debug or any(isinstance(op, Multiply) for b in program.blocks for op in b.ops):
        return False
    for blocks in [distinct_blocks(routine.blocks) for routine in program.routines.values()]:
        heads = [block for block in blocks if block.loop and not block.yield_threshold]
        entrances = entrances_of(blocks)
        if has_short_branch(blocks, program.machine.architecture) or _factors(program, heads, blocks):
            return True
        if any(way_round(head, entrances) for head in heads):
            return True
    return False


def _factors(program: Program, heads: list[Block], blocks: list[Block]) -> dict[Block, int]:
    """Of the loops that are unrolled."""
    loops = [block for block in heads if block in block.terminator.jumps]
    if not loops or program.kernel.function.forbids_unrolling:
        return {}
    writers = writers_of([op for block in blocks for op in block.ops])
    factors = {block: factor_of(block, writers, program.machine.architecture) for block in loops}
    return {block: factor for block, factor in factors.items() if factor > 1}


def _restructured_routine(code: Program, routine: Routine) -> Routine:
    clones = cloned_blocks(routine.blocks)
    entry = clones[routine.entry]
    thresholds = {clones[block]: block.yield_threshold for block in routine.blocks if block.loop}
    predicate_branches(code, [clones[block] for block in distinct_blocks(routine.blocks)])
    heads = [head for head, threshold in thresholds.items() if not threshold]
    entrances = entrances_of(reachable(entry)[::-1])
    for number, head in enumerate(heads):
        if way := way_round(head, entrances):
            heads[number] = rotate(head, way)
    for head, factor in _factors(code, heads, reachable(entry)).items():
        unroll(code, head, factor)
    blocks = arrange(entry)
    by_end = {head.terminator: threshold for head, threshold in thresholds.items()}
    for block in blocks:  # so that lanes yield to each other just where they do in functional mode
        block.yield_threshold = by_end.get(block.terminator, 0) if block.loop else 0
    return replace(routine, entry=entry, blocks=blocks)
