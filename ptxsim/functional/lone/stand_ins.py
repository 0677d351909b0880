"""Stand-ins for arrays, which record the integer operations that NumPy is asked for.

Anything else, and any look at their values, raises an exception.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ptxsim.functional.lanes import WARP_SIZE
from ptxsim.functional.lone import replay
from ptxsim.functional.lone.replay import Operation, Step
from ptxsim.functional.lone.rows import NUMBER, row_of
from ptxsim.functional.operands import raw_dtype
from ptxsim.ptx.types import Array, DType

_BOOL = np.dtype(bool)
_INTEGER_KINDS = "biu"


class StandIn(NDArrayOperatorsMixin):
    """The result of one of `steps`. A float is held as its bits, and can only be moved."""

    size = WARP_SIZE

    def __init__(self, steps: list[Step], place: int, dtype: DType) -> None:
        self.steps = steps
        self.place = place
        self.dtype = dtype
        self.itemsize = dtype.itemsize

    def __array__(self, *_: object, **__: object) -> Array:
        raise TypeError("its values are not known")

    def __bool__(self) -> bool:
        raise TypeError("its values are not known")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options or ufunc not in _ON_INTEGERS | _ON_BOOLS:
            return NotImplemented
        dtype, *others, _ = ufunc.resolve_dtypes((*(getattr(x, "dtype", type(x)) for x in inputs), None))
        known = _ON_BOOLS if dtype == _BOOL else _ON_INTEGERS
        if ufunc not in known or dtype.kind not in _INTEGER_KINDS or any(each != dtype for each in others):
            return NotImplemented
        return known[ufunc](*(stand_in(self.steps, each, dtype) for each in inputs))

    def __array_function__(self, function: Any, _types: object, arguments: Any, _options: object) -> Any:
        if function is not np.where:
            return NotImplemented
        flags, *choices = arguments
        dtype = np.result_type(*(getattr(each, "dtype", each) for each in choices))
        return _where(stand_in(self.steps, flags, _BOOL), *(stand_in(self.steps, x, dtype) for x in choices))

    def astype(self, dtype: Any, copy: bool = True) -> StandIn:
        dtype = np.dtype(dtype)
        if dtype == self.dtype:
            return self
        if self.dtype.kind not in _INTEGER_KINDS or dtype.kind not in _INTEGER_KINDS:
            raise TypeError("only integers are converted")
        return _inverted(self.combined(replay.EQUAL, 0, _BOOL)) if dtype == _BOOL else self._wrapped_to(dtype)

    def view(self, dtype: Any) -> StandIn:
        dtype = np.dtype(dtype)
        if dtype.itemsize != self.itemsize or (dtype == _BOOL) != (self.dtype == _BOOL):
            raise TypeError("only the same bits can be seen as another type")
        return self._wrapped_to(dtype)

    def _wrapped_to(self, dtype: DType) -> StandIn:
        if dtype.itemsize == NUMBER.itemsize or np.can_cast(_held_as(self.dtype), _held_as(dtype)):
            return StandIn(self.steps, self.place, dtype)
        return self.combined(replay.OR, self, dtype)

    def combined(self, kind: int, other: StandIn | int, dtype: DType | None = None) -> StandIn:
        """Record an operation, whose result has its own type unless another is given."""
        right = other if isinstance(other, StandIn) else stand_in(self.steps, other, NUMBER)
        dtype = self.dtype if dtype is None else dtype
        bits = 1 if dtype == _BOOL else 8 * dtype.itemsize
        return recorded(self.steps, Operation(kind, self.place, right.place, bits, dtype.kind == "i"), dtype)


def recorded(steps: list[Step], step: Step, dtype: DType) -> StandIn:
    steps.append(step)
    return StandIn(steps, len(steps) - 1, dtype)


def stand_in(steps: list[Step], value: Any, dtype: DType) -> StandIn:
    """For what is one already, or for a constant."""
    if isinstance(value, StandIn):
        return value.astype(dtype)
    constant = np.asarray(value, dtype)
    if constant.shape not in ((), (1,), (WARP_SIZE,)) or dtype.itemsize > NUMBER.itemsize:
        raise TypeError("a constant must fit in a row")
    return recorded(steps, replay.Fixed(row_of(constant.view(_held_as(dtype)).astype(NUMBER))), dtype)


def _held_as(dtype: DType) -> DType:
    return dtype if dtype.kind in _INTEGER_KINDS else raw_dtype(dtype.itemsize)


def _plain(kind: int) -> Callable[[StandIn, StandIn], StandIn]:
    return lambda a, b: a.combined(kind, b)


def _inverted(a: StandIn) -> StandIn:
    return a.combined(replay.XOR, -1)


def _negated(a: StandIn) -> StandIn:
    return a.combined(replay.MULTIPLY, -1)


def _equal(a: StandIn, b: StandIn) -> StandIn:
    return a.combined(replay.EQUAL, b, _BOOL)


def _less(a: StandIn, b: StandIn) -> StandIn:
    if a.dtype == np.uint64:  # which is held as signed
        a, b = (each.combined(replay.XOR, -1 << 63) for each in (a, b))
    return a.combined(replay.LESS, b, _BOOL)


def _where(flags: StandIn, chosen: StandIn, otherwise: StandIn) -> StandIn:
    difference = chosen.combined(replay.XOR, otherwise)
    return difference.combined(replay.MULTIPLY, flags).combined(replay.XOR, otherwise)


_Recipes = dict[np.ufunc, Callable[..., StandIn]]
_ON_EITHER: _Recipes = {
    np.bitwise_and: _plain(replay.AND),
    np.bitwise_or: _plain(replay.OR),
    np.bitwise_xor: _plain(replay.XOR),
    np.invert: _inverted,
    np.equal: _equal,
    np.not_equal: lambda a, b: _inverted(_equal(a, b)),
}
_ON_BOOLS: _Recipes = _ON_EITHER | {
    np.logical_and: _plain(replay.AND),
    np.logical_or: _plain(replay.OR),
    np.logical_xor: _plain(replay.XOR),
}
_ON_INTEGERS: _Recipes = _ON_EITHER | {
    np.add: _plain(replay.ADD),
    np.subtract: _plain(replay.SUBTRACT),
    np.multiply: _plain(replay.MULTIPLY),
    np.left_shift: _plain(replay.SHIFT_LEFT),
    np.right_shift: _plain(replay.SHIFT_RIGHT),
    np.negative: _negated,
    np.less: _less,
    np.greater: lambda a, b: _less(b, a),
    np.less_equal: lambda a, b: _inverted(_less(b, a)),
    np.greater_equal: lambda a, b: _inverted(_less(a, b)),
    np.minimum: lambda a, b: _where(_less(a, b), a, b),
    np.maximum: lambda a, b: _where(_less(a, b), b, a),
}
