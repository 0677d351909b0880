"""Which lane holds which element of a matrix (PTX ISA 9.7.14.4 to 9.7.14.6).

A is M by K and the accumulator M by N. B is seen as N by K, so that one layout can serve A and B.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from ptxsim.functional.lanes import WARP_SIZE
from ptxsim.ptx.types import Array, Type

Cell = Callable[[Array, Array], tuple[Array, Array]]  # from a lane and its element i to a row and a column


class Layout(NamedTuple):
    """The row and the column of each element, as [lane, element]."""

    rows: Array
    columns: Array

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.rows.max()) + 1, int(self.columns.max()) + 1

    @property
    def transposed(self) -> "Layout":
        return Layout(self.columns, self.rows)


def _tabulated(cell: Cell, elements: int) -> Layout:
    return Layout(*cell(*np.indices((WARP_SIZE, elements))))


def per_register(type_: Type) -> int:
    return max(32 // type_.bits, 1)


@cache
def tiled(rows: int, columns: int, run: int, band: int) -> Layout:
    """Tiles of 8 rows, in which four lanes share a row and each holds `run` neighbours.

    The tiles go down a band of `band` rows, then across it, and then on to the next band.
    """
    down, across = min(band, rows) // 8, columns // (4 * run)

    def cell(lane: Array, i: Array) -> tuple[Array, Array]:
        tile = i // run
        row = lane // 4 + 8 * (tile % down) + band * (tile // (down * across))
        return row, run * (lane % 4 + 4 * (tile // down % across)) + i % run

    return _tabulated(cell, rows * columns // WARP_SIZE)


def left_factor(m: int, k: int, type_: Type) -> Layout:
    return tiled(m, k, per_register(type_), 16)


def right_factor(n: int, k: int, type_: Type) -> Layout:
    return tiled(n, k, per_register(type_), 8)


def accumulator(m: int, n: int) -> Layout:
    return tiled(m, n, 2, 16)
