"""Lets timed mode perform a request later, and part by part. Its addresses were checked when it issued."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ptxsim.functional.lanes import WARP_SIZE
from ptxsim.functional.memory import transfers
from ptxsim.functional.native.across import mask_of
from ptxsim.functional.native.builtins import builtin
from ptxsim.functional.native.lanes import Lanes, minimum, trailing_zeros
from ptxsim.functional.native.recipes import Recipe
from ptxsim.functional.native.statements import Struct, call, finish, load, when, word_at
from ptxsim.functional.state.warp import Warp
from ptxsim.ir.operands import Meaning
from ptxsim.ptx.types import S64, U64

# The addresses of a transfer, of the function that writes back what that finds, and of its op's fields
ROUTE = np.dtype([(name, "u8") for name in ("transfer", "receiver", "fields")])


def transfer_recipe(transfer: Meaning) -> Recipe:
    return Recipe(transfer.function, transfer.parameters, transfers.ARITY)


def _serve(
    route: Lanes, warp: Lanes, base: Lanes, offsets: Lanes, data: Lanes, lanes: Lanes, receives: Lanes
) -> None:
    way = Struct(ROUTE, route)
    call(way.transfer, base, offsets, lanes, data, Warp(warp).context.address_of("found"))
    with when(receives != 0):
        call(way.receiver, warp, way.fields, lanes)


def serve() -> Callable[..., Any]:
    return builtin(_serve, (bytes, int, int, bytes, bytes, int, int))


def _differ_alike(known: Lanes, buffer: Lanes, at: Lanes) -> None:
    """Whether the offsets in a buffer are the known ones plus one number. Negative known ones are absent."""
    expected = load(known, S64, WARP_SIZE)
    present, distances = mask_of(expected >= 0), load(buffer + at, S64, WARP_SIZE) - expected
    first = minimum(trailing_zeros(present), WARP_SIZE - 1)
    distance = word_at(buffer + at, first, S64) - word_at(known, first, S64)
    finish((mask_of(distances != distance) & present == 0).to(U64))


def differ_alike() -> Callable[..., Any]:
    return builtin(_differ_alike, (bytes, bytes, int))
