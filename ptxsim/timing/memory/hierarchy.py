"""What lies beyond the SMs' own caches."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final, final

from librt.vecs import vec
from mypy_extensions import i64

from ptxsim.functional.memory.buffers import REGION_BITS
from ptxsim.timing.core.counters import Counters
from ptxsim.timing.core.grid import GridContext
from ptxsim.timing.core.lines import LINE_BITS, LINE_BYTES
from ptxsim.timing.core.policies import routes
from ptxsim.timing.memory.cache_events import StaleHit, Tap
from ptxsim.timing.memory.l2 import L2
from ptxsim.timing.memory.regions import Region
from ptxsim.timing.memory.remote import Egress, Remote

_REGION_BITS: Final[i64] = REGION_BITS
_RECENT_REGIONS: Final = 256


@final
class Hierarchy:
    def __init__(
        self,
        grid: GridContext,
        memory: Any,
        egress: Egress,
        first_cache: i64,
        l1_lines: i64,
        on_stale_hit: Callable[[StaleHit], None],
    ) -> None:
        """It takes a GlobalMemory. Its L1s are numbered from `first_cache`, apart from other grids'."""
        self.grid: Final = grid
        self.gpu: i64 = grid.launch.memory.gpu
        self.egress: Final = egress
        self.first_cache = first_cache
        self.l2: Final = L2(grid.settings, memory.contents_of(self.gpu), grid.counters)
        self.l1_lines = l1_lines
        self.group_lines: i64 = grid.settings.group.size // LINE_BYTES
        self.on_stale_hit = on_stale_hit
        self.tap: Tap | None = None  # to be set before the start
        self.lookahead: i64 = 0  # how far L2 may have run ahead of an SM
        self.local_region: Final[Region] = memory.local_region(self.gpu)
        self.local_policy: Final = routes(grid.settings)["load"]
        self._memory: Final = memory
        self._remotes: dict[int, Remote] = {}
        self._recent = vec[Region]([self.local_region] * _RECENT_REGIONS)  # a dict would box each address

    def region_at(self, base: i64) -> Region:
        place = base >> _REGION_BITS & _RECENT_REGIONS - 1
        if self._recent[place].first_line != base >> LINE_BITS:
            self._recent[place] = self._memory.region_at(base)
        return self._recent[place]

    def remote(self, home: int) -> Remote:
        if home not in self._remotes:
            settings, memory = self.grid.settings, self._memory
            l2 = L2(settings, memory.contents_of(home), Counters(memory.links_of(home)))
            self._remotes[home] = Remote(settings, l2, memory.links_of(self.gpu), memory.links_of(home), home)
        return self._remotes[home]
