"""DRAM: channels, each with a bandwidth."""

from collections.abc import Mapping
from typing import Any, Final, final

from librt.vecs import vec
from mypy_extensions import i64

from ptxsim.timing.core.counters import Counters
from ptxsim.timing.core.events import Link, ticks
from ptxsim.timing.core.lines import SECTOR_BYTES

_ROW_BITS: Final = 1  # of a line's number, that do not change its bank
_WORD: Final = 0x7FFFFFFF


def scattered(number: i64) -> i64:
    """A hash, so that no stride crowds a few slices or channels."""
    mixed = ((number ^ number >> 23) & _WORD) * 0x45D9F3B & _WORD
    mixed = (mixed ^ mixed >> 15) * 0x45D9F3B & _WORD
    return mixed ^ mixed >> 15


@final
class DRAM:
    def __init__(self, settings: Mapping[str, Any], counters: Counters) -> None:
        self._counters = counters
        self._latency: i64 = settings["dram.latency"]
        self._refresh_period: i64 = settings["dram.refresh_period"]
        self._refresh_latency: i64 = settings["dram.refresh_latency"]
        self._count: i64 = settings["dram.channels"]
        bytes_per_cycle = settings["dram.gb_per_s"] * 1000 / settings["sm.clock_mhz"]
        rate = bytes_per_cycle / self._count / SECTOR_BYTES
        self._channels = vec[Link]([counters.link("channel", rate) for _ in range(self._count)])
        self._is_writing = vec[bool]([False for _ in range(self._count)])
        self._turnaround = ticks(settings["dram.turnaround_bytes"] / SECTOR_BYTES / rate)

    def read(self, line: i64, sectors: i64, now: i64) -> i64:
        """Return when the data is in L2. Now and then its bank is being refreshed."""
        self._counters.dram_read_sectors += sectors
        start = self._transfer(line, sectors, False, now)
        phase = (start + scattered(line >> _ROW_BITS)) % self._refresh_period
        return start + max(self._refresh_latency - phase, 0) + self._latency

    def write(self, line: i64, sectors: i64, now: i64) -> i64:
        """Return when the data has left L2."""
        self._counters.dram_write_sectors += sectors
        return self._transfer(line, sectors, True, now)

    def _transfer(self, line: i64, sectors: i64, is_write: bool, now: i64) -> i64:
        stripe = line // self._count  # has one line in each channel
        number = (scattered(stripe) + line) % self._count
        channel = self._channels[number]
        duration = sectors * channel.unit
        if self._is_writing[number] != is_write:
            self._is_writing[number] = is_write
            duration += self._turnaround
        return channel.occupy(now, duration)
