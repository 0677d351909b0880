"""Stack memory whose size is known only at run time (PTX ISA 9.7.17)."""

import numpy as np

from ptxsim.functional.batch import Batch
from ptxsim.functional.calls import grow_stack, threads_of
from ptxsim.functional.forms import lowering
from ptxsim.functional.lanes import spread, to_flags
from ptxsim.functional.ops import Action, Op
from ptxsim.functional.site import Site
from ptxsim.functional.stack import MAX_LOCAL_BYTES
from ptxsim.ptx.constants import integer
from ptxsim.ptx.syntax import BadStatement, Operand
from ptxsim.ptx.types import Array

_LEAST_ALIGNMENT = 8
_GREATEST_ALIGNMENT = 1 << 23


def _clamped(value: Array, batch: Batch) -> Array:
    return np.minimum(spread(value, batch.size), MAX_LOCAL_BYTES + 1).astype(np.int64)


@lowering("alloca.type pointer, size, alignment?", type="u32 u64")
def alloca(site: Site, pointer: Operand, size: Operand, alignment: Operand = _LEAST_ALIGNMENT) -> Op:
    boundary = integer(alignment)
    if boundary.bit_count() != 1 or not 0 < boundary <= _GREATEST_ALIGNMENT:
        raise BadStatement(f"the alignment must be a power of two up to {_GREATEST_ALIGNMENT}")

    def allocate(op: Op, batch: Batch, active: Array | None, sizes: Array) -> Array:
        chosen = to_flags(batch.masks(active))
        starts = np.zeros(chosen.shape, np.int64)
        starts[chosen] = grow_stack(
            op, batch, chosen, _clamped(sizes, batch)[chosen], max(boundary, _LEAST_ALIGNMENT)
        )
        return starts

    type_ = site.form.type
    return Action(site.origin, allocate, [site.source(size, type_)], site.target(pointer, type_))


@lowering("stacksave.type d", type="u32 u64", cost="move")
def stacksave(site: Site, d: Operand) -> Op:
    def save(_op: Op, batch: Batch, _active: Array | None) -> Array:
        return batch.wave.stack.top.take(batch.slots, axis=0)

    return Action(site.origin, save, target=site.target(d, site.form.type))


@lowering("stackrestore.type a", type="u32 u64", cost="move")
def stackrestore(site: Site, a: Operand) -> Op:
    frame_size = site.frame.routine.frame_size

    def restore(op: Op, batch: Batch, active: Array | None, saved: Array) -> None:
        stack, chosen, tops = batch.wave.stack, to_flags(batch.masks(active)), _clamped(saved, batch)
        wrong = chosen & ((tops < stack.frame[batch.slots] + frame_size) | (tops > stack.stride))
        if wrong.any():
            problem = "restores a stack pointer that stacksave did not give in this call"
            raise batch.wave.fault_in("trap", op, batch, wrong, problem)
        stack.top[threads_of(batch, chosen)] = tops[chosen]

    return Action(site.origin, restore, [site.source(a, site.form.type)])
