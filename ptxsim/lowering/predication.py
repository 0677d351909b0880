"""Turns short branches into guarded ops, and joins the blocks around them, where ptxas does."""

from collections import Counter
from collections.abc import Container, Mapping
from typing import NamedTuple

from ptxsim.functional.decoding.program import Program
from ptxsim.functional.state.simt import never, predicate
from ptxsim.ir.control import Block, Exit, FallThrough, Jump, Predication
from ptxsim.ir.memory_ops import Load, Store, TextureFetch, TextureLoad
from ptxsim.ir.operands import Constant, Register, Targets, meaning
from ptxsim.ir.ops import WEAK, Compute, Op
from ptxsim.lowering.cloning import origin_like, standing_for
from ptxsim.lowering.code_size import size_of
from ptxsim.ptx.types import PRED, U64

# Machine instructions on one way. ptxas allows more where that lets a load from afar start early.
_LONGEST, _LONGEST_WITH_LOAD = 7, 19


class Way(NamedTuple):
    """From a branch to the first block that it does not have to itself."""

    blocks: list[Block]
    end: Block


def is_movable(op: Op) -> bool:
    """Whether nothing depends on which lanes run it together."""
    if type(op) in (Load, Store, TextureFetch, TextureLoad):
        return op.ordering is WEAK and not op.polls and not op.host
    return type(op) is Predication or (type(op) is Compute and not op.crosses_lanes and not op.host)


def entrances_of(blocks: list[Block]) -> Counter[Block]:
    """The first is the entry."""
    return Counter([blocks[0], *[each for block in blocks for each in block.successors()]])


def has_short_branch(blocks: list[Block], architecture: int) -> bool:
    entrances = entrances_of(blocks)
    return any(_short_ways(block, entrances, architecture) for block in blocks)


def predicate_branches(code: Program, blocks: list[Block]) -> None:
    """From the last block back, so that inner branches go first."""
    entrances = entrances_of(blocks)
    for block in blocks[::-1]:
        if ways := _short_ways(block, entrances, code.machine.architecture):
            _convert(code, block, *ways)
            entrances[ways[0].end] -= 1
            if entrances[ways[0].end] == 1:
                _absorb(block, ways[0].end)


def _goes_straight_on(block: Block) -> bool:
    return type(block.terminator) in (Jump, FallThrough) and not block.terminator.guard


def way_from(block: Block, entrances: Mapping[Block, int]) -> Way:
    passed = []
    while entrances[block] == 1 and _goes_straight_on(block):
        passed.append(block)
        block = block.successors()[0]
    return Way(passed, block)


def _short_ways(block: Block, entrances: Mapping[Block, int], architecture: int) -> tuple[Way, Way] | None:
    branch = block.terminator
    if type(branch) is not Jump or not branch.guard:
        return None
    taken, other = way_from(branch.jumps[0], entrances), way_from(branch.next, entrances)
    leads_out = isinstance(taken.end.ops[0], Exit)  # ptxas makes a guarded exit of that
    if taken.end is not other.end or taken.end is block or leads_out:
        return None
    return (taken, other) if _is_short(taken, architecture) and _is_short(other, architecture) else None


def _is_short(way: Way, architecture: int) -> bool:
    ops = [op for block in way.blocks for op in block.ops[:-1]]
    if len(ops) > 4 * _LONGEST_WITH_LOAD or any((op.written or op).guard and _is_its_own(op) for op in ops):
        return False
    loads = any(type(op) is Load and op.space in ("global", "generic") for op in ops)
    return all(map(is_movable, ops)) and size_of(ops, architecture) <= (
        _LONGEST_WITH_LOAD if loads else _LONGEST
    )


def _is_its_own(op: Op) -> bool:
    """Or else it is what an inner branch has left."""
    return not isinstance(op.written, Jump)


def _convert(code: Program, block: Block, taken: Way, other: Way) -> None:
    branch = block.terminator
    assert branch.guard
    guards = [Register(code.new_register(PRED), PRED, PRED) for _ in range(2)]
    counts = [sum(op.is_counted for each in way.blocks for op in each.ops) for way in (taken, other)]
    sources = [branch.guard, *[Constant(count, U64) for count in counts]]
    choice = Predication(origin_like(branch, "none"), meaning(predicate), sources, Targets(guards))
    choice.is_counted = branch.is_counted
    block.ops[-1:] = [
        standing_for(branch, choice),
        *_guarded(other, guards[1], [*taken.blocks, taken.end][0].live_before),
        *_guarded(taken, guards[0], taken.end.live_before),
    ]
    onward = Jump(origin_like(branch, "none"), branch.meaning, jumps=[taken.end])
    block.end_with(standing_for(branch, onward), taken.end)


def _guarded(way: Way, guard: Register, live_elsewhere: Container[int]) -> list[Op]:
    """`live_elsewhere` has the registers that the lanes on the other way may yet read."""
    ops: list[Op] = []
    for op in [op for block in way.blocks for op in block.ops[:-1]]:
        op.is_counted = False
        if not op.guard and (_is_its_own(op) or isinstance(op, Predication)):
            op.guard, op.reads = guard, op.reads | {guard.index}
            if isinstance(op, Predication):
                ops += _cleared(op)
        op.merges |= bool(op.guard) and any(register in live_elsewhere for register in op.writes)
        ops.append(op)
    return ops


def _cleared(inner: Predication) -> list[Op]:
    """The lanes that never come to an inner branch go neither of its ways."""
    assert isinstance(inner.target, Targets)
    inner.merges, origin = True, origin_like(inner, "none")
    return [standing_for(inner, Compute(origin, meaning(never), (), each)) for each in inner.target.items]


def _absorb(block: Block, following: Block) -> None:
    block.ops[-1:], block.terminator = following.ops, following.terminator
    following.ops = []  # or a chain of them would take room in the square of its length
