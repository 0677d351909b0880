"""Cuts basic blocks into stretches that can be computed before any of them issues.

The timing model needs addresses, store data and branches. It does not need arithmetic on a loaded
value until one of those depends on it, so such arithmetic is put off to the start of a later cut.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ptxsim.functional.blocks import Block, predecessors
from ptxsim.functional.calls import Call, Return
from ptxsim.functional.control import Exit
from ptxsim.functional.ops import Op
from ptxsim.ptx.flow import propagate

_LEAVES_FUNCTION = Call | Return | Exit


@dataclass(slots=True)
class Cut:
    issued: list[Op]
    computed: list[Op]
    needs: set[int]  # the loads that must have been served, by number


def cut_blocks(issue_order: Mapping[Block, list[Op]], loads: Sequence[Op]) -> dict[Block, list[Cut]]:
    """A load's number is its place in `loads`. Those that a warp is owed are its debts."""
    number_of = {load: number for number, load in enumerate(loads)}
    cuts: dict[Block, list[Cut]] = {}

    def debts_after(block: Block, debts: set[int]) -> set[int]:
        cuts[block], left = _cut(issue_order[block], debts, loads, number_of)
        return left

    blocks = list(issue_order)
    propagate(blocks, predecessors(blocks).__getitem__, debts_after)
    return cuts


def _cut(
    ops: list[Op], debts: set[int], loads: Sequence[Op], number_of: Mapping[Op, int]
) -> tuple[list[Cut], set[int]]:
    """Cut a block that is entered with the given debts. Also return those left at its end."""
    owed: dict[int, set[int]] = {}  # by register
    for number in debts:
        for register in loads[number].writes:
            owed.setdefault(register, set()).add(number)
    cut = Cut([], [], set())
    cuts = []
    put_off: list[Op] = []
    late_reads: set[int] = set()
    late_writes: set[int] = set()
    terminator = ops[-1]

    for op in ops:
        touched = op.reads | op.writes
        if op is terminator:
            touched = set(owed) if isinstance(op, _LEAVES_FUNCTION) else touched
            must_wait = bool(put_off)
        else:
            must_wait = not (touched.isdisjoint(late_writes) and op.writes.isdisjoint(late_reads))
        if must_wait or not owed.keys().isdisjoint(touched):
            if op.is_pure:
                put_off.append(op)
                late_reads |= op.reads
                late_writes |= op.writes
                cut.issued.append(op)
                continue
            needs = {n for r in touched | late_reads | late_writes if r in owed for n in owed[r]}
            for number in needs:
                for register in loads[number].writes:
                    owed[register].discard(number)
                    if not owed[register]:
                        del owed[register]
            if cut.issued:
                cuts.append(cut)
            cut = Cut([], put_off, needs)
            put_off, late_reads, late_writes = [], set(), set()
        cut.issued.append(op)
        cut.computed.append(op)
        if op in number_of:
            for register in op.writes:
                owed[register] = {number_of[op]}
    return [*cuts, cut], set[int]().union(*owed.values())
