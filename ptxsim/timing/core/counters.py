"""What the machine counts as a grid runs."""

from typing import final

from mypy_extensions import i64

from ptxsim.timing.core.links import Link, Links


@final
class Counters:
    def __init__(self, links: Links) -> None:
        self._links = links
        self._uses: dict[str, list[tuple[Link, int]]] = {}  # each with the ticks that it had been busy for
        self.thread_instructions: i64 = 0
        self.load_requests: i64 = 0
        self.load_sectors: i64 = 0
        self.load_sector_hits: i64 = 0
        self.store_requests: i64 = 0
        self.store_sectors: i64 = 0
        self.store_sector_hits: i64 = 0
        self.local_sectors: i64 = 0
        self.l1_wavefronts: i64 = 0
        self.shared_load_wavefronts: i64 = 0
        self.shared_load_conflicts: i64 = 0
        self.shared_store_wavefronts: i64 = 0
        self.shared_store_conflicts: i64 = 0
        self.constant_requests: i64 = 0
        self.register_conflicts: i64 = 0
        self.group_sectors: i64 = 0
        self.group_sector_hits: i64 = 0
        self.l2_read_sectors: i64 = 0
        self.l2_read_hits: i64 = 0
        self.l2_write_sectors: i64 = 0
        self.l2_write_hits: i64 = 0
        self.l2_atomic_sectors: i64 = 0
        self.l2_atomic_hits: i64 = 0
        self.l2_far_sectors: i64 = 0
        self.dram_read_sectors: i64 = 0
        self.dram_write_sectors: i64 = 0
        self.warp_cycles: i64 = 0
        self.sm_cycles: i64 = 0
        self.warpgroup_cycles: i64 = 0

    def link(self, kind: str, number: i64, units_per_cycle: float) -> Link:
        """One of the GPU's links. Its busy time from now on counts towards the throughput of its kind."""
        link = self._links.get(kind, number, units_per_cycle)
        self._uses.setdefault(kind, []).append((link, link.busy))
        return link

    def busy_ticks(self, kind: str) -> list[int]:
        """Of each link. Those of grids that ran at the same time are among them."""
        return [link.busy - before for link, before in self._uses.get(kind, [])]
