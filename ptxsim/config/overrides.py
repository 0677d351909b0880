"""Settings as users name them, by dotted key, and the checks of the values that they give."""

from collections.abc import Iterator, Mapping
from functools import cache
from numbers import Integral, Real
from operator import attrgetter
from typing import Any, TypeVar, get_args, get_origin

from msgspec import Struct, structs

from ptxsim.common.errors import Error, suggestion
from ptxsim.config.settings import OneOf, Settings

Table = TypeVar("Table", bound=Struct)


def by_key(settings: Settings) -> dict[str, Any]:
    return {key: attrgetter(key)(settings) for key in _types_by_key(Settings)}


def overridden(settings: Settings, overrides: Mapping[str, Any]) -> Settings:
    """`overrides` has dotted keys, nested tables, or both."""
    types = _types_by_key(Settings)
    for key, value in _flattened(overrides):
        if key not in types:
            raise Error(f"unknown setting {key}{suggestion(key, types)}")
        settings = _replaced(settings, key, _checked(key, value, types[key]))
    return settings


def derived(settings: Settings, values: Mapping[str, Any]) -> Settings:
    """With values that ptxsim has worked out, which may lie beyond the limits on a user's."""
    for key, value in values.items():
        settings = _replaced(settings, key, value)
    return settings


def _flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


@cache
def _types_by_key(table: type[Struct], prefix: str = "") -> dict[str, Any]:
    types = {}
    for name, type_ in table.__annotations__.items():
        is_table = isinstance(type_, type(Struct))
        types.update(_types_by_key(type_, f"{prefix}{name}.") if is_table else {prefix + name: type_})
    return types


def _replaced(table: Table, key: str, value: Any) -> Table:
    name, _, rest = key.partition(".")
    return structs.replace(table, **{name: _replaced(getattr(table, name), rest, value) if rest else value})


def _checked(key: str, value: Any, type_: Any) -> Any:
    """Unlike msgspec.convert, it takes NumPy's numbers, and its message gives the whole range."""
    kind, limits = get_args(type_) or (type_, None)
    if get_origin(type_) is tuple:
        if not isinstance(value, list | tuple):
            raise Error(f"setting {key} must be a list of whole numbers, not {value!r}")
        return tuple(_checked(key, item, kind) for item in value)
    if isinstance(limits, OneOf):
        if limits.base and isinstance(value, type) and issubclass(value, limits.base):
            return value
        kind, needed = str, f"one of {', '.join(limits.words)}"
        is_valid = isinstance(value, str) and value in limits.words
    elif limits is None:
        is_valid, needed = isinstance(value, bool), "true or false"
    else:
        is_number = isinstance(value, Integral if kind is int else Real) and not isinstance(value, bool)
        is_valid = is_number and limits.ge <= value <= limits.le
        needed = f"a {'whole ' * (kind is int)}number from {limits.ge} to {limits.le}"
    if not is_valid:
        raise Error(f"setting {key} must be {needed}, not {value!r}")
    return kind(value)
