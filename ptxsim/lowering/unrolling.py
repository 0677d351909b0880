"""Unrolls counted loops of one block, where ptxas does.

A test looks ahead at the counter. While all lanes have enough turns left, a block runs several at once, each
in registers of its own, so that their loads can overlap. Any other turn runs as it is written.
"""

from collections.abc import Mapping

from ptxsim.functional.decoding.program import Program
from ptxsim.functional.state.simt import all_hold, unless
from ptxsim.ir.blocks import steering_ops
from ptxsim.ir.control import Block, Jump, Predication, Terminator
from ptxsim.ir.memory_ops import Load, TextureFetch
from ptxsim.ir.operands import Constant, Derived, Register, Source, meaning
from ptxsim.ir.ops import Op
from ptxsim.lowering.cloning import cloned, origin_like, renamed, skipped, standing_for, with_registers
from ptxsim.lowering.code_size import size_of
from ptxsim.lowering.predication import Way, is_movable, way_from
from ptxsim.ptx.types import PRED

# Sizes are in machine instructions.
_FACTOR = 4
_LONGEST, _LONGEST_WITH_LOADS = 30, 50
_EXTRA_FOR_A_LOAD = 2
_LONGEST_OF_KNOWN_TURNS, _ROOM_FOR_KNOWN_TURNS = 70, 350
_MOST_COPIES = 32  # ptxas may make more, which gain next to nothing
_MOST_OPS = 4 * _LONGEST_OF_KNOWN_TURNS
_COUNTING = ("add.s", "add.u", "sub.s", "sub.u", "mov.", "setp.", "cvt.s", "cvt.u")


def way_round(head: Block, entrances: Mapping[Block, int]) -> Way | None:
    """Of a short loop whose one test is not at its end."""
    if type(head.terminator) is not Jump or not head.terminator.guard:
        return None
    for way in [way_from(each, entrances) for each in head.successors()]:
        ops = [op for block in (head, *way.blocks) for op in block.ops[:-1]]
        if way.end is head and way.blocks and len(ops) <= _MOST_OPS and all(map(is_movable, ops)):
            return way
    return None


def rotate(head: Block, way: Way) -> Block:
    """The head is left in front of a new loop of one block, which ends with a copy of it."""
    branch, loop = head.terminator, Block()
    assert branch.guard
    for block in way.blocks:
        loop.ops += [*block.ops[:-1], skipped(block.terminator)]
    loop.ops += [cloned(op) for op in head.ops[:-1]]
    if branch.jumps[0] is way.blocks[0]:
        loop.end_with(_jump(branch, branch.guard, loop, True), branch.next)
    else:
        loop.end_with(_jump(branch, Derived(meaning(unless), branch.guard), loop, True), branch.jumps[0])
    branch.redirect(way.blocks[0], loop)
    return loop


def factor_of(block: Block, writers: Mapping[int, list[Op]], architecture: int) -> int:
    """1 if it is not unrolled. `writers` are those of the whole function."""
    branch, body = block.terminator, block.ops[:-1]
    if type(branch) is not Jump or not branch.guard or branch.jumps[0] is not block or len(body) > _MOST_OPS:
        return 1
    if not all(is_movable(op) and not op.instruction.forbids_unrolling for op in body):
        return 1
    counting = _counting_ops(block)
    steps = [op for op in counting if op.instruction.name.startswith(("add", "sub"))]
    if (
        not steps
        or not all(map(_is_counting, counting))
        or any(_last_constant(op, writers) is None for op in steps)
    ):
        return 1
    loads = sum(
        type(op) is TextureFetch or (type(op) is Load and op.space in ("global", "generic")) for op in body
    )
    size = size_of(block.ops, architecture) + _EXTRA_FOR_A_LOAD * loads
    turns = _turns(counting, writers)
    if 0 < turns <= _MOST_COPIES and size * turns <= _ROOM_FOR_KNOWN_TURNS:
        return turns
    if turns and size <= _LONGEST_OF_KNOWN_TURNS:
        most = min(_ROOM_FOR_KNOWN_TURNS // size, _MOST_COPIES, turns)
        return max([factor for factor in range(most // 2 + 1, most + 1) if turns % factor == 0] or [most])
    return _FACTOR if size <= (_LONGEST_WITH_LOADS if loads else _LONGEST) else 1


def _counting_ops(block: Block) -> list[Op]:
    deciding = steering_ops(block.ops[:-1], [block.terminator])
    return [op for op in block.ops[:-1] if op in deciding]


def _is_counting(op: Op) -> bool:
    name = op.instruction.name
    return op.is_pure and not op.guard and name.startswith(_COUNTING) and ".f" not in name


def _last_constant(op: Op, writers: Mapping[int, list[Op]]) -> int | None:
    """Its last source, with its sign, if that is a constant or only ever holds one."""
    source = op.sources[-1] if op.sources else None
    made = writers.get(source.index, []) if isinstance(source, Register) else []
    if len(made) == 1 and _is_move(made[0]):
        source = made[0].sources[0]
    if not isinstance(source, Constant):
        return None
    return int(source.bits - (source.bits >> source.type.bits - 1 << source.type.bits))


def _is_move(op: Op) -> bool:
    return op.instruction.name.startswith("mov.") and len(op.sources) == 1 and not op.guard


def _turns(counting: list[Op], writers: Mapping[int, list[Op]]) -> int:
    """If the counter's start, step and end are all constants; or else 0. It decides only the factor."""
    others = [op for register in counting[0].writes for op in writers[register] if op is not counting[0]]
    starts = [op for op in others if op.instruction is not counting[0].instruction]
    if len(counting) != 2 or len(starts) != 1 or not _is_move(starts[0]):
        return 0
    start, step, end = [_last_constant(op, writers) for op in (starts[0], *counting)]
    if start is None or not step or end is None:
        return 0
    return max(abs((end - start) // step) - (len(others) - 1), 0)  # rotating leaves a step in front


def unroll(code: Program, head: Block, factor: int) -> None:
    """The head becomes the first test, so that all that leads to it still does."""
    branch, body, counting = head.terminator, head.ops[:-1], _counting_ops(head)
    assert branch.guard
    unrolled, latch, rest = Block(), Block(), Block()
    rest.ops = list(body)
    rest.end_with(_jump(branch, branch.guard, head, branch.is_counted), branch.next)
    latch.end_with(_jump(branch, branch.guard, head, False), branch.next)

    head.ops, enough = _looking_ahead(code, branch, counting, factor - 1, [])
    head.end_with(_jump(branch, enough, unrolled, False), rest)
    tests, enough = _looking_ahead(code, branch, counting, factor - 1, [branch.guard])
    unrolled.ops = _copies(code, branch, body, factor) + tests
    unrolled.end_with(_jump(branch, enough, unrolled, branch.is_counted), latch)
    unrolled.terminator.turn = factor - 1


def _jump(branch: Terminator, guard: Source, target: Block, is_counted: bool) -> Terminator:
    jump = Jump(origin_like(branch, branch.cost, guard), branch.meaning, jumps=[target])
    jump.is_counted = is_counted
    standing_for(branch, jump)
    return jump


def _renaming(code: Program, op: Op, names: dict[int, int], is_last: bool) -> Op:
    """A clone that reads by `names`, which then say where its results are."""
    before = dict(names)
    for register in sorted(op.writes) if not op.merges else []:
        names[register] = register if is_last else code.new_register(code.registers[register])
    clone: Op = with_registers(op, before, names)
    clone.renamed = before
    return clone


def _copies(code: Program, branch: Terminator, body: list[Op], factor: int) -> list[Op]:
    """The last leaves every result in its own register."""
    names: dict[int, int] = {}
    ops: list[Op] = []
    for turn in range(factor):
        is_last = turn == factor - 1
        for op in [_renaming(code, op, names, is_last) for op in body] + [skipped(branch)] * (not is_last):
            op.turn = turn
            ops.append(op)
    return ops


def _looking_ahead(
    code: Program, branch: Terminator, counting: list[Op], turns: int, conditions: list[Source]
) -> tuple[list[Op], Source]:
    """Whether the branch will be taken at the end of so many turns. It costs ptxas one comparison."""
    names: dict[int, int] = {}
    ops: list[Op] = []
    for _ in range(turns):
        ops += [_renaming(code, op, names, False) for op in counting]
        conditions.append(renamed(branch.guard, names))
    for op in ops:
        op.cost, op.is_counted, op.is_scaffolding = "none", False, True
    enough = Register(code.new_register(PRED), PRED, PRED)
    test = Predication(origin_like(branch, "int"), meaning(all_hold), conditions, enough)
    return [*ops, standing_for(branch, test)], enough
