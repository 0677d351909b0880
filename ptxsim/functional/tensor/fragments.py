"""Turns the registers of warps into matrices, and back."""

from collections.abc import Callable, Sequence

import numpy as np

from ptxsim.functional.lanes import WARP_SIZE, spread
from ptxsim.functional.rounding import bits_of
from ptxsim.functional.tensor.layouts import Layout, per_register
from ptxsim.ptx.types import B32, Array, Type

_TF32_BITS = 0xFFFFE000


def across_lanes(function: Callable[..., list[Array]]) -> Callable[..., list[Array]]:
    """Adapt a function of lists of registers that are all [warps, 32] to values of any shape."""

    def adapted(*operands: list[Array]) -> list[Array]:
        warps = max((len(r) for registers in operands for r in registers if r.ndim == 2), default=1)
        results = function(*([spread(r, warps) for r in registers] for registers in operands))
        return results if warps > 1 else [result[0] for result in results]

    return adapted


class Fragment:
    """One matrix operand."""

    def __init__(self, layout: Layout, type_: Type) -> None:
        self.layout = layout
        self.type = type_
        self.register_type = type_ if type_.bits >= 32 and type_.name != "tf32" else B32
        self.count = layout.rows.shape[1] // per_register(type_)
        self._shape = layout.shape
        self._cells = np.ravel_multi_index(layout, self._shape).ravel()
        self._holders = np.unique(self._cells, return_index=True)[1]  # the first, where there are copies

    def matrices(self, registers: Sequence[Array]) -> Array:
        """As [warps, rows, columns]."""
        words = bits_of(np.stack(registers, axis=-1))
        elements = self._elements(words.reshape(len(words), -1))
        return elements.take(self._holders, axis=1).reshape(-1, *self._shape)

    def registers(self, matrices: Array) -> list[Array]:
        elements = matrices.reshape(-1, len(self._holders)).take(self._cells, axis=1)
        words = elements.view(self.register_type.dtype).reshape(-1, WARP_SIZE, self.count)
        return list(words.transpose(2, 0, 1).copy())

    def _elements(self, words: Array) -> Array:
        bits, dtype = self.type.bits, self.type.dtype
        if bits >= 8:
            return (words & _TF32_BITS if self.type.name == "tf32" else words).view(dtype)
        at_top = words.view(np.uint8)[..., None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
        elements: Array = at_top.view(dtype) >> 8 - bits
        return elements.reshape(len(words), -1)
