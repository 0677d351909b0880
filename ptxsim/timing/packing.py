"""Hands a batch's arrays to the core, and the core's results back to the registers."""

from typing import cast

import numpy as np
from librt.vecs import vec
from mypy_extensions import i64

from ptxsim.functional.batch import Batch
from ptxsim.functional.lanes import WARP_SIZE, to_flags
from ptxsim.functional.memory_ops import Receiver
from ptxsim.functional.operands import raw_dtype
from ptxsim.functional.wave import Wave
from ptxsim.ptx.types import Array
from ptxsim.timing.core.footprints import Footprints, Placement
from ptxsim.timing.core.steps import Inbox

_Numbers = vec[i64]
_SLOT_SHIFT = np.array(WARP_SIZE)  # NumPy would convert a Python number at each use


def packed(numbers: Array) -> vec[i64]:
    return _Numbers(numbers.astype(np.int64, copy=False))


def unpacked(numbers: vec[i64]) -> Array:
    """A view that cannot be written."""
    return np.frombuffer(cast(bytes, numbers), np.int64)  # NumPy's types do not know of its buffer


def place(footprints: Footprints, lanes: vec[i64], offsets: Array, size: int) -> Placement:
    width = offsets.shape[-1] * offsets.itemsize
    row_step = width if offsets.ndim == 2 and len(offsets) > 1 else 0
    lane_step = offsets.itemsize if offsets.shape[-1] > 1 else 0
    return footprints.place(lanes, size, offsets.tobytes(), row_step, lane_step)


def deliver(wave: Wave, op: Receiver, inbox: Inbox) -> None:
    """Put all that has been served for one instruction in the registers."""
    labels, data = inbox.take()
    entries, raw = np.frombuffer(labels, np.int64), np.frombuffer(data, raw_dtype(op.size))
    if len(raw) == len(entries) * WARP_SIZE:
        raw = raw.reshape(-1, WARP_SIZE)
        if len(entries) > 1:
            order = entries.argsort()
            entries, raw = entries.take(order), raw.take(order, axis=0)
        batch = Batch(wave, *slots_and_lanes(entries))
    else:
        slots, lanes, raw = _merged(*slots_and_lanes(entries), raw)
        batch = Batch(wave, slots, lanes)
    op.receive(batch, raw, None)
    batch.write_back()


def slots_and_lanes(labels: Array) -> tuple[Array, Array]:
    return labels >> _SLOT_SHIFT, labels.astype(np.uint32)


def _merged(slots: Array, lanes: Array, flat: Array) -> tuple[Array, Array, Array]:
    """A warp's lanes may have been served in several lots."""
    slots, rows = np.unique(slots, return_inverse=True)
    masks, raw = np.zeros(len(slots), np.uint32), np.zeros((len(slots), WARP_SIZE), flat.dtype)
    np.bitwise_or.at(masks, rows, lanes)
    lots, numbers = to_flags(lanes).nonzero()
    raw[rows[lots], numbers] = flat
    return slots, masks, raw
