"""A read-only cache that holds no values, since what it caches cannot change: code, or constants."""

from typing import Final, final

from mypy_extensions import i64

CODE_CHUNK_BYTES: Final = 1024
CONSTANT_LINE_BYTES: Final = 64


@final
class TagCache:
    """First in, first out."""

    def __init__(self, lines: int, miss_latency: i64, is_perfect: bool) -> None:
        self._is_perfect = is_perfect
        self._capacity: int = max(lines, 2)
        self._miss_latency = miss_latency
        self._arrivals: dict[int, int] = {}
        self.misses = 0

    def fetch(self, line: int, now: i64) -> i64:
        """Return when the line is there."""
        arrival = 0 if self._is_perfect else self._arrivals.get(line)
        if arrival is None:
            if len(self._arrivals) >= self._capacity:
                del self._arrivals[next(iter(self._arrivals))]
            arrival = self._arrivals[line] = now + self._miss_latency
            self.misses += 1
        return max(arrival, now)
