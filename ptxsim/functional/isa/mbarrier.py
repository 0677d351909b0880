"""mbarrier (PTX ISA 9.7.13.15). It is a word of shared memory, which units/mbarrier_word.py lays out."""

from typing import Any

from ptxsim.config.features import Feature
from ptxsim.events.records import DEFERRED, WRITES
from ptxsim.functional.decoding.declaring import instruction, lowering
from ptxsim.functional.decoding.decoder import Decoder
from ptxsim.functional.decoding.forms import Form
from ptxsim.functional.isa.movement import SHARED
from ptxsim.functional.memory import transfers
from ptxsim.functional.memory.mbarriers import advance, modify, read_state, state_in
from ptxsim.functional.memory.requests import Access
from ptxsim.functional.native.lanes import Lanes
from ptxsim.functional.state.mbarrier_word import (
    COUNT,
    COUNT_BITS,
    FIELDS,
    MBARRIER_BYTES,
    PHASE_BIT,
    bytes_expected,
)
from ptxsim.ir.operands import Constant, Derived, Meaning, Source, Target, meaning
from ptxsim.ir.ops import NOWHERE, WEAK, Compute, Op, Ordering
from ptxsim.ir.phases import PhaseInit, PhaseTest, PhaseUpdate
from ptxsim.ptx.syntax import BadStatement, Operand, Symbol
from ptxsim.ptx.types import B64, PRED, U32, U64

_OPTIONS: dict[str, Any] = {
    "space": "shared shared::cta",
    "scope": "cta cluster",
    "cost": "memory",
    "legal": lambda form: bool(form.semantics) == bool(form.scope),
}
_ANYWHERE: dict[str, Any] = _OPTIONS | {"space": SHARED}
_ARRIVALS: dict[str, Any] = {"kind": "arrive arrive_drop", "semantics": "release relaxed"}
_NO_COMPLETE: dict[str, Any] = _ARRIVALS | _OPTIONS | {"semantics": "release", "scope": "cta"}


def _needs(form: Form) -> Feature:
    is_original = form.semantics != "relaxed" and form.kind != "try_wait"
    return Feature.MBARRIER if is_original else Feature.TRANSACTION_BARRIER


def _ordering(form: Form, default: str) -> Ordering:
    return Ordering(form.semantics or default, form.scope or "cta")


def _update(
    decoder: Decoder,
    a: Operand,
    change: Meaning,
    count: Source,
    ordering: Ordering,
    target: Target = NOWHERE,
    follows_copies: bool = False,
) -> Op:
    """`change` makes what is added to the mbarrier's word from `count`."""
    space, address = decoder.address(a, decoder.form.space)
    transfer = meaning(transfers.update, MBARRIER_BYTES, meaning(advance), 1)
    access = Access.of(decoder.origin, space, MBARRIER_BYTES, WRITES | DEFERRED * follows_copies, transfer)
    data = [Derived(change, count), count]
    op = PhaseUpdate(
        decoder.origin, meaning(modify, access), space, address, MBARRIER_BYTES, ordering, data, target
    )
    op.transfer, op.unpack, op.follows_copies = transfer, meaning(state_in), follows_copies
    return op


@lowering("mbarrier.init{.space}.b64 [a], count", needs=Feature.MBARRIER, **_OPTIONS)
@lowering("mbarrier.inval{.space}.b64 [a]", needs=Feature.MBARRIER, **_OPTIONS)
def init(decoder: Decoder, a: Operand, count: Operand = 0) -> Op:
    (space, address), arrivals = decoder.address(a, decoder.form.space), decoder.source(count, U32)
    access = Access.of(
        decoder.origin, space, MBARRIER_BYTES, WRITES, meaning(transfers.scatter, MBARRIER_BYTES)
    )
    data = [Derived(meaning(_first_state), arrivals), arrivals]
    op = PhaseInit(decoder.origin, meaning(modify, access), space, address, MBARRIER_BYTES, WEAK, data)
    op.transfer = access.transfer
    return op


def _first_state(count: Lanes) -> Lanes:
    return count.to(U64) << COUNT_BITS | count.to(U64)


@lowering(
    "mbarrier.kind{.semantics}{.scope}{.space}.b64 state, [a], count?", needs=_needs, **_ARRIVALS, **_ANYWHERE
)
@lowering(
    "mbarrier.kind.noComplete{.semantics}{.scope}{.space}.b64 state, [a], count",
    needs=_needs,
    **_NO_COMPLETE,
)
@lowering(
    "mbarrier.kind.expect_tx{.semantics}{.scope}{.space}.b64 state, [a], bytes",
    needs=Feature.TRANSACTION_BARRIER,
    **_ARRIVALS,
    **_ANYWHERE,
)
def arrive(decoder: Decoder, state: Operand, a: Operand, count: Operand = 1) -> Op:
    form = decoder.form
    if form.space == "shared::cluster" and state != Symbol("_"):
        raise BadStatement("an arrival in .shared::cluster gives no state, so its destination must be _")
    change = meaning(_arrival, form.kind == "arrive_drop", bool(form.expect_tx))
    ordering = _ordering(form, "release")
    return _update(decoder, a, change, decoder.source(count, U32), ordering, decoder.target(state, B64))


def _arrival(drops: bool, counts_bytes: bool, count: Lanes) -> Lanes:
    count, one = count.to(U64), 1 + (drops << COUNT_BITS)
    change: Lanes = bytes_expected(count) - one if counts_bytes else -count * one
    return change & FIELDS


@lowering(
    "mbarrier.kind{.semantics}{.scope}{.space}.b64 [a], bytes",
    kind="expect_tx complete_tx",
    semantics="relaxed",
    needs=Feature.TRANSACTION_BARRIER,
    **_ANYWHERE,
)
def count_bytes(decoder: Decoder, a: Operand, count: Operand) -> Op:
    change = meaning(_byte_count, decoder.form.kind == "expect_tx")
    return _update(decoder, a, change, decoder.source(count, U32), _ordering(decoder.form, "relaxed"))


def _byte_count(is_expected: bool, count: Lanes) -> Lanes:
    change: Lanes = bytes_expected(count.to(U64) if is_expected else -count.to(U64))
    return change


@lowering("cp.async.mbarrier.arrive{.noinc}{.space}.b64 [a]", needs=Feature.MBARRIER, **_OPTIONS)
def arrive_after_copies(decoder: Decoder, a: Operand) -> list[Op]:
    one, relaxed = Constant(1, U32), Ordering("relaxed", "cta")
    arrival = _update(decoder, a, meaning(_arrival, False, False), one, relaxed, follows_copies=True)
    return (
        [arrival]
        if decoder.form.noinc
        else [_update(decoder, a, meaning(_more_pending), one, relaxed), arrival]
    )


def _more_pending(count: Lanes) -> Lanes:
    return count.to(U64)


@lowering(
    "mbarrier.kind{.parity}{.semantics}{.scope}{.space}.b64 p, [a], phase, time_limit?",
    kind="test_wait try_wait",
    semantics="acquire relaxed",
    needs=_needs,
    **_OPTIONS,
)
def has_completed(
    decoder: Decoder, p: Operand, a: Operand, phase: Operand, *_time_limit: Operand
) -> list[Op]:
    form, state = decoder.form, decoder.temporary(U64)
    given, shift = (decoder.source(phase, U32), 0) if form.parity else (decoder.source(phase, B64), PHASE_BIT)
    parity, (space, address) = Derived(meaning(_bit, shift), given), decoder.address(a, form.space)
    access = Access.of(decoder.origin, space, MBARRIER_BYTES, 0, meaning(transfers.gather, MBARRIER_BYTES))
    ordering, read = _ordering(form, "acquire"), meaning(read_state, access)
    test = PhaseTest(decoder.origin, read, space, address, MBARRIER_BYTES, ordering, [parity], state)
    test.transfer, test.unpack, test.may_suspend = access.transfer, meaning(state_in), form.kind == "try_wait"
    return [
        test,
        Compute(decoder.costing("int"), meaning(_is_later_phase), [state, parity], decoder.target(p, PRED)),
    ]


def _bit(place: int, value: Lanes) -> Lanes:
    return (value >> place & 1).to(U32)


def _is_later_phase(state: Lanes, parity: Lanes) -> Lanes:
    return _bit(PHASE_BIT, state) != parity


@instruction("mbarrier.pending_count.b64 d:u32, state:b64", needs=Feature.MBARRIER)
def pending_count(form: Form, state: Lanes) -> Lanes:
    return state & COUNT
