"""Clusters: their barrier, their addresses, and launch control (PTX ISA 9.7.9.23 and 9.7.13)."""

from functools import partial
from typing import Any

from ptxsim.config.features import Feature
from ptxsim.functional.decoding.declaring import instruction, lowering
from ptxsim.functional.decoding.decoder import Decoder
from ptxsim.functional.decoding.forms import Form
from ptxsim.functional.native.lanes import Lanes, regroup
from ptxsim.functional.state.layouts import RANK_SHIFT
from ptxsim.functional.state.warp import flattened, notice, to_host
from ptxsim.functional.units import launch_control
from ptxsim.functional.units.cluster_barriers import meet_cluster
from ptxsim.ir.bulk_copies import BulkCopy
from ptxsim.ir.memory_ops import Wait
from ptxsim.ir.operands import Constant, meaning
from ptxsim.ir.ops import Compute, Op, Ordering
from ptxsim.ir.phases import ClusterAcquire, ClusterBarrier
from ptxsim.ptx.syntax import Operand
from ptxsim.ptx.types import B32, PRED, U32

_RANKS = 0xFF
_ADDRESSES: dict[str, Any] = {"space": "shared::cluster", "type": "u32 u64", "needs": Feature.CLUSTERS}


def _barrier(decoder: Decoder, waits: bool) -> Op:
    op = ClusterBarrier(decoder.origin, ("barrier.cluster", waits), meaning(to_host))
    op.waits, op.host = waits, meet_cluster
    return op


@lowering("barrier.cluster.arrive{.semantics}{.aligned}", semantics="release relaxed", cost="barrier")
def arrive(decoder: Decoder) -> list[Op]:
    arrival = _barrier(decoder, waits=False)
    if decoder.form.semantics == "relaxed":
        return [arrival]
    return [Wait(decoder.costing("fence"), meaning(notice), "fence", Ordering("release", "cluster")), arrival]


@lowering("barrier.cluster.wait{.acquire}{.aligned}", cost="barrier")
def wait(decoder: Decoder) -> list[Op]:
    return [_barrier(decoder, waits=True), ClusterAcquire(decoder.origin, meaning(notice))]


@instruction("mapa{.space}.type d, a, rank:u32", **_ADDRESSES)
def mapa(form: Form, a: Lanes, rank: Lanes) -> Lanes:
    """The window of generic addresses starts with these bits clear, so one rule serves both kinds."""
    return a ^ ((a >> RANK_SHIFT ^ rank.to(a.type)) & _RANKS) << RANK_SHIFT


@instruction("getctarank{.space}.type d:u32, a", **_ADDRESSES)
def getctarank(form: Form, a: Lanes) -> Lanes:
    return a >> RANK_SHIFT & _RANKS


@lowering(
    "clusterlaunchcontrol.try_cancel.async{.space}.signal{.multicast}.b128 [response], [mbar]",
    space="shared::cta",
    signal="mbarrier::complete_tx::bytes",
    multicast="multicast::cluster::all",
    cost="memory",
    needs=Feature.LAUNCH_CONTROL,
)
def try_cancel(decoder: Decoder, response: Operand, mbarrier: Operand) -> Op:
    written, signalled = (decoder.address(each, decoder.form.space)[1] for each in (response, mbarrier))
    op = BulkCopy(decoder.origin, meaning(to_host), [signalled, Constant(0, U32), written, Constant(0, U32)])
    op.host = partial(launch_control.try_cancel, bool(decoder.form.multicast))
    return op


_QUERIES: dict[str, Any] = {"type": "b128", "needs": Feature.LAUNCH_CONTROL}


@lowering("clusterlaunchcontrol.query_cancel.is_canceled.pred.type p, response", **_QUERIES)
@lowering("clusterlaunchcontrol.query_cancel.get_first_ctaid.v4.b32.type d, response", **_QUERIES)
@lowering(
    "clusterlaunchcontrol.query_cancel.axis.b32.type d, response",
    axis=" ".join(f"get_first_ctaid::{axis}" for axis in "xyz"),
    **_QUERIES,
)
def query_cancel(decoder: Decoder, d: Operand, response: Operand) -> Op:
    form = decoder.form
    target = decoder.targets(d, B32, 4) if form.v4 else decoder.target(d, PRED if form.is_canceled else B32)
    return Compute(
        decoder.origin, meaning(_part_of_response, form), [decoder.source(response, form.type)], target
    )


def _part_of_response(form: Form, response: Any) -> Lanes | list[Lanes]:
    words = regroup(flattened(response), B32)
    return words[3] != 0 if form.is_canceled else words if form.v4 else words["xyz".index(form.axis[-1])]
