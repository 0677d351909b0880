"""Runs Triton kernels with no GPU: Triton compiles them, and ptxsim runs the PTX."""

import ctypes
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import combinations
from math import prod
from typing import Any

import ml_dtypes
import numpy as np

from ptxsim.arrays import DeviceArray
from ptxsim.device import Device, Module
from ptxsim.errors import Error
from ptxsim.functional.lanes import WARP_SIZE
from ptxsim.functional.tensor_maps import ELEMENT_TYPES, SWIZZLES, encode_tiled
from ptxsim.occupancy import as_shape
from ptxsim.ptx.parse import parse
from ptxsim.ptx.types import Array
from ptxsim.results import Report
from ptxsim.tensor_map import TensorMap, memory_span, reach

try:
    import triton  # type: ignore[import-untyped, import-not-found, unused-ignore]
    from triton.tools import tensor_descriptor  # type: ignore[import-untyped, import-not-found, unused-ignore]
except ImportError as error:
    raise ImportError("ptxsim.triton needs Triton: pip install 'ptxsim[triton]'") from error

__all__ = ["launch"]

_ALIGNMENT = 16  # Triton compiles a variant for pointers that are multiples of this
_FLOATS = {"fp16": np.float16, "bf16": ml_dtypes.bfloat16, "fp32": np.float32, "fp64": np.float64}

Grid = Sequence[int] | Callable[[Mapping[str, Any]], Sequence[int]]


@dataclass
class _Pointer:
    """Stands for an array, with the two members by which Triton knows a tensor."""

    memory: Array | DeviceArray
    dtype: str
    address: int

    def data_ptr(self) -> int:
        return self.address


def launch(kernel: Any, grid: Grid, /, *args: Any, device: Device | None = None, **kwargs: Any) -> Report:
    """What `kernel[grid](*args, **kwargs)` does on a GPU. Arrays and CPU tensors change in place."""
    device = device or Device()
    function, kwargs = _unwrapped(kernel, args, kwargs)
    compiled, arguments = _compile(function, args, kwargs, device._machine.architecture)
    given = function.signature.bind_partial(
        *args, **{k: kwargs[k] for k in kwargs if k in function.arg_names}
    )
    given.apply_defaults()
    x, y, z = as_shape("grid", grid(given.arguments) if callable(grid) else grid)

    metadata = compiled.metadata
    blocks = x * metadata.num_ctas, y, z
    module = Module(device, parse(compiled.asm["ptx"], f"{metadata.name}.ptx"))
    loaded = module.get_function(metadata.name)
    parameters = module._tree.kernel(metadata.name).parameters
    scratch = np.zeros(prod(blocks) * metadata.global_scratch_size, np.uint8)
    arguments += [("Triton's scratch memory", scratch), ("Triton's profile", 0)]
    for parameter, (name, _) in zip(parameters, arguments, strict=True):
        parameter.name = name  # decoding is over, and findings call a buffer after its parameter
    values = [value for _, value in arguments]
    cluster = metadata.num_ctas if metadata.num_ctas > 1 else None
    return loaded(blocks, metadata.num_warps * WARP_SIZE, values, metadata.shared, cluster)


def _unwrapped(kernel: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Apply @triton.heuristics, and the first configuration of @triton.autotune."""
    while isinstance(kernel, triton.runtime.Autotuner | triton.runtime.Heuristics):
        named = dict(zip(kernel.arg_names, args, strict=False))
        if isinstance(kernel, triton.runtime.Heuristics):
            for name, rule in kernel.values.items():
                kwargs = kwargs | {name: rule(named | kwargs)}
        else:
            prune = kernel.early_config_prune
            config = (prune(kernel.configs, named, **kwargs) if prune else kernel.configs)[0]
            kwargs = config.all_kwargs() | kwargs
            if config.pre_hook:
                config.pre_hook(named | kwargs)
        kernel = kernel.fn
    if not isinstance(kernel, triton.JITFunction):
        raise Error(f"launch needs a @triton.jit kernel, with TRITON_INTERPRET unset, not {kernel!r}")
    return kernel, kwargs


def _compile(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], architecture: int
) -> tuple[Any, list[tuple[str, Any]]]:
    """Specialise and compile as a launch would. Also gives the names and values of the PTX's parameters."""
    target = triton.backends.compiler.GPUTarget("cuda", architecture, WARP_SIZE)
    backend = triton.compiler.make_backend(target)
    bind = triton.runtime.jit.create_function_from_signature(function.signature, function.params, backend)
    pointers: list[_Pointer] = []
    args = [_for_triton(value, pointers) for value in args]
    kwargs = {name: _for_triton(value, pointers) for name, value in kwargs.items()}
    kwargs["debug"] = kwargs.get("debug", function.debug) or triton.knobs.runtime.debug
    _settle_alignment(pointers)
    try:
        bound, specialisation, rest = bind(*args, **kwargs)
        options, signature, constants, attributes = function._pack_args(
            backend, kwargs, bound, specialisation, rest
        )
        source = triton.compiler.ASTSource(function, signature, constants, attributes)
        compiled = triton.compile(source, target, vars(options))
    except (triton.TritonError, AssertionError, KeyError, RuntimeError, TypeError, ValueError) as error:
        problem = str(error).replace("dynamic_func", function.__name__)
        raise Error(f"Triton cannot compile {function.__name__} for sm_{architecture}: {problem}") from error
    layouts = iter(compiled.metadata.tensordesc_meta or [])
    return compiled, [
        each for name in bound for each in _parameters(name, signature[name], bound[name], layouts)
    ]


def _for_triton(value: Any, pointers: list[_Pointer]) -> Any:
    if isinstance(value, tuple):
        items = [_for_triton(item, pointers) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if isinstance(value, TensorMap | tensor_descriptor.TensorDescriptor):
        return _descriptor(value, pointers)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, DeviceArray):
        pointers.append(_Pointer(value, value.dtype.name, value.ptr))
    elif isinstance(value, np.ndarray) or hasattr(value, "data_ptr"):
        memory = memory_span(value) if isinstance(value, np.ndarray) else _tensor_memory(value)
        pointers.append(_Pointer(memory, memory.dtype.name, memory.ctypes.data))
    else:
        return value
    return pointers[-1]


def _descriptor(given: Any, pointers: list[_Pointer]) -> Any:
    """Triton's own constructor takes only tensors, so a TensorMap describes an array."""
    if not isinstance(given, TensorMap):
        made = copy(given)
        made.base = _for_triton(given.base, pointers)
        return made
    if given._has_own_layout:
        raise Error("Triton chooses the swizzle, and has no element strides; leave both out of the TensorMap")
    made, (shape, strides, box, nan_fill) = (
        object.__new__(tensor_descriptor.TensorDescriptor),
        given._description,
    )
    made.base, made.padding = _for_triton(given._memory, pointers), "nan" if nan_fill else "zero"
    made.shape, made.strides, made.block_shape = list(shape), strides, list(box)
    return made


def _tensor_memory(tensor: Any) -> Array:
    """By address, since a tensor of bfloat16, or one that needs a gradient, has no NumPy view."""
    if str(tensor.device) != "cpu":
        raise Error(f"a tensor must be on the CPU, not on {tensor.device}")
    dtype = np.dtype(str(tensor.dtype).removeprefix("torch."))
    size = reach(tensor.shape, tensor.stride()) * dtype.itemsize
    return np.frombuffer(memoryview((ctypes.c_ubyte * size).from_address(tensor.data_ptr())), dtype)


def _settle_alignment(pointers: list[_Pointer]) -> None:
    """Overlapping arrays share a buffer that starts at the lowest, which shifts them if that is unaligned."""
    hosted = [(each, each.memory) for each in pointers if isinstance(each.memory, np.ndarray)]
    pairs = combinations(hosted, 2)
    overlapping = [each for (a, x), (b, y) in pairs if np.may_share_memory(x, y) for each in (a, b)]
    if any(each.address % _ALIGNMENT for each in overlapping):
        for each in overlapping:
            each.address = 1


def _descriptor_parameters(given: Any, layout: Mapping[str, Any] | None) -> list[Any]:
    """`layout` is how Triton wants the box in shared memory; None on a GPU that has no tensor maps."""
    memory, extent = given.base.memory, [*given.shape, *given.strides]
    is_nan, rounds = given.padding == "nan", given.round_f32_to_tf32
    if layout is None:
        return [memory, *extent, int(is_nan), int(rounds), *extent]
    strides = [stride * layout["elem_size"] for stride in given.strides[-2::-1]]
    element = "tf32" if rounds else ELEMENT_TYPES[layout["elem_type"]]
    box, swizzle = layout["block_size"][::-1], SWIZZLES[layout["swizzle"]]
    encoded = encode_tiled(element, 0, given.shape[::-1], strides, box, [1] * len(box), swizzle, is_nan)
    return [TensorMap._of(memory, encoded), *extent]


def _parameters(name: str, type_: Any, value: Any, layouts: Iterator[Any]) -> Iterator[tuple[str, Any]]:
    if isinstance(type_, tuple):
        for index, pair in enumerate(zip(type_, value, strict=True)):
            yield from _parameters(f"{name}.{index}", *pair, layouts)
    elif type_.startswith("tensordesc"):
        first, *others = _descriptor_parameters(value, next(layouts, None))
        yield name, first
        yield from ((f"{name}.{index}", other) for index, other in enumerate(others))
    elif type_ in _FLOATS:
        yield name, _FLOATS[type_](value)
    elif type_ != "constexpr":
        yield name, value.memory if isinstance(value, _Pointer) else value
