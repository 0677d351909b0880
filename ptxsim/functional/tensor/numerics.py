"""How each generation of tensor cores rounds a dot product. docs/tensor-cores.md has the evidence.

The functions take a batch of products: a is [batch, M, K], b is [batch, N, K] and c is [batch, M, N].
"""

from dataclasses import dataclass

import numpy as np

from ptxsim.functional.rounding import limits
from ptxsim.ptx.types import Array

_NO_EXPONENT = -4096  # of a zero, which has no say in the alignment
_PRODUCTS_AT_ONCE = 1 << 16  # so that they stay in the host's cache


@dataclass(frozen=True)
class Adder:
    block: int  # products that are added in one step
    fraction_bits: int  # kept below the largest exponent among the terms
    least_exponents: tuple[int, int]  # that the terms are aligned to, for an f16 and for an f32 sum
    result_bits: int = 23  # fraction bits of an f32 sum


# By the first architecture that has them, and the bits of a factor.
_ADDERS = {
    (70, 16): Adder(4, 23, (-19, -132)),
    (75, 16): Adder(8, 24, (-20, -132)),
    (80, 32): Adder(4, 24, (-20, -132)),
    (89, 8): Adder(16, 13, (-20, -132), result_bits=13),
    (90, 16): Adder(16, 25, (-21, -133)),
    (90, 32): Adder(8, 25, (-21, -133)),
}


def adder_of(architecture: int, factor_bits: int) -> Adder:
    return _ADDERS[max(key for key in _ADDERS if key[0] <= architecture and key[1] == factor_bits)]


def accumulate(adder: Adder, a: Array, b: Array, c: Array) -> Array:
    """a times b plus c, in c's type."""
    d = np.empty_like(c)
    step = max(_PRODUCTS_AT_ONCE // (c[0].size * adder.block), 1)
    for start in range(0, len(c), step):
        part = slice(start, start + step)
        # NumPy is quickest along the last axis, so the batch goes there: [K, N, M, batch].
        left, left_exponents = _with_exponents(a[part].T[:, None])
        right, right_exponents = _with_exponents(b[part].T[:, :, None])
        total = c[part].T
        for k in range(0, len(left), adder.block):
            block = slice(k, k + adder.block)
            largest = (left_exponents[block] + right_exponents[block]).max(axis=0)
            total = _add_block(adder, left[block] * right[block], largest, total)
        d[part] = total.T
    return d


def _with_exponents(values: Array) -> tuple[Array, Array]:
    """The values as f64, and their exponents as stored: a subnormal has the least normal one."""
    wide = values.astype(np.float64, order="C")
    exponents = np.maximum(np.frexp(wide)[1] - 1, limits(values.dtype).minexp).astype(np.int16)
    exponents[wide == 0] = _NO_EXPONENT
    return wide, exponents


def _add_block(adder: Adder, products: Array, largest: Array, c: Array) -> Array:
    """Cut every term to the last place that the adder keeps, add them exactly, and round once."""
    is_single = c.itemsize == 4
    addend, exponent = _with_exponents(c)
    largest = np.maximum(np.maximum(largest, exponent), adder.least_exponents[is_single])
    scale = np.ldexp(1.0, adder.fraction_bits - largest)
    products *= scale
    total = (np.trunc(products, out=products).sum(axis=0) + np.trunc(addend * scale)) / scale
    if is_single:
        last_place = np.maximum(np.frexp(total)[1] - 1, limits(c.dtype).minexp) - adder.result_bits
        total = np.ldexp(np.trunc(np.ldexp(total, -last_place)), last_place)
    rounded: Array = total.astype(c.dtype) + 0  # a zero is never negative
    return rounded
