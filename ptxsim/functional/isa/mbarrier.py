"""mbarrier (PTX ISA 9.7.13.15), as atomics on a word of shared memory.

The word is opaque to kernels. Here it holds the arrivals still pending in its low bits, above them
the arrivals that each phase expects, and the parity of the phase in its top bit.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ptxsim.functional.atomics import AtomicRule
from ptxsim.functional.forms import Form, instruction, lowering
from ptxsim.functional.memory_ops import Atomic, Load, Store
from ptxsim.functional.operands import Constant, Derived, Sink, Source, Target
from ptxsim.functional.ops import Compute, Op, Ordering
from ptxsim.functional.site import Site
from ptxsim.ptx.syntax import Operand
from ptxsim.ptx.types import B64, PRED, U32, U64, Array

_COUNT_BITS = 24
_COUNT = (1 << _COUNT_BITS) - 1
_PHASE_BIT = 63
_SIZE = 8
_OPTIONS: dict[str, Any] = {
    "space": "shared shared::cta",
    "scope": "cta cluster",
    "cost": "memory",
    "legal": lambda form: bool(form.semantics) == bool(form.scope),
}


def _since(form: Form) -> int:
    return 90 if form.semantics == "relaxed" or form.kind == "try_wait" else 80


def _count(site: Site, operand: Operand) -> Source:
    return Derived(lambda count: count.astype(np.uint64) & _COUNT, site.source(operand, U32))


def _ordering(form: Form, default: str) -> Ordering:
    return Ordering(form.semantics or default, form.scope or "cta")


def _arrive(state: Array, count: Array) -> Array:
    """The last arrival starts the next phase."""
    pending, expected = (state - count) & _COUNT, state >> _COUNT_BITS & _COUNT
    return state & ~np.uint64(_COUNT) ^ np.where(pending == 0, expected | 1 << _PHASE_BIT, pending)


def _drop(state: Array, count: Array) -> Array:
    return _arrive(state - (count << _COUNT_BITS), count)


def _counting_down(state: Array, counts: Array) -> Array:
    return state - (counts.cumsum() - counts)


def _update(
    site: Site, a: Operand, update: Callable[..., Array], count: Source, ordering: Ordering, target: Target
) -> Atomic:
    rule = AtomicRule(U64.dtype, update, _counting_down)
    space, address = site.address(a, site.form.space)
    return Atomic(site.origin, space, address, _SIZE, target, np.asarray, ordering, [count], lambda _: rule)


@lowering("mbarrier.init{.space}.b64 [a], count", since=80, **_OPTIONS)
@lowering("mbarrier.inval{.space}.b64 [a]", since=80, **_OPTIONS)
def init(site: Site, a: Operand, count: Operand = 0) -> Op:
    state = Derived(lambda count: count << _COUNT_BITS | count, _count(site, count))
    return Store(site.origin, *site.address(a, site.form.space), _SIZE, data=[state])


@lowering(
    "mbarrier.kind{.noComplete}{.semantics}{.scope}{.space}.b64 state, [a], count?",
    kind="arrive arrive_drop",
    semantics="release relaxed",
    since=_since,
    **_OPTIONS,
)
def arrive(site: Site, state: Operand, a: Operand, count: Operand = 1) -> Op:
    update = _arrive if site.form.kind == "arrive" else _drop
    return _update(
        site, a, update, _count(site, count), _ordering(site.form, "release"), site.target(state, B64)
    )


@lowering("cp.async.mbarrier.arrive{.noinc}{.space}.b64 [a]", since=80, **_OPTIONS)
def arrive_after_copies(site: Site, a: Operand) -> list[Op]:
    one, relaxed = Constant(1, U64), Ordering("relaxed", "cta")
    arrival = _update(site, a, _arrive, one, relaxed, Sink())
    arrival.follows_copies = True
    return [arrival] if site.form.noinc else [_update(site, a, np.add, one, relaxed, Sink()), arrival]


@lowering(
    "mbarrier.kind{.parity}{.semantics}{.scope}{.space}.b64 p, [a], phase, patience?",
    kind="test_wait try_wait",
    semantics="acquire relaxed",
    since=_since,
    **_OPTIONS,
)
def has_completed(site: Site, p: Operand, a: Operand, phase: Operand, *_patience: Operand) -> list[Op]:
    form, state = site.form, site.temporary(U64)
    given, shift = (site.source(phase, U32), 0) if form.parity else (site.source(phase, B64), _PHASE_BIT)

    def is_later_phase(now: Array, then: Array) -> Array:
        return now >> _PHASE_BIT != then >> shift & 1

    return [
        Load(site.origin, *site.address(a, form.space), _SIZE, state, np.asarray, _ordering(form, "acquire")),
        Compute(site.costing("int"), is_later_phase, [state, given], site.target(p, PRED)),
    ]


@instruction("mbarrier.pending_count.b64 d:u32, state:b64", since=80)
def pending_count(form: Form, state: Array) -> Array:
    return state & _COUNT
