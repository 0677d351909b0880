"""Shares a block's integer work between two pipes, as ptxas does by making IMADs of moves and sums."""

from ptxsim.config.settings import Settings
from ptxsim.lowering.graph import LoweredOp

_SUMS = ("add", "subtract")
_ON_EITHER_PIPE = (*_SUMS, "shift_left")


def balance_pipes(items: list[LoweredOp], settings: Settings) -> None:
    costs = settings.cost
    step = costs.int.interval + costs.int_multiply.interval
    excess = 0  # cycles of the integer pipe, beyond those of the other
    for item in items:
        if item.cost in ("int", "move"):
            excess += item.repeats * costs.int.interval
        elif item.cost in ("fp32", "fp16", "int_multiply"):
            excess -= item.repeats * getattr(costs, item.cost).interval
    movable = [item for item in items if _may_move(item)]
    moved = min(max(excess // step, 0), len(movable))
    for number in range(moved):
        item = movable[number * len(movable) // moved]
        item.cost, item.repeats = "int_multiply" if item.repeats == 1 else item.cost, 1


def _may_move(item: LoweredOp) -> bool:
    """All of it, or the upper half of a wide sum. One that also shifts or extends is a LEA, which cannot."""
    if item.repeats == 2:
        return item.cost == "int" and item.role in _SUMS
    return item.repeats == 1 and (
        item.cost == "move" or (item.cost == "int" and item.role in _ON_EITHER_PIPE)
    )
