"""Tensor maps for kernels that are launched from Python."""

from collections.abc import Sequence
from operator import index

import numpy as np

from ptxsim.arrays import DeviceArray, bytes_of
from ptxsim.errors import Error
from ptxsim.functional.tensor_maps import encode_tiled, with_address
from ptxsim.ptx.types import Array, DType

_NAMED_TYPES = {
    "int32": "s32",
    "int64": "s64",
    "float16": "f16",
    "bfloat16": "bf16",
    "float32": "f32",
    "float64": "f64",
}


def element_type(dtype: DType) -> str:
    """Other types are copied as unsigned bits."""
    bytes_of(np.empty(0, dtype), "the tensor")
    if dtype.itemsize not in (1, 2, 4, 8):
        raise Error(f"a tensor map's elements have 1, 2, 4 or 8 bytes, and {dtype} has {dtype.itemsize}")
    return _NAMED_TYPES.get(dtype.name, f"u{8 * dtype.itemsize}")


def reach(shape: Sequence[int], strides: Sequence[int]) -> int:
    """The elements from the first to the last."""
    return (
        1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True)) if all(shape) else 0
    )


def memory_span(array: Array) -> Array:
    """All the memory that an array spans, for a kernel that does its own striding."""
    if any(stride < 0 or stride % array.itemsize for stride in array.strides):
        raise Error("an array's strides must be whole elements, and not negative; pass a copy")
    length = reach(array.shape, [stride // array.itemsize for stride in array.strides])
    words = np.lib.stride_tricks.as_strided(array.view(f"V{array.itemsize}"), (length,), (array.itemsize,))
    return words.view(array.dtype)


def _inside_out(what: str, given: Sequence[int]) -> list[int]:
    try:
        return [index(number) for number in given][::-1]
    except TypeError:
        raise Error(f"{what} must be a whole number for each axis, not {given!r}") from None


class TensorMap:
    """What cuTensorMapEncodeTiled makes, as an argument for a CUtensorMap parameter or a pointer to one.

    `box` and `element_strides` follow the array's axes, so the innermost comes last. `swizzle` is in bytes.
    """

    def __init__(
        self,
        array: Array | DeviceArray,
        box: Sequence[int],
        *,
        swizzle: int = 0,
        element_strides: Sequence[int] | None = None,
        nan_fill: bool = False,
    ) -> None:
        if not isinstance(array, np.ndarray | DeviceArray):
            raise Error(f"a tensor map needs a NumPy array or a device array, not a {type(array).__name__}")
        sizes, itemsize, element = array.shape[::-1], array.dtype.itemsize, element_type(array.dtype)
        if isinstance(array, DeviceArray):
            strides = (itemsize * np.cumprod([1, *sizes[:-1]])).tolist()
        else:
            strides = list(array.strides[::-1])
        if sizes and sizes[0] > 1 and strides[0] != itemsize:
            raise Error("a tensor map needs an array whose last axis is contiguous")
        steps = (
            [1] * len(sizes) if element_strides is None else _inside_out("element_strides", element_strides)
        )
        self._description = array.shape, [stride // itemsize for stride in strides[::-1]], box, nan_fill
        self._has_own_layout = bool(swizzle) or any(step != 1 for step in steps)
        self._memory = array if isinstance(array, DeviceArray) else memory_span(array)
        self._encoded = encode_tiled(
            element,
            0,
            sizes,
            strides[1:],
            _inside_out("the box", box),
            steps,
            swizzle,
            bool(nan_fill),
        )

    @classmethod
    def _of(cls, memory: Array | DeviceArray, encoded: bytes) -> "TensorMap":
        """For a map that was encoded by other means, with any address."""
        made = cls.__new__(cls)
        made._memory, made._encoded = memory, encoded
        return made

    def __bytes__(self) -> bytes:
        """To put it in a struct, or in a buffer."""
        if not isinstance(self._memory, DeviceArray):
            raise Error("a NumPy array has no address before its launch; make this map of a device.array()")
        return with_address(self._encoded, self._memory.ptr)
