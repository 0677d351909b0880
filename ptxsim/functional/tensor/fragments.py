"""Turns the registers of warps into matrices, and back."""

from collections.abc import Sequence

import numpy as np

from ptxsim.functional.lanes import WARP_SIZE
from ptxsim.functional.rounding import bits_of
from ptxsim.functional.tensor.layouts import Layout, per_register
from ptxsim.ptx.types import B32, Array, Type

_TF32_BITS = 0xFFFFE000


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

    def matrices(self, registers: Sequence[Array], warps: int) -> Array:
        """As [warps, rows, columns]."""
        words = np.empty((warps, WARP_SIZE, self.count), self.register_type.raw.dtype)
        for index, register in enumerate(registers):
            words[..., index] = bits_of(register)
        elements = self._elements(words.reshape(warps, -1))
        return elements.take(self._holders, axis=1).reshape(warps, *self._shape)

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
