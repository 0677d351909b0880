"""Instruction fetch: the SM's cache, and each sub-core's small buffer, which it fills at a limited rate."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from ptxsim.config.settings import Settings
from ptxsim.timing.core.counters import Counters
from ptxsim.timing.core.tags import CODE_CHUNK_BYTES, TagCache


@final
class Fetch:
    def __init__(self, settings: Settings, counters: Counters, sm: i64) -> None:
        code = settings.instruction_cache
        self.cache: Final = TagCache(code.size // CODE_CHUNK_BYTES, code.miss_latency, code.perfect)
        self._is_perfect: bool = code.perfect
        self._bus: Final = counters.link("fetch", sm, code.bytes_per_cycle / CODE_CHUNK_BYTES)
        self._places: i64 = max(code.buffer_size // CODE_CHUNK_BYTES, 1)
        sub_cores: i64 = settings.sm.schedulers
        self._buffered = vec[i64]([-1] * (sub_cores * self._places))  # the newest first

    def bring(self, chunk: i64, now: i64) -> i64:
        """Into the cache; return when it is there. The next is fetched ahead."""
        arrival = self.cache.fetch(chunk, now)
        self.cache.fetch(chunk + 1, now)
        return arrival

    def enter(self, chunk: i64, sub_core: i64, now: i64) -> i64:
        """Return when a warp can start on a chunk. Those of a sub-core that keep together share a fetch."""
        buffered, first = self._buffered, sub_core * self._places
        for place in range(first, first + self._places):
            if buffered[place] == chunk:
                return self.cache.fetch(chunk, now)
        for place in range(first + self._places - 1, first, -1):
            buffered[place] = buffered[place - 1]
        buffered[first] = chunk
        arrival = self.bring(chunk, now)
        return arrival if self._is_perfect else max(arrival, self._bus.reserve(now, 1))
