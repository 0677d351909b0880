"""How a function of the CUDA runtime is declared, and how a call reaches it.

A handler takes the calling thread and then the C function's arguments, as many as it needs. Their
annotations say how to read them: `int` is a pointer or a size_t, `Int` a C int, and `Shape` a dim3.
"""

import re
from collections.abc import Callable, Iterator
from ctypes import c_int32
from dataclasses import dataclass
from inspect import signature
from typing import Annotated, Any, TypeVar

from ptxsim.errors import Error
from ptxsim.functional.launch import Shape
from ptxsim.runtime.channel import Call
from ptxsim.runtime.context import Caller
from ptxsim.runtime.status import CudaError

Int = Annotated[int, "32 bits"]
_Handler = TypeVar("_Handler", bound=Callable[..., int | None])

_RUNTIME_FUNCTION = re.compile(r"((?:__)?cuda[A-Z]\w*?)(?:_ptds|_ptsz)?", re.ASCII)
_LOW_HALF = 0xFFFFFFFF


@dataclass(frozen=True)
class _Function:
    handler: Callable[..., int | None]
    types: list[Any]
    survives_faults: bool


_FUNCTIONS: dict[str, _Function] = {}


def api(*names: str, survives_faults: bool = False) -> Callable[[_Handler], _Handler]:
    """Declare a handler. It returns the call's result, or None for cudaSuccess."""

    def declare(handler: _Handler) -> _Handler:
        _, *types = (parameter.annotation for parameter in signature(handler).parameters.values())
        _FUNCTIONS.update(dict.fromkeys(names, _Function(handler, types, survives_faults)))
        return handler

    return declare


def exports(imports: set[str]) -> set[str]:
    """What the stand-in defines. With a program's other imports there, it runs until it calls one."""
    return {*_FUNCTIONS, *(match[1] for match in map(_RUNTIME_FUNCTION.fullmatch, imports) if match)}


def dispatch(caller: Caller, call: Call) -> int:
    context = caller.context
    name = caller.function = call.name
    if not (function := _FUNCTIONS.get(name)):
        raise Error(f"{context.name} calls {name}, which ptxsim does not support")
    if context.fault and not function.survives_faults:
        caller.synchronise()
        caller.last_error = context.fault
        return context.fault
    words = iter(call.words)
    try:
        return function.handler(caller, *(_argument(type_, words) for type_ in function.types)) or 0
    except CudaError as error:
        context.listener.call_failed(name.lstrip("_"), error.status.c_name, str(error))
        caller.last_error = error.status
        return error.status


def _argument(type_: Any, words: Iterator[int]) -> int | Shape:
    word = next(words)
    if type_ == Shape:
        return word & _LOW_HALF, word >> 32, next(words) & _LOW_HALF
    return c_int32(word).value if type_ == Int else word
