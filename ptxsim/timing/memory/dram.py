"""DRAM: channels, each with a bandwidth."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from ptxsim.config.settings import Settings
from ptxsim.timing.core.counters import Counters
from ptxsim.timing.core.lines import SECTOR_BYTES
from ptxsim.timing.core.links import FRACTION_BITS, Link

_ROW_BITS: Final = 1  # of a line's number, that do not change its bank
_WORD: Final = 0x7FFFFFFF


def scattered(number: i64) -> i64:
    """A hash, so that no stride crowds a few slices or channels."""
    mixed = ((number ^ number >> 23) & _WORD) * 0x45D9F3B & _WORD
    mixed = (mixed ^ mixed >> 15) * 0x45D9F3B & _WORD
    return mixed ^ mixed >> 15


def interleaved(line: i64, ways: i64) -> i64:
    """Each stripe of lines has one in each way, and starts in a way of its own."""
    return (scattered(line // ways) + line) % ways


@final
class DRAM:
    def __init__(self, settings: Settings, counters: Counters) -> None:
        self._counters: Final = counters
        self._latency: i64 = settings.dram.latency
        self._refresh_period: i64 = settings.dram.refresh_period
        self._refresh_latency: i64 = settings.dram.refresh_latency
        self._count: i64 = settings.dram.channels
        bytes_per_cycle = settings.dram.gb_per_s * 1000 / settings.sm.clock_mhz
        rate = bytes_per_cycle / settings.dram.channels / SECTOR_BYTES
        self._channels = vec[Link]([counters.link("channel", number, rate) for number in range(self._count)])
        self._burst: i64 = max(settings.dram.write_burst_bytes // SECTOR_BYTES, 1)
        self._turnaround: i64 = settings.dram.turnaround_bytes // SECTOR_BYTES
        # Sectors. They start out of step, or a stream would bring every channel's burst at once.
        self._unwritten = vec[i64]([self._burst * number // self._count for number in range(self._count)])
        self._has_read = vec[bool]([False for _ in range(self._count)])  # since the last burst

    def read(self, line: i64, sectors: i64, now: i64) -> i64:
        """Return when the data is in L2. Now and then its bank is being refreshed."""
        self._counters.dram_read_sectors += sectors
        number = interleaved(line, self._count)
        self._has_read[number] = True
        start = self._channels[number].reserve(now, sectors)
        phase = (start + scattered(line >> _ROW_BITS)) % self._refresh_period
        return start + max(self._refresh_latency - phase, 0) + self._latency

    def write(self, line: i64, sectors: i64, now: i64) -> i64:
        """Return when the data has left L2. Writes go in bursts, since turning the bus round takes time."""
        self._counters.dram_write_sectors += sectors
        number = interleaved(line, self._count)
        channel = self._channels[number]
        self._unwritten[number] += sectors
        if self._unwritten[number] >= self._burst:
            turnaround = self._turnaround if self._has_read[number] else i64(0)
            channel.reserve(now, self._unwritten[number] + turnaround)
            self._unwritten[number], self._has_read[number] = 0, False
        return max(now, channel.free_at() - (2 * self._burst * channel.unit >> FRACTION_BITS))
