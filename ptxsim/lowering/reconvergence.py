"""Charges for gathering a warp's lanes where the paths of a branch that may diverge meet again."""

from ptxsim.functional.decoding.program import Program
from ptxsim.ir.blocks import distinct_blocks
from ptxsim.ir.control import Block, Exit, Jump, Switch
from ptxsim.ir.memory_ops import Atomic, Load
from ptxsim.ir.ops import readers_of
from ptxsim.lowering.listing import Listing

_INSTRUCTIONS = 2  # BSSY before the branch, and BSYNC where its paths meet


def count_reconvergence(program: Program, listing: Listing) -> None:
    blocks = distinct_blocks(program.blocks)
    branches = [
        block for block in blocks if type(block.terminator) in (Jump, Switch) and block.successors()[1:]
    ]
    if not branches:
        return
    per_lane, meetings = _per_lane_registers(program, blocks), _meetings(blocks)
    joins = [meetings.get(block) for block in branches if not per_lane.isdisjoint(block.terminator.reads)]
    for join in dict.fromkeys(joins):
        first = next((item for item in listing[join] if item.count), None) if join else None
        if first and not isinstance(first.op, Exit):
            first.count, first.rejoins = first.count + _INSTRUCTIONS, True


def _per_lane_registers(program: Program, blocks: list[Block]) -> set[int]:
    ops = [op for block in blocks for op in block.ops]
    found = {register for name, register in program.specials.items() if name.startswith(("%tid", "%lane"))}
    for op in ops:
        if isinstance(op, Atomic) or (isinstance(op, Load) and op.space == "local"):
            found.update(op.writes)
    readers, pending = readers_of(ops), list(found)
    while pending:
        for op in readers.pop(pending.pop(), []):
            pending += op.writes - found
            found.update(op.writes)
    return found


def _meetings(blocks: list[Block]) -> dict[Block, Block]:
    """The first later block that every forward path passes. Paths that only exit do not count."""
    place = {block.terminator: index for index, block in enumerate(blocks)}
    end = len(blocks)
    meeting = [end] * end
    for index in reversed(range(end)):
        onward = [place[each.terminator] for each in blocks[index].successors()]
        later = [at for at in onward if at > index and not isinstance(blocks[at].ops[0], Exit)]
        meeting[index] = later[0] if later else end
        for other in later[1:]:
            while other != meeting[index]:
                first, second = sorted((other, meeting[index]))
                other, meeting[index] = meeting[first], second
    return {block: blocks[at] for block, at in zip(blocks, meeting, strict=True) if at < end}
