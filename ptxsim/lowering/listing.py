"""Lists each block's machine instructions, in their written order."""

from ptxsim.functional.decoding.program import Program
from ptxsim.ir.blocks import distinct_blocks, straight_runs
from ptxsim.ir.control import Block, Jump
from ptxsim.ir.ops import Op
from ptxsim.lowering.graph import LoweredOp, Value, as_declared
from ptxsim.lowering.operand_costs import NO_CONSTANT_OPERANDS_SINCE
from ptxsim.lowering.translation import Translator

Listing = dict[Block, list[LoweredOp]]  # twin blocks share one list

_PROLOGUE = 2  # instructions that set the stack pointer and the descriptor of global memory


def as_written(program: Program) -> Listing:
    """One instruction for each op, as it was declared."""
    lists: dict[Op, list[LoweredOp]] = {}
    for block in program.blocks:
        if block.terminator not in lists:
            lists[block.terminator] = items = [as_declared(op) for op in block.ops]
            for item in items:
                item.reads, item.writes = sorted(item.op.reads), sorted(item.op.writes) * item.op.is_wanted
    return {block: lists[block.terminator] for block in program.blocks}


def translate(program: Program) -> Listing:
    """What is left of the ops once they have been folded together."""
    blocks = distinct_blocks(program.blocks)
    translator, loops = Translator(program, blocks), _written_in_loops(program)
    for run in straight_runs(blocks, [routine.entry for routine in program.routines.values()]):
        translator.add(run, loops.get(run[0].terminator))
    lists = translator.finish()
    listing = {block: lists[block.terminator] for block in program.blocks}
    _drop_needless_jumps(program, listing)
    _count_setting_up(program, listing)
    return listing


def _written_in_loops(program: Program) -> dict[Op, set[int]]:
    """By each block's terminator, the registers that the innermost loop around it writes."""
    found: dict[Op, set[int]] = {}
    for body in sorted([block.loop for block in program.blocks if block.loop], key=len, reverse=True):
        written = {register for block in body for op in block.ops for register in op.writes}
        found.update({block.terminator: written for block in body})
    return found


def _drop_needless_jumps(program: Program, listing: Listing) -> None:
    """A jump that is alone in its block goes when the branch before it is turned round."""
    for block, following in zip(program.blocks, [*program.blocks[1:], None], strict=True):
        jump = block.terminator
        target = jump.jumps[0] if isinstance(jump, Jump) and not jump.guard else None
        if target and (target is following or (len(block.ops) == 1 and len(target.ops) > 1)):
            listing[block][-1].drop()


def _count_setting_up(program: Program, listing: Listing) -> None:
    """The prologue, and constants that go in registers. Those of a loop are set once, which is ignored."""
    looping = {member.terminator for block in program.blocks for member in block.loop}
    loads_parameters = program.machine.architecture >= NO_CONSTANT_OPERANDS_SINCE
    parameters: set[Value] = set()
    for block in program.blocks:
        loaded: set[Value] = set()
        for item in listing[block] if block.terminator not in looping else ():
            if item.count and item.cost != "special":
                banked = _in_constant_bank(item) if loads_parameters else []
                wanted = {*item.constants, *banked}
                item.count += len(wanted - loaded - parameters)
                loaded |= wanted
                parameters.update(banked)
    if program.kernel.entry.terminator not in looping:
        for item in [item for item in listing[program.kernel.entry] if item.count][:1]:
            item.count += _PROLOGUE


def _in_constant_bank(item: LoweredOp) -> list[Value]:
    return [value for value in item.inputs if value.parts == () and not value.is_immediate]
