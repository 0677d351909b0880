"""Barriers, fences and sleep (PTX ISA 9.7.13)."""

from collections.abc import Callable
from typing import Any

from ptxsim.config.features import Feature
from ptxsim.functional.decoding.declaring import Function, lowering
from ptxsim.functional.decoding.decoder import Decoder
from ptxsim.functional.isa.load_store import SCOPES
from ptxsim.functional.native.lanes import Lanes
from ptxsim.functional.native.statements import when
from ptxsim.functional.state.barriers import named_barrier
from ptxsim.functional.state.layouts import AWAITS_GRIDS, TRIGGERS
from ptxsim.functional.state.warp import Warp, notice
from ptxsim.ir.convergence import BlockBarrier, WarpBarrier
from ptxsim.ir.memory_ops import GridDependency, Probe, ProxyFence, SharedFence, Wait
from ptxsim.ir.operands import meaning
from ptxsim.ir.ops import NOTHING, Compute, Op, Ordering
from ptxsim.ptx.syntax import Operand
from ptxsim.ptx.types import B32, PRED, U32

NOTICE = meaning(notice)

# From the number of threads that voted true, and the number that voted.
_TALLIES: dict[str, Callable[[Lanes, Lanes], Lanes]] = {
    "popc": lambda ayes, _: ayes,
    "and": lambda ayes, voters: ayes == voters,
    "or": lambda ayes, _: ayes > 0,
}


def _barrier_form(tail: str, **choices: Any) -> Callable[[Function], Function]:
    def declare(function: Function) -> Function:
        lowering(f"bar{{.cta}}{tail}", cost="barrier", **choices)(function)
        return lowering(f"barrier{{.cta}}{{.aligned}}{tail}", cost="barrier", **choices)(function)

    return declare


def _arrival(decoder: Decoder, name: Operand, threads: Operand = 0, *vote: Operand) -> BlockBarrier:
    sources = [
        decoder.source(name, U32),
        decoder.source(threads, U32),
        *(decoder.source(v, PRED) for v in vote),
    ]
    op = BlockBarrier(
        decoder.origin, "barrier", meaning(named_barrier, not decoder.form.arrive), sources=sources
    )
    op.waits, op.votes = not decoder.form.arrive, bool(vote)
    op.is_aligned = bool(decoder.form.aligned) or decoder.form.opcode == "bar"
    return op


@_barrier_form(".sync a, b?")
@_barrier_form(".arrive a, b")
def barrier(decoder: Decoder, *operands: Operand) -> Op:
    return _arrival(decoder, *operands)


@_barrier_form(".red.op.type d, a, b?, c", op="popc", type="u32")
@_barrier_form(".red.op.type p, a, b?, c", op="and or", type="pred")
def barrier_with_vote(decoder: Decoder, d: Operand, name: Operand, *rest: Operand) -> list[Op]:
    target = decoder.target(d, decoder.form.type)
    *threads, vote = rest
    return [
        _arrival(decoder, name, threads[0] if threads else 0, vote),
        Probe(decoder.costing("probe"), meaning(_tally, decoder.form.op), "votes", target),
    ]


def _tally(operation: str, warp: Warp) -> Lanes:
    return _TALLIES[operation](warp.state.votes & 0xFFFFFFFF, warp.state.votes >> 32)


@lowering("bar.warp.sync members")
def warp_barrier(decoder: Decoder, members: Operand) -> Op:
    return WarpBarrier(decoder.origin, "bar.warp.sync", members=decoder.source(members, B32))


@lowering("fence{.semantics}.scope", semantics="sc acq_rel acquire release", scope=SCOPES, cost="fence")
def fence(decoder: Decoder) -> Op:
    return Wait(
        decoder.origin, NOTICE, "fence", Ordering(decoder.form.semantics or "acq_rel", decoder.form.scope)
    )


@lowering("fence.mbarrier_init.semantics.cluster", semantics="release", cost="fence")
@lowering("fence.semantics.sync_restrict::shared::cta.cluster", semantics="release", cost="fence")
@lowering("fence.semantics.sync_restrict::shared::cluster.cluster", semantics="acquire", cost="fence")
def shared_memory_fence(decoder: Decoder) -> Op:
    return SharedFence(decoder.origin, NOTICE, decoder.form.semantics)


@lowering(
    "fence.proxy.async{.space}", space="global shared::cta shared::cluster", cost="fence", needs=Feature.TMA
)
def async_proxy_fence(decoder: Decoder) -> Op:
    space = decoder.form.space
    return ProxyFence(
        decoder.origin, NOTICE, "async", (space.partition("::")[0],) if space else ("global", "shared")
    )


@lowering("fence.proxy.async::generic.acquire.sync_restrict::shared::cluster.cluster", cost="fence")
@lowering("fence.proxy.async::generic.release.sync_restrict::shared::cta.cluster", cost="fence")
def one_way_proxy_fence(decoder: Decoder) -> Op:
    return ProxyFence(decoder.origin, NOTICE, "async", ("shared",))


@lowering("membar.level", level="cta gl sys", cost="fence")
def membar(decoder: Decoder) -> Op:
    return Wait(
        decoder.origin,
        NOTICE,
        "fence",
        Ordering("sc", "gpu" if decoder.form.level == "gl" else decoder.form.level),
    )


@lowering("nanosleep.u32 t")
def nanosleep(decoder: Decoder, t: Operand) -> Op:
    return Wait(decoder.origin, NOTICE, "sleep", amount=decoder.source(t, U32))


def _await_grids(warp: Warp) -> None:
    with when((warp.context.awaits_grids != 0) & (warp.lanes != 0), likely=False):
        warp.stop(AWAITS_GRIDS)
    notice(warp)


def _trigger(warp: Warp) -> None:
    with when((warp.context.has_dependents != 0) & (warp.cta.has_triggered == 0) & (warp.lanes != 0)):
        warp.stop(TRIGGERS)
    notice(warp)


@lowering(
    "griddepcontrol.action", action="launch_dependents wait", cost="move", needs=Feature.DEPENDENT_LAUNCH
)
def grid_dependency(decoder: Decoder) -> Op:
    waits = decoder.form.action == "wait"
    return GridDependency(decoder.origin, meaning(_await_grids if waits else _trigger), waits)


@lowering("fence.proxy.alias")
@lowering("membar.proxy.alias")
@lowering("pmevent{.mask} event")
def nothing_to_do(decoder: Decoder, *_: Operand) -> Op:
    """No memory has two addresses, and no profiler listens."""
    return Compute(decoder.origin, NOTHING)
