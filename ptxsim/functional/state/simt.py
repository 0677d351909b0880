"""The SIMT stack: which of a warp's lanes run next. Both modes follow this one rule.

Each lane has a PC, and the lowest runs. Basic blocks lie before those that they lead to, so lanes meet
again as early as they can. Lanes that keep going round a loop which may be waiting for others yield to them.
"""

import functools
from operator import and_

from ptxsim.events.records import EXIT
from ptxsim.functional.lanes import WARP_SIZE
from ptxsim.functional.native.across import flags_of, in_lane, mask_of, reduce
from ptxsim.functional.native.lanes import Lanes, constant, minimum, select
from ptxsim.functional.native.statements import (
    Struct,
    Variable,
    call,
    each_lane,
    element,
    finish,
    load,
    load_to_blend,
    loop,
    store,
    when,
    word_at,
)
from ptxsim.functional.state.barriers import leave_barriers
from ptxsim.functional.state.layouts import CODE, EXITED, JUMPED, NO_PC, YIELDS
from ptxsim.functional.state.warp import Warp
from ptxsim.ptx.types import U32, U64


def send(warp: Warp, lanes: Lanes, pc: Lanes) -> None:
    """Make lanes ready at a PC."""
    state = warp.state
    state.lane_pcs = select(
        flags_of(lanes), pc.to(U32), load_to_blend(state.address_of("lane_pcs"), U32, WARP_SIZE)
    )
    state.ready |= lanes


def send_lane(warp: Warp, lane: Lanes, pc: Lanes) -> None:
    store(warp.state.address_of("lane_pcs") + lane * U32.size, pc.to(U32))
    warp.state.ready |= constant(1, U32) << lane


def choose(address: Lanes) -> None:
    """The native function that makes the next lanes active, once those that were have been sent on."""
    warp = Warp(address)
    state = warp.state
    with loop():
        with when(state.ready == 0):
            state.ready, state.yielded = state.yielded, 0
            with when(state.ready == 0):
                state.active, state.rival = 0, NO_PC
                finish(JUMPED)
        pcs = select(flags_of(state.ready), state.lane_pcs, NO_PC)
        pc = reduce("min", pcs)
        lanes = mask_of(pcs == pc)
        state.ready &= ~lanes
        with when(~_must_yield(warp, element(warp.context.code, pc, CODE), lanes)):
            state.pc, state.active, state.rival = pc, lanes, reduce("min", select(pcs == pc, NO_PC, pcs))
            split(warp.context, state)
            finish(JUMPED)
        state.yielded |= lanes
        warp.context.must_switch = YIELDS


def split(context: Struct, state: Struct) -> None:
    """If a seed says so, some of the active lanes go on alone, until they have to wait for the rest."""
    with when(context.leaders != 0, likely=False):
        state.rival = 0
        with when((leaders := state.active & word_at(context.leaders, state.pc.to(U64))) != 0):
            rest = state.active & ~leaders
            state.lane_pcs = select(flags_of(rest), state.pc, state.lane_pcs)
            state.active, state.yielded = leaders, state.yielded | rest


def _must_yield(warp: Warp, code: Struct, lanes: Lanes) -> Lanes:
    """Count the turns of a loop in which no lane has left it."""
    threshold, turns = code.yield_threshold, Variable(constant(0, U32))
    with when(threshold != 0):
        counter = warp.address + code.turns.to(U64)
        nobody_left = load(counter, U32) & ~lanes == 0
        turns.value = select(nobody_left, load(counter + 4, U32) + 1, 0)
        store(counter, lanes)
        store(counter + 4, select(turns.value < threshold, turns.value, 0))
    return (threshold != 0) & (turns.value >= threshold)


def go_on(warp: Warp) -> Lanes:
    return call(warp.context.choose, warp.address)


def jump_together(warp: Warp, pc: Lanes) -> None:
    """Finish the op if all its active lanes can go straight to a PC."""
    pc = pc.to(U32)
    with when(
        (pc < warp.state.rival) & (element(warp.context.code, pc, CODE).yield_threshold == 0), likely=True
    ):
        warp.state.pc = pc
        finish(JUMPED)


def skip_others(warp: Warp) -> Lanes:
    """Send on the lanes whose guard is false, and return the PC that they go to."""
    following = warp.next_field()
    with when(warp.lanes != warp.state.active):
        send(warp, warp.state.active & ~warp.lanes, following)
    return following


def fall_through(warp: Warp) -> None:
    following = warp.next_field()
    jump_together(warp, following)
    send(warp, warp.state.active, following)
    finish(go_on(warp))


def jump(warp: Warp) -> None:
    following, target, active = warp.next_field(), warp.next_field(), warp.state.active
    with when((warp.lanes == 0) | (warp.lanes == active)):
        jump_together(warp, select(warp.lanes == 0, following, target))
    send(warp, active, select(flags_of(warp.lanes), target.to(U32), following.to(U32)))
    finish(go_on(warp))


def predicate(warp: Warp, is_taken: Lanes, if_taken: Lanes, if_not: Lanes) -> tuple[Lanes, Lanes]:
    """It counts the instructions of each way that some lane goes, as if there had been a branch."""
    for lanes, instructions in ((mask_of(is_taken), if_taken), (~mask_of(is_taken), if_not)):
        with when(warp.lanes & lanes != 0):
            warp.context.instructions += instructions
    return is_taken, ~is_taken


def unless(flags: Lanes) -> Lanes:
    return ~flags


def never() -> Lanes:
    return flags_of(constant(0, U32))


def all_hold(warp: Warp, *conditions: Lanes) -> Lanes:
    """In every active lane."""
    failing = warp.lanes & ~mask_of(functools.reduce(and_, conditions))
    return flags_of(select(failing == 0, warp.lanes, 0))


def switch(warp: Warp, index: Lanes) -> None:
    following, count, table = warp.next_field(), warp.next_field().to(U32), warp.remaining_fields()
    warp.refuse(index >= count, "out-of-bounds", "branches to entry {} of a table of {}", index, count)
    send(warp, warp.state.active & ~warp.lanes, following)
    with each_lane(warp.lanes) as lane:
        send_lane(warp, lane, word_at(table, minimum(in_lane(index, lane), count - 1), U64))
    finish(go_on(warp))


def exit_(warp: Warp) -> None:
    """Parked lanes may have been waiting for these, so they try their convergence barriers again."""
    state = warp.state
    warp.make_room_in_log()
    skip_others(warp)
    with when(warp.lanes != 0):
        state.live &= ~warp.lanes
        state.ready, state.parked = state.ready | state.parked, 0
        with when(state.live == 0):
            state.active = 0
            with warp.logging(EXIT):
                pass
            leave_barriers(warp)
            finish(select(warp.context.stops_at_exits != 0, constant(EXITED, U64), JUMPED))
    finish(go_on(warp))
