"""Names native functions by what they are made from, so that a cache can find them without making them."""

from collections.abc import Callable
from enum import Enum
from functools import lru_cache
from hashlib import blake2b
from types import FunctionType
from typing import Any, NamedTuple

from ptxsim.functional.native.assembly import Module, writing
from ptxsim.functional.native.lanes import Lanes
from ptxsim.ptx.types import U64, Type


class Recipe(NamedTuple):
    """The native function of `arity` u64 arguments that `function(*parameters, *arguments)` emits."""

    function: Callable[..., object]
    parameters: tuple[object, ...]
    arity: int

    def assembly(self, symbol: str) -> str:
        module = Module()
        with writing(module, symbol, self.arity) as arguments:
            self.function(*self.parameters, *(Lanes(U64, 1, argument) for argument in arguments))
        return module.text()


def spelled_out(part: object) -> str:
    """Text that tells apart any two recipes whose code may differ. What has no such text is refused."""
    if type(part) is Type:
        return part.name
    if part is None or isinstance(part, (int, str, Enum)):
        return repr(part)
    if isinstance(part, tuple):
        if part and type(part[0]) is int and {*map(type, part)} == {int}:
            return repr(tuple(part))
        return f"({','.join(map(spelled_out, part))})"
    if isinstance(part, (FunctionType, type)) and "<" not in part.__qualname__:
        return f"{part.__module__}.{part.__qualname__}"
    if hasattr(part, "__dataclass_fields__"):
        return _digest_of_fields(part)
    raise TypeError(
        f"{part!r} cannot be part of a recipe: use named functions, tuples and frozen dataclasses"
    )


@lru_cache(maxsize=4096)
def _digest_of_fields(part: Any) -> str:
    text = spelled_out((type(part), *(getattr(part, name) for name in part.__dataclass_fields__)))
    return blake2b(text.encode(), digest_size=16).hexdigest()
