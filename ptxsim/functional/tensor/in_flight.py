"""Follows the accumulators of wgmma through a function, and adds the ops that bring them their sums.

Compilers copy accumulators that are still in flight, and count on ptxas to make the two registers one.
So a mov passes on what its source is owed, and any other write cancels that.
"""

from collections.abc import Iterator

from ptxsim.functional.blocks import Block, live_after_each, step_back
from ptxsim.functional.operands import Register
from ptxsim.functional.ops import Compute, Op, Origin
from ptxsim.functional.program import Program
from ptxsim.functional.tensor.ops import CommitGroup, Multiply, Rename, Settle, WaitGroup
from ptxsim.functional.tensor.promises import NOTHING
from ptxsim.ptx.flow import components, propagate

OLDEST = 63  # an age counts the commits since a multiplication, up to this
Ages = dict[int, set[int]]  # those that each register which may be in flight may have


def copied_register(op: Op) -> int | None:
    """The source, if the op only copies one register to another."""
    if not isinstance(op, Compute) or not op.instruction.name.startswith("mov."):
        return None
    is_copy = isinstance(op.target, Register) and isinstance(op.sources[0], Register)
    return op.sources[0].registers[0] if is_copy else None


def follow_accumulators(program: Program, entry: Block) -> None:
    """Rewrite the blocks of one function, before they are arranged."""
    blocks = [block for part in components([entry], Block.successors) for block in part]
    waits = [op for block in blocks for op in block.ops if isinstance(op, WaitGroup)]
    if not any(isinstance(op, Multiply) for block in blocks for op in block.ops):
        if waits and entry is not program.kernel.entry:
            problem = (
                "wgmma.wait_group is not supported in a function without the wgmma.mma_async that it is for"
            )
            raise program.module.error(waits[0].instruction.line, problem)
        return
    predecessors: dict[Block, list[Block]] = {block: [] for block in blocks}
    for block in blocks:
        for successor in block.successors():
            predecessors[successor].append(block)
    oldest = max((wait.spared for wait in waits), default=0) + 1

    def transfer(block: Block, facts: set[int]) -> set[int]:
        ages = _ages_in(facts)
        for op in block.ops:
            _step(ages, op, oldest)
        return {register * (OLDEST + 1) + age for register, each in ages.items() for age in each}

    entering, live_after = (
        propagate(blocks[::-1], predecessors.__getitem__, transfer),
        live_after_each(blocks),
    )
    for block in blocks:
        block.ops = list(_rewritten(block, _ages_in(entering[block]), live_after[block], oldest))


def _ages_in(facts: set[int]) -> Ages:
    ages: Ages = {}
    for register, age in (divmod(fact, OLDEST + 1) for fact in facts):
        ages.setdefault(register, set()).add(age)
    return ages


def _step(ages: Ages, op: Op, oldest: int) -> None:
    changes: Ages
    if isinstance(op, Multiply):
        changes = {register: {0} for register in op.writes}
    elif isinstance(op, CommitGroup):
        changes = {register: {min(age + 1, oldest) for age in each} for register, each in ages.items()}
    elif isinstance(op, WaitGroup):
        changes = {register: {age for age in each if age <= op.spared} for register, each in ages.items()}
    else:
        source = copied_register(op)
        changes = dict.fromkeys(op.writes, ages.get(NOTHING if source is None else source, set()))
    for register, each in changes.items():
        if each := each | ages.get(register, set()) if op.guard else each:
            ages[register] = each
        else:
            ages.pop(register, None)


def _rewritten(block: Block, ages: Ages, live: set[int], oldest: int) -> Iterator[Op]:
    live, live_after = set(live), {}
    for op in reversed(block.ops):
        if isinstance(op, WaitGroup):
            live_after[op] = set(live)
        step_back(live, op)

    renames: dict[int, int] = {}  # of a run of ops, done all at once
    for op in block.ops:
        source = copied_register(op)
        source = source if source is not None and source in ages else NOTHING
        renamed = [] if isinstance(op, Multiply) else [r for r in op.writes if r in ages or source != NOTHING]
        is_last = op is block.terminator
        if renames and (is_last or isinstance(op, Multiply | WaitGroup) or (renamed and op.guard)):
            yield Rename(Origin(op.instruction, None, "none"), renames)
            renames = {}
        if renamed and (op.guard or is_last):
            yield Rename(Origin(op.instruction, op.guard, "none"), dict.fromkeys(renamed, source))
        else:
            renames |= dict.fromkeys(renamed, renames.get(source, source))
        yield op
        if isinstance(op, WaitGroup) and (due := {r for r, each in ages.items() if max(each) > op.spared}):
            yield Settle(op, (*sorted(due & live_after[op]),), (*sorted(due - live_after[op]),))
        _step(ages, op, oldest)
