"""Lists all that happens to chosen elements of global memory, and what each cache then holds."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from ptxsim.checks.cache_terms import CacheNames, Lanes, element_in, is_number
from ptxsim.common.arrays import DType
from ptxsim.common.errors import Error, suggestion
from ptxsim.config.settings import Settings
from ptxsim.functional.lanes import WARP_SIZE, first_lane
from ptxsim.functional.launch import Launch
from ptxsim.functional.memory.buffers import BYTE, Buffer
from ptxsim.functional.naming import NamedArray, arrays_in
from ptxsim.ir.ops import Op
from ptxsim.timing.core.lines import LINE_BITS, LINE_BYTES, SECTOR_BYTES
from ptxsim.timing.engine import TimedEngine
from ptxsim.timing.memory.cache_events import COHERENT, GROUP, OWN, Cause, Tap

_NOTATION = re.compile(r"(.+)\[\s*(\d{1,20})\s*\]", re.ASCII)
_ONLY_OWN_BYTES = ("load hit", "load merge", "store", "atomic")  # a neighbour's changes nothing for us


class Location(NamedTuple):
    name: str
    buffer: Buffer
    line: int
    byte: int
    dtype: DType

    @property
    def offset(self) -> int:
        return (self.line << LINE_BITS) + self.byte - self.buffer.base

    @classmethod
    def parse(cls, text: str, arrays: list[tuple[Buffer, NamedArray]], verb: str = "watch") -> "Location":
        name, index = parse_element(text, verb)
        named = [(buffer, array) for buffer, array in arrays if array.name == name]
        if len(named) > 1:
            raise Error(f"cannot {verb} {text}: {len(named)} buffers have that name")
        if not named:
            names = [array.name for _, array in arrays]
            hint = suggestion(name, names) or f"; the launch has {', '.join(names[:8]) or 'none'}"
            raise Error(f"cannot {verb} {text}: no buffer or .global variable is named {name}{hint}")
        ((buffer, array),) = named
        dtype = array.dtype if is_number(array.dtype) else BYTE
        if index >= (length := (buffer.size - array.start) // dtype.itemsize):
            raise Error(f"cannot {verb} {text}: the length of {name} is {length:,}")
        address = buffer.base + array.start + index * dtype.itemsize
        return cls(f"{name}[{index}]", buffer, address >> LINE_BITS, address % LINE_BYTES, dtype)


def parse_element(text: str, verb: str = "watch") -> tuple[str, int]:
    if not (match := _NOTATION.fullmatch(text) if isinstance(text, str) else None):
        raise Error(f"cannot {verb} {text!r}: write NAME[INDEX], such as data[0]")
    return match[1], int(match[2])


def why_not_watched(launch: Launch, text: str) -> str | None:
    try:
        Location.parse(text, arrays_in(launch))
    except Error as error:
        return str(error)
    return None


class _History:
    """The events of one location. Until its value in L2 changes, an event that repeats is only counted."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self.events: list[dict[str, Any]] = []
        self._holdings: dict[str, bytes] = {}
        self._since_change: dict[tuple[Any, ...], dict[str, Any]] = {}

    def note(self, cache: str, line: bytes) -> None:
        """An empty `line` means that the cache has no copy."""
        value = line[self.location.byte :][: self.location.dtype.itemsize]
        if cache == "L2" and value != self._holdings.get(cache):
            self._since_change.clear()
        if value:
            self._holdings[cache] = value
        else:
            self._holdings.pop(cache, None)

    def add(self, cycle: int, event: str, cache: str, origin: dict[str, Any]) -> None:
        key = event, cache, str(origin), frozenset(self._holdings.items())
        if key not in self._since_change:
            holds = {name: element_in(v, 0, self.location.dtype).item() for name, v in self._holdings.items()}
            entry = {"cycle": cycle, "event": event, "cache": cache, **origin, "holds": holds, "count": 0}
            self._since_change[key] = entry
            self.events.append(entry)
        entry = self._since_change[key]
        entry["count"] += 1
        entry["last_cycle"] = cycle


class Watch:
    def __init__(self, launch: Launch, settings: Settings, locations: Sequence[str]) -> None:
        if not isinstance(locations, list | tuple):
            raise Error(f'watch takes a list such as ["data[0]"], not {type(locations).__name__}')
        arrays = arrays_in(launch) if locations else []
        parsed = dict.fromkeys(Location.parse(text, arrays) for text in locations)
        self._histories = [_History(location) for location in parsed]
        self._launch = launch
        self._names = CacheNames(settings)

    def events(self) -> dict[str, list[dict[str, Any]]]:
        return {history.location.name: history.events for history in self._histories}

    def attach(self, engine: TimedEngine) -> None:
        self._dispatcher, self._memory, self._first_cycle = (
            engine.dispatcher,
            engine.memory,
            engine.first_cycle,
        )
        if self._histories:
            engine.dispatcher.memory.tap = Tap(
                {history.location.line for history in self._histories}, self._on_event
            )

    def _on_event(self, event: str, level: int, line: int, sectors: int, cause: Cause) -> None:
        for history in self._histories:
            location = history.location
            if location.line != line or not sectors >> location.byte // SECTOR_BYTES & 1:
                continue
            lane = first_lane(cause.lanes)
            if cause.request is not None and event != "eviction":
                lanes = Lanes.of(cause.request, line)
                lane = lanes.nearest(location.byte)
                is_touched = (
                    lanes.spans // location.dtype.itemsize == location.byte // location.dtype.itemsize
                ).any()
                if event in _ONLY_OWN_BYTES and not is_touched:
                    continue
            self._record(history, event, level, cause, lane)

    def _record(self, history: _History, event: str, level: int, cause: Cause, lane: int) -> None:
        location, names = history.location, self._names
        line, sector = location.line, location.byte // SECTOR_BYTES
        history.note(names.cache(COHERENT, 0), self._memory.region(location.buffer).value(line))
        for sm in self._dispatcher.sms.values():
            if history.events and sm.number != cause.sm:  # at first, any may be warm
                continue
            history.note(names.cache(OWN, sm.number), sm.l1.held(line, sector))
            if sm.l1.group:
                history.note(names.cache(GROUP, sm.number), sm.l1.group.held(line, sector))
        origin = self._launch.identify(cast(Op, cause.op), cause.block, cause.warp * WARP_SIZE + lane)
        history.add(
            self._dispatcher.grid.events.now - self._first_cycle, event, names.cache(level, cause.sm), origin
        )
