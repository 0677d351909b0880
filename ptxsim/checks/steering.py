"""What the future depends on, for warps that keep to some basic blocks."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from ptxsim.functional.codegen.executable import Executable
from ptxsim.functional.decoding.program import Program
from ptxsim.functional.repeats import PLACE, SPAN
from ptxsim.ir.blocks import steering_ops
from ptxsim.ir.calls import Call, Return
from ptxsim.ir.control import Exit, FallThrough, Jump, Predication, Switch, Terminator
from ptxsim.ir.convergence import Align, BlockBarrier, Collective, WarpBarrier
from ptxsim.ir.memory_ops import Atomic, Load, MemoryOp, Probe, Store, Wait
from ptxsim.ir.operands import Constant
from ptxsim.ir.ops import Action, Op
from ptxsim.ir.phases import ClusterAcquire, ClusterBarrier, PhaseUpdate
from ptxsim.ptx.syntax import Symbol

_BRANCHES = Jump | Switch | FallThrough | Call | Return | Exit | Predication
_GATHERINGS = Align | WarpBarrier | Collective | ClusterBarrier | ClusterAcquire
_PLAIN_ACTIONS = ("activemask", "shfl", "vote", "trap", "brkpt")
_NO_POLL = 1 << 31  # added to a PC, so that as a landmark it gives way to any poll


def _has_hidden_state(op: Op) -> bool:
    """Clocks, the heap, asynchronous work and any op that is not named here may move on unseen."""
    if isinstance(op, Probe):
        return op.polls
    if isinstance(op, BlockBarrier):  # some of a block's warps may meet, and so vote, in changing groups
        _members, _name, threads, *vote = op.sources
        return not op.waits or (bool(vote) and not (isinstance(threads, Constant) and threads.bits == 0))
    if isinstance(op, Action):
        instruction = op.instruction
        return (
            not instruction.name.startswith(_PLAIN_ACTIONS) and Symbol("vprintf") not in instruction.operands
        )
    if isinstance(op, PhaseUpdate):
        return op.follows_copies
    return not op.is_pure and not isinstance(op, Load | Store | Atomic | Wait | _BRANCHES | _GATHERINGS)


def _may_be_local(op: Op) -> bool:
    return isinstance(op, Call | Return) or (isinstance(op, MemoryOp) and op.space in ("local", "generic"))


def _deciding_ops(ops: Sequence[Op]) -> set[Op]:
    """Those that have a say in a thread's path, through its registers or its local memory."""
    choices = [op for op in ops if isinstance(op, Terminator | Predication | Action)]
    deciding = steering_ops(ops, choices)
    if any(map(_may_be_local, deciding)):
        return steering_ops(ops, [*choices, *filter(_may_be_local, ops)])
    return deciding


class Steering:
    """`places` and `spans` are the tables for `Repeats`.

    A register counts if, in these blocks, it may reach a branch, an address, memory or another thread.
    """

    def __init__(self, executable: Executable, pcs: tuple[int, ...]) -> None:
        self.pcs = pcs
        self._executable = executable
        ops = [op for pc in pcs for op in executable.blocks[pc].ops]
        self._hidden = set(filter(_has_hidden_state, ops))
        self.has_hidden_state = bool(self._hidden)
        self.places = np.zeros(len(executable.ops), PLACE)
        self._mark_blocks(_deciding_ops(ops))
        self.spans = np.array(self._list_spans(ops), SPAN)

    def op_at(self, landmark: int) -> Op:
        return self._executable.ops[landmark % _NO_POLL]

    def _mark_blocks(self, deciding: set[Op]) -> None:
        """A block's landmark is the op to show for a thread that spins through it."""
        for start in self.pcs:
            pcs = range(start, start + len(self._executable.blocks[start].ops))
            ops = {pc: op for pc in pcs if (op := self._executable.lowered[pc]) in deciding}
            heeding = [
                pc for pc, op in ops.items() if op in self._hidden or (op.depends_on_others and op.writes)
            ]
            polls = [pc for pc in heeding if isinstance(ops[pc], MemoryOp)]
            self.places["heeds_others"][start] = bool(heeding)
            self.places["landmark"][start] = min(polls, default=_NO_POLL + pcs[-1])

    def _list_spans(self, ops: list[Op]) -> list[tuple[int, int, int]]:
        registers = self._executable.registers
        spans: list[tuple[int, int, int]] = []
        kept_at: dict[int, int] = {}  # by offset, since registers share places
        kept_bytes = 0
        for pc, live in self._registers_that_count(ops).items():
            sizes = {registers.offsets[each]: registers.sizes[each] for each in live}
            self.places["first_span"][pc], self.places["spans"][pc] = len(spans), len(sizes)
            for offset, size in sizes.items():
                if offset not in kept_at:
                    kept_at[offset], kept_bytes = kept_bytes, kept_bytes + size
                spans.append((offset, size, kept_at[offset]))
        return spans

    def _registers_that_count(self, ops: list[Op]) -> dict[int, set[int]]:
        """By each PC at which lanes can wait: the start of a block, and its terminator."""
        executable = self._executable
        steering = steering_ops(ops, [op for op in ops if not op.is_pure and not isinstance(op, Wait)])
        read = set[int]().union(*(op.reads for op in steering)) - executable.registers.uniform
        blocks = {pc: executable.blocks[pc] for pc in self.pcs}
        calling = [block for block in blocks.values() if isinstance(block.terminator, Call)]
        of_callers = set[int]().union(*(block.live_after.among(read) for block in calling))
        in_kernel, counting = set(executable.program.kernel.blocks if calling else ()), {}
        for pc, block in blocks.items():
            outer = set() if block in in_kernel else of_callers
            counting[pc + len(block.ops) - 1] = (
                outer | block.live_after.among(read) | block.terminator.reads & read
            )
            counting[pc] = outer | block.live_before.among(read)
        return counting


def recent_steerings(_program: Program) -> Callable[[Executable, tuple[int, ...]], Steering]:
    """For `Program.analysis`. A kernel is mostly found in the same blocks, look after look."""
    return lru_cache(maxsize=32)(Steering)
