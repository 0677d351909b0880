"""Exact f64 arithmetic in every rounding mode, on a host that offers only round-to-nearest.

Each operation finds the nearest result and the side on which the exact one lies.
"""

import math
from fractions import Fraction

import numpy as np

from ptxsim.functional.rounding import bits_of, sum_to_odd, two_sum
from ptxsim.ptx.types import Array

_NEW_NAN = 0xFFF8000000000000
_QUIET = 1 << 51
_LEAST_SAFE_PRODUCT = 2.0**-900  # above it no step of `_nearest_fma` loses bits to underflow
_LARGEST = Fraction(np.finfo(np.float64).max)
_OVERFLOW = _LARGEST + Fraction(2) ** 970


def with_nans(result: Array, *inputs: Array) -> Array:
    """Pass on the payload of the first input that is a NaN."""
    is_nan = np.isnan(result)
    if not is_nan.any():
        return result
    bits = np.where(is_nan, np.uint64(_NEW_NAN), bits_of(result))
    for value in reversed(inputs):
        bits = np.where(np.isnan(value), bits_of(value) | _QUIET, bits)
    return bits.view(np.float64)


def fma(a: Array, b: Array, c: Array, mode: str) -> Array:
    if mode == "rm":  # by symmetry, which also gives a zero its sign
        return -fma(-a, b, -c, "rp")
    return _directed(*_nearest_fma(a, b, c), mode)


def divide(a: Array, b: Array, mode: str) -> Array:
    quotient = a / b
    if mode == "rn":
        return quotient
    (a_fraction, a_exponent), (b_fraction, b_exponent) = np.frexp(a), np.frexp(b)
    scaled = np.ldexp(quotient, b_exponent - a_exponent)
    side = fma(-scaled, b_fraction, a_fraction, "rn") * b_fraction
    return _directed(quotient, np.where(np.isfinite(a) & np.isfinite(b), side, 0), mode)


def square_root(a: Array, mode: str) -> Array:
    root = np.sqrt(a)
    if mode == "rn":
        return root
    fraction, exponent = np.frexp(root)
    return _directed(root, fma(-fraction, fraction, np.ldexp(a, -2 * exponent), "rn"), mode)


def _directed(nearest: Array, side: Array, mode: str) -> Array:
    """`side` has the sign of the exact result minus `nearest`; a NaN counts as zero."""
    if mode == "rn":
        return nearest
    goes_up = (side > 0) & ((nearest < 0) if mode == "rz" else mode == "rp")
    goes_down = (side < 0) & ((nearest > 0) if mode == "rz" else mode == "rm")
    return np.nextafter(nearest, np.where(goes_up, np.inf, np.where(goes_down, -np.inf, nearest)))


def _halves(value: Array) -> tuple[Array, Array]:
    scaled = value * (2.0**27 + 1)
    high = scaled - (scaled - value)
    return high, value - high


def _nearest_fma(a: Array, b: Array, c: Array) -> tuple[Array, Array]:
    """Boldo and Melquiond's emulation: an exact product, then a sum whose tail is rounded to odd."""
    product = a * b
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    product_error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    head, tail = two_sum(c, product)
    shortfall = 0.0 - sum_to_odd(tail, product_error)  # never -0, so a zero `head` keeps its sign
    nearest = head - shortfall
    side = head - nearest - shortfall

    is_doubtful = ~np.isfinite(side) | ((np.abs(product) < _LEAST_SAFE_PRODUCT) & (a != 0) & (b != 0))
    if not is_doubtful.any():
        return nearest, side
    a, b, c = np.broadcast_arrays(a, b, c)
    factors_are_ordinary = np.isfinite(a) & np.isfinite(b) & (a != 0) & (b != 0)
    nearest = np.where(is_doubtful, np.where(factors_are_ordinary, c, head), nearest)
    side = np.where(is_doubtful, 0, side)
    for index in zip(*np.nonzero(is_doubtful & factors_are_ordinary & np.isfinite(c)), strict=True):
        nearest[index], side[index] = _rational_fma(a[index], b[index], c[index])
    return nearest, side


def _rational_fma(a: float, b: float, c: float) -> tuple[float, int]:
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    sign = -1 if exact < 0 else 1
    if abs(exact) >= _OVERFLOW:
        return sign * math.inf, -sign
    nearest = math.copysign(float(exact), sign)
    return nearest, (exact > nearest) - (exact < nearest)
