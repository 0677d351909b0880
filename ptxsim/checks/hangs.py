"""Says who waits for what, when a launch hangs or is interrupted."""

from ptxsim.checks.stale import StaleReads
from ptxsim.functional.engine import Engine, Position
from ptxsim.functional.lanes import WARP_SIZE
from ptxsim.functional.ops import Op
from ptxsim.results import Finding

_GROUPS_SHOWN = 6


def _grouped(positions: list[Position]) -> list[list[Position]]:
    groups: dict[tuple[Op, bool], list[Position]] = {}
    for position in sorted(positions, key=lambda p: p.wave.warp_in(p.slot)):
        if position.lanes:
            groups.setdefault((position.op, position.waits_for is None), []).append(position)
    return list(groups.values())


def _first_thread(position: Position) -> tuple[int, int]:
    block, warp = position.wave.warp_in(position.slot)
    return block, warp * WARP_SIZE + (position.lanes & -position.lanes).bit_length() - 1


def _describe(engine: Engine, groups: list[list[Position]], when_running: str) -> str:
    text = ""
    for group in groups[:_GROUPS_SHOWN]:
        first = group[0]
        others = sum(position.lanes.bit_count() for position in group) - 1
        who = engine.launch.name_thread(*_first_thread(first))
        who += f" and {others:,} more are" if others else " is"
        doing = f"waiting for {first.waits_for}" if first.waits_for else when_running
        text += f"\n  {who} {doing}{engine.launch.cite(first.op)}"
    if len(groups) > _GROUPS_SHOWN:
        text += f"\n  and others at {len(groups) - _GROUPS_SHOWN} more places"
    return text


def whereabouts(engine: Engine) -> str:
    groups = sorted(_grouped(engine.positions()), key=len, reverse=True)
    return (
        f"stopped after {engine.warp_instructions:,} warp instructions, with {engine.blocks_finished:,} of "
        f"{engine.launch.blocks:,} blocks done{_describe(engine, groups, 'at')}"
    )


def hang(engine: Engine, stuck: list[Position], stale_reads: StaleReads) -> Finding:
    """Those of `stuck` that are not blocked spin at their op."""
    groups = sorted(_grouped(stuck), key=lambda group: group[0].waits_for is not None)
    message = "the launch can never finish" + _describe(engine, groups, "spinning")
    for first, *_ in groups:
        if stale := stale_reads.of_load(first.op):
            details = stale.details
            message += (
                f"\n  note: the loop keeps hitting an old copy of {details['buffer']}[{details['index']}] in "
                f"its cache, and misses the store on line {details['store']['line']}. On a GPU, ptxas may "
                "also delete a loop that polls with a plain load."
            )
    if unstarted := engine.launch.blocks - engine.blocks_started:
        message += f"\n  note: {unstarted:,} blocks cannot start until one of those on the GPU finishes."
    first = groups[0][0]
    return Finding("hang", message, engine.launch.identify(first.op, *_first_thread(first)))
