"""The native loops that run ops. The modes differ only in which warp goes next."""

from ptxsim.events.records import HEAD
from ptxsim.functional.native.lanes import Lanes, constant
from ptxsim.functional.native.statements import (
    Struct,
    Variable,
    call,
    counting,
    element,
    finish,
    loop,
    section,
    subroutine,
    when,
    word_at,
)
from ptxsim.functional.state.ctas import start_cta
from ptxsim.functional.state.layouts import (
    CODE,
    CONTEXT,
    CROWDED,
    CTA,
    DEADLINE,
    DONE,
    FAULT,
    HOT,
    JUMPED,
    NEXT,
    STUCK,
    VACANT,
    WAITING,
    WARP,
    YIELDS,
)
from ptxsim.ptx.types import U64


def _execute(context: Struct, warp: Struct, pc: Lanes, code: Struct) -> Lanes:
    """Run one op, and return its status."""
    status = call(code.handler, warp.address, code.fields)
    with when(status < FAULT, likely=True):
        context.instructions += code.count.to(U64)
    with when(status == NEXT):
        warp.pc = pc + 1
    return status


def step(address: Lanes, last: Lanes) -> None:
    """Timed mode: run a warp's ops up to the one at the PC `last`. Returns 0, or a status to attend to."""
    warp = Struct(WARP, address)
    context = Struct(CONTEXT, warp.context)
    log = Struct(HEAD, context.log)
    with when(context.is_logging == 0):
        log.count = 0
    log.first_of_step, context.released = log.count, 0
    with loop():
        pc = warp.pc
        status = _execute(context, warp, pc, element(context.code, pc, CODE))
        with when(status > JUMPED):
            finish(status)
        with when((status == JUMPED) | (pc.to(U64) == last)):
            finish(0)


def one_op(address: Lanes) -> None:
    """For a debugger, which goes through a step itself. Returns the op's status."""
    warp = Struct(WARP, address)
    context, pc = Struct(CONTEXT, warp.context), warp.pc
    finish(_execute(context, warp, pc, element(context.code, pc, CODE)))


def _run_warp(context: Struct, warp: Struct) -> None:
    """Until it has exited, is blocked or has yielded. Anything else ends the native function."""
    table = context.code
    with loop() as leave_if:
        pc = warp.pc
        code = element(table, pc, CODE)
        with when(code.heat != 0):
            code.heat -= 1
            with when(code.heat == 0, likely=False):
                finish(HOT)
        status = _execute(context, warp, pc, code)
        with when(status != NEXT):
            with when(status != JUMPED, likely=False):
                finish(status)
            with when(context.instructions >= context.deadline, likely=False):
                finish(DEADLINE)
            leave_if(~_can_run(context, warp))


def _can_run(context: Struct, warp: Struct) -> Lanes:
    return (warp.active != 0) & (warp.blocked == 0) & (context.must_switch == 0)


def run(address: Lanes) -> None:
    """Functional mode: run warps until one needs Python, which is then the one whose `turn` it is.

    A cluster's warps take turns until it has finished, when the next starts in its slots, or until it seems
    to wait for others.
    """
    context = Struct(CONTEXT, address)
    with loop():
        with loop() as leave_if:
            leave_if(context.turn == context.turn_end)
            warp = Struct(WARP, context.warps + context.turn * context.warp_bytes)
            with when(_can_run(context, warp)):
                context.has_run = context.anyone_has_run = 1
                _run_warp(context, warp)
            context.has_yielded |= context.must_switch & YIELDS
            context.must_switch = 0
            context.turn += 1
        _choose_cluster(context)


def _choose_cluster(context: Struct) -> None:
    """The warps of one have all had a turn."""
    size = context.blocks_per_cluster
    warps, first_slot = size * context.warps_per_block, context.turn_end // context.warps_per_block - size
    first, running = Struct(CTA, context.ctas + first_slot * context.cta_bytes), Variable(constant(0, U64))
    with counting(size) as rank:
        running.value += Struct(CTA, first.address + rank * context.cta_bytes).running.to(U64)
    goes_on = (running.value != 0) & (context.has_run != 0) & (context.has_yielded == 0)
    context.has_run = context.has_yielded = 0
    with section() as leave:
        with when(goes_on):
            context.turn -= warps
            leave()
        with when((running.value == 0) & (first.number != VACANT)):
            context.finished, first.number = context.finished + size, VACANT
            with when(context.finished == context.blocks):
                finish(DONE)
        with when((running.value == 0) & (context.started < context.blocks)):
            start = subroutine(5, start_cta)
            with counting(size) as rank:
                number = Variable(context.started + rank)
                with when(context.chosen_blocks != 0, likely=False):
                    number.value = word_at(context.chosen_blocks, number.value, U64)
                sm = number.value % context.sm_count
                call(start, context.address, first_slot + rank, number.value, sm, 0)
            context.started, context.turn = context.started + size, context.turn - warps
            leave()
        _next_cluster(context, warps)


def _next_cluster(context: Struct, warps: Lanes) -> None:
    with when(context.turn_end == context.admitted * context.warps_per_block):
        with when((context.may_admit != 0) & (context.started < context.blocks)):
            finish(CROWDED)
        with when(context.anyone_has_run == 0):
            finish(STUCK)
        context.turn = context.turn_end = context.anyone_has_run = 0
    context.turn_end += warps
    cta = Struct(CTA, Struct(WARP, context.warps + context.turn * context.warp_bytes).cta)
    with when(cta.number == VACANT):
        context.turn = context.turn_end
    with when((context.turn_end == warps) & (context.has_neighbours != 0)):
        finish(WAITING)
