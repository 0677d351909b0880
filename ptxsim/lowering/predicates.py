"""A thread has seven predicate registers. ptxas keeps further predicates as bits of ordinary ones."""

from ptxsim.lowering.graph import LoweredOp

_REGISTERS = 7
_FOR_A_RELOAD = 2  # instructions: P2R to make room, and ISETP to bring it back


def spill_predicates(items: list[LoweredOp]) -> None:
    for item in reloading(items):
        item.count += _FOR_A_RELOAD


def reloading(items: list[LoweredOp]) -> list[LoweredOp]:
    """Those whose guard has had to make way. The one that is needed last does."""
    uses = [
        (item, value.name)
        for item in items
        if item.op.guard and item.count
        for value in item.operands
        if not value.words and not value.is_uniform
    ]
    upcoming: dict[int, list[int]] = {}  # by name, the places of its uses, the next one last
    for place in range(len(uses) - 1, -1, -1):
        upcoming.setdefault(uses[place][1], [len(uses)]).append(place)
    resident: dict[int, int] = {}  # by name, the place of its next use
    evicted: set[int] = set()
    found = []
    for item, name in uses:
        if name not in resident:
            found += [item] * (name in evicted)
            if len(resident) == _REGISTERS:
                victim = max(resident, key=resident.__getitem__)
                evicted.add(victim)
                del resident[victim]
        upcoming[name].pop()
        resident[name] = upcoming[name][-1]
    return found
