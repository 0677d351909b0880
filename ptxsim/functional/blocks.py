"""Basic blocks: their order, their loops and the registers that live between them."""

from __future__ import annotations

from collections.abc import Sequence

from ptxsim.functional.batch import Batch
from ptxsim.functional.control import Terminator
from ptxsim.functional.ops import Op
from ptxsim.ptx.flow import Loop, components, convergent_order, propagate

# Turns of a loop, with no lane leaving it, after which its lanes let others run.
_PATIENCE_WHEN_POLLING = 3
_PATIENCE_OTHERWISE = 2048


class Plan:
    """Ops to run in a row, each with the registers that die at it."""

    def __init__(self, ops: Sequence[Op], live_after: set[int]) -> None:
        self._steps: list[tuple[Op, tuple[int, ...]]] = []
        self.most_live = live = live_after
        for op in reversed(ops):
            self._steps.append((op, tuple((op.reads | op.writes) - live)))
            live = op.live_before(live)
            self.most_live = max(self.most_live, live, key=len)
        self._steps.reverse()
        self.live_before = live

    def run(self, batch: Batch) -> None:
        for op, dying in self._steps:
            op.run(batch)
            batch.forget(dying)


class Block:
    terminator: Terminator
    plan: Plan
    live_after: set[int]

    def __init__(self) -> None:
        self.ops: list[Op] = []  # the terminator is the last
        self.rank = 0  # of the places where lanes wait, the lowest runs first
        self.loop: list[Block] = []  # if each new turn of a loop starts here, its body
        self.patience = 0  # 0 if the loop cannot be waiting for anyone
        self.instructions = 0

    def end_with(self, terminator: Terminator, following: Block) -> None:
        self.ops.append(terminator)
        self.terminator = terminator
        terminator.next = following

    def successors(self) -> list[Block]:
        return self.terminator.successors


def arrange(entry: Block) -> list[Block]:
    """Analyse the blocks of one function, and return them in the order in which they run."""
    blocks, loops = convergent_order(entry, Block.successors)
    _find_live_registers(blocks)
    for loop in loops:
        _close_loop(loop, blocks, loops)
    return blocks


def _find_live_registers(blocks: list[Block]) -> None:
    reads = {block: Plan(block.ops, set()).live_before for block in blocks}
    kills = {block: set[int]().union(*(op.writes for op in block.ops if not op.guard)) for block in blocks}
    live_after = propagate(blocks[::-1], Block.successors, lambda b, live: live - kills[b] | reads[b])
    for block in blocks:
        block.live_after = live = live_after[block]
        block.plan = Plan(block.ops, live)
        block.instructions = sum(op.is_counted for op in block.ops)
        for op in reversed(block.ops):
            op.is_wanted = not live.isdisjoint(op.writes)
            live = op.live_before(live)


def _close_loop(loop: Loop[Block], blocks: list[Block], loops: list[Loop[Block]]) -> None:
    """Make the lanes of a loop finish each turn together.

    If lanes can jump back to the head from the middle of the body, they would run ahead of the
    rest. So those jumps go to a twin of the head that is ranked after the body.
    """
    head = turn = loop.head
    last = max(map(blocks.index, loop.body))
    returning = [block for block in loop.body if head in block.successors()]
    if returning != [blocks[last]]:
        turn = Block()
        vars(turn).update(vars(head))
        blocks.insert(last + 1, turn)
        for block in returning:
            block.terminator.redirect(head, turn)
        for around in loops:
            if head in around.body:
                around.body.append(turn)
    turn.loop = loop.body
    ops = [op for block in loop.body for op in block.ops]
    deciding = steering_ops(ops, [block.terminator for block in loop.body])
    if any(op.is_served or op.polls for op in deciding):
        polls = any(op.polls for op in ops if op.is_wanted or not op.is_served)
        turn.patience = _PATIENCE_WHEN_POLLING if polls else _PATIENCE_OTHERWISE


def steering_ops(ops: Sequence[Op], ends: Sequence[Op]) -> set[Op]:
    """`ends`, and those of `ops` whose results may reach them."""
    writers: dict[int, list[Op]] = {}
    for op in ops:
        for register in op.writes:
            writers.setdefault(register, []).append(op)
    parts = components(ends, lambda op: [w for r in op.reads for w in writers.get(r, [])])
    return {op for part in parts for op in part}
