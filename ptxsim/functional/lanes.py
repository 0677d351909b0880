"""Sets of lanes: one 32-bit mask for each warp, or one bool for each lane.

A value has the shape [warps, 32]. It drops the first axis if all warps agree, and shrinks the
last to 1 if the lanes of each warp do, so uniform values cost next to nothing and broadcast.
"""

from typing import Final

import numpy as np

from ptxsim.ptx.types import Array

WARP_SIZE: Final = 32
ALL_LANES: Final = 0xFFFFFFFF
LANE: Final[Array] = np.arange(WARP_SIZE, dtype=np.uint32)
LANE_BIT: Final = np.uint32(1) << LANE
_LANES_WORTH_BLENDING: Final = 512


def spread(value: Array, warps: int) -> Array:
    """A value with every warp and lane written out."""
    if value.shape == (warps, WARP_SIZE):
        return value
    full = np.empty((warps, WARP_SIZE), value.dtype)
    full[...] = value
    return full


def any_of(flags: Array) -> bool:
    """The same as `flags.any()` for bools or unsigned numbers, in half the time if they are few."""
    return bool(flags.item(flags.argmax()))


def all_of(flags: Array) -> bool:
    return bool(flags.item(flags.argmin()))


def blend(flags: Array, chosen: Array, otherwise: Array) -> Array:
    """np.where for bits of one type, without the host's branches, which lanes make hard to predict."""
    if flags.size < _LANES_WORTH_BLENDING:
        return np.where(flags, chosen, otherwise)
    blended: Array = (chosen ^ otherwise) * flags
    blended ^= otherwise
    return blended


def to_flags(masks: Array) -> Array:
    return np.unpackbits(masks.view(np.uint8), bitorder="little").view(bool).reshape(-1, WARP_SIZE)


def to_masks(flags: Array) -> Array:
    """The mask of each warp; just one, which broadcasts, if all warps agree."""
    if flags.shape[-1] == 1:
        return flags.ravel() * np.uint32(ALL_LANES)
    return np.packbits(flags, bitorder="little").view(np.uint32)


def lowest_lane(masks: Array) -> Array:
    lane: Array = np.bitwise_count((masks & -masks) - np.uint32(1)) % WARP_SIZE
    return lane


def of_first_lane(value: Array, masks: Array) -> Array:
    """One number for each warp: what its first lane in `masks` holds."""
    if value.shape[-1] == 1:
        return value.repeat(len(masks)) if value.size == 1 else value.ravel()
    chosen: Array = spread(value, len(masks))[np.arange(len(masks)), lowest_lane(masks)]
    return chosen
