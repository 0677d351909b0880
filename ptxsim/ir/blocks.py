"""Basic blocks: their order, their loops and the registers that live between them."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ptxsim.ir.calls import Call
from ptxsim.ir.control import Block
from ptxsim.ir.flow import Loop, components, convergent_order
from ptxsim.ir.liveness import Liveness
from ptxsim.ir.memory_ops import Load, MemoryOp
from ptxsim.ir.ops import Op, step_back, touched_by, writers_of

# Turns of a loop, with no lane leaving it, after which its lanes let others run.
_THRESHOLD_WHEN_POLLING = 3
_THRESHOLD_OTHERWISE = 2048


def arrange(entry: Block) -> list[Block]:
    """Analyse the blocks of one function, and return them in the order in which they run."""
    blocks, loops = convergent_order(entry, Block.successors)
    _find_live_registers(blocks)
    place = {block: index for index, block in enumerate(blocks)}
    turns = {loop.head: _close_loop(loop, max(loop.body, key=place.__getitem__)) for loop in loops}
    twins: dict[Block, list[Block]] = {}  # by the block that they follow, from the inside out
    for loop in reversed(loops):
        turn = turns[loop.head]
        turn.loop = loop.body + [turns[block] for block in loop.body if turns.get(block, block) is not block]
        turn.yield_threshold = _yield_threshold(loop.body)
        if turn is not loop.head:
            twins.setdefault(max(loop.body, key=place.__getitem__), []).append(turn)
    return [each for block in blocks for each in (block, *twins.get(block, []))]


def reachable(entry: Block) -> list[Block]:
    """Each comes after those that it leads to, unless they lead back to it."""
    return [block for part in components([entry], Block.successors) for block in part]


def predecessors(blocks: list[Block]) -> dict[Block, list[Block]]:
    found: dict[Block, list[Block]] = {block: [] for block in blocks}
    for block in blocks:
        for successor in block.successors():
            found[successor].append(block)
    return found


def distinct_blocks(blocks: list[Block]) -> list[Block]:
    """Without the twins of loop heads."""
    first: dict[Op, Block] = {}
    return [block for block in blocks if first.setdefault(block.terminator, block) is block]


def straight_runs(blocks: list[Block], entries: list[Block]) -> Iterator[list[Block]]:
    """The basic blocks as ptxas sees them: ours also end at barriers and warp-wide instructions."""
    # By terminator, since a twin and its head are one place.
    entrances = Counter(each.terminator for block in blocks for each in block.successors())
    entrances.update(entry.terminator for entry in entries)
    following = {}
    for block in blocks:
        end, successors = block.terminator, block.successors()
        goes_on = len(successors) == 1 and not end.guard and not isinstance(end, Call)
        if goes_on and entrances[successors[0].terminator] == 1:
            following[block] = successors[0]
    continuations = set(following.values())
    for block in blocks:
        if block not in continuations:
            run = [block]
            while run[-1] in following:
                run.append(following[run[-1]])
            yield run


def liveness_of(blocks: list[Block]) -> Liveness[Block]:
    reads: dict[Block, set[int]] = {}
    kills: dict[Block, set[int]] = {}
    for block in blocks:
        reads[block] = live = set[int]()
        kills[block] = killed = set[int]()
        for op in reversed(block.ops):
            if not op.merges:
                live -= op.writes
                killed |= op.writes
            live |= op.reads
    return Liveness(blocks, Block.successors, reads, kills)


def _find_live_registers(blocks: list[Block]) -> None:
    liveness = liveness_of(blocks[::-1])
    for block in blocks:
        block.live_before, block.live_after = liveness.before[block], liveness.after[block]
        live = block.live_after.among(touched_by(block.ops))
        for op in reversed(block.ops):
            op.is_wanted = not live.isdisjoint(op.writes)
            step_back(live, op)


def _close_loop(loop: Loop[Block], last: Block) -> Block:
    """Make the lanes of a loop finish each turn together, and return the block that starts a new one.

    If lanes can jump back to the head from the middle of the body, they would run ahead of the
    rest. So those jumps go to a twin of the head that lies after the body.
    """
    returning = [block for block in loop.body if loop.head in block.successors()]
    if returning == [last]:
        return loop.head
    twin = Block()
    vars(twin).update(vars(loop.head))
    for block in returning:
        block.terminator.redirect(loop.head, twin)
    return twin


def _yield_threshold(body: list[Block]) -> int:
    ops = [op for block in body for op in block.ops]
    deciding = steering_ops(ops, [block.terminator for block in body])
    if any(isinstance(op, Load) and op.space == "local" for op in deciding):
        deciding = set(ops)  # any value may have come by way of local memory
    if not any(op.depends_on_others or op.polls for op in deciding):
        return 0
    polls = any(op.polls for op in ops if op.is_wanted or not op.depends_on_others)
    return _THRESHOLD_WHEN_POLLING if polls else _THRESHOLD_OTHERWISE


def steering_ops(ops: Sequence[Op], ends: Sequence[Op]) -> set[Op]:
    """`ends`, and those of `ops` whose results may reach them."""
    writers = writers_of(ops)
    steering, pending = set(ends), list(ends)
    while pending:
        for register in pending.pop().reads:
            found = [op for op in writers.pop(register, []) if op not in steering]
            steering.update(found)
            pending += found
    return steering


def may_poll_global_memory(blocks: list[Block]) -> bool:
    """Whether some loop may be waiting for other blocks, other grids or the host."""
    return any(
        isinstance(op, Call)
        or (isinstance(op, MemoryOp) and op.polls and op.is_wanted and op.space in ("global", "generic"))
        for turn in blocks
        if turn.yield_threshold
        for block in turn.loop
        for op in block.ops
    )
