"""The whole machine."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from ptxsim.timing.core.counters import Counters
from ptxsim.timing.core.dispatcher import Dispatcher
from ptxsim.timing.core.events import Calendar, Jitter
from ptxsim.timing.core.feeder import Feeder
from ptxsim.timing.core.group import GroupCache
from ptxsim.timing.core.l2 import L2
from ptxsim.timing.core.lines import LINE_BYTES
from ptxsim.timing.core.sightings import StaleHit, Tap
from ptxsim.timing.core.sm import SM


class GPU:
    def __init__(
        self,
        settings: Mapping[str, Any],
        seed: int,
        feeder: Feeder,
        register_count: int,
        l1_lines: int,
        fetch: Callable[[int], bytes],
        on_stale_hit: Callable[[StaleHit], None],
    ) -> None:
        self.settings = settings
        self.feeder = feeder
        self.register_count = register_count
        self.l1_lines = l1_lines
        self.group_lines: int = settings["group.size"] // LINE_BYTES
        self.on_stale_hit = on_stale_hit
        self.tap: Tap | None = None  # to be set before the start
        self.clock_mhz: int = settings["sm.clock_mhz"]
        self.calendar = Calendar(settings["dispatch.launch_latency"])
        self.jitter = Jitter(seed)
        self.counters = Counters()
        self.l2 = L2(settings, self.counters, fetch)
        self.sms: list[SM] = []
        self.groups: dict[int, GroupCache] = {}
        self.dispatcher: Dispatcher = Dispatcher(self)

    def start(self, blocks_per_sm: int) -> None:
        numbers = self.jitter.order(self.settings["sm.count"])[: self.feeder.blocks]
        self.sms = [SM(self, number) for number in numbers]
        self.dispatcher.fill(self.sms, blocks_per_sm)

    def group_of(self, sm: int) -> GroupCache | None:
        if not self.group_lines:
            return None
        number: int = sm // self.settings["group.sms"]
        if number not in self.groups:
            self.groups[number] = GroupCache(self, number)
        return self.groups[number]

    def warm(self, lines: list[int]) -> None:
        """Each cache takes as many of the lines as it holds."""
        for sm in self.sms:
            for line in lines[: self.l1_lines]:
                sm.l1.preload(line)
        for group in self.groups.values():
            for line in lines[: self.group_lines]:
                group.preload(self.l2.cell(line))

    def close(self) -> None:
        """Free the caches now. Leaving them to the cycle collector would cost a tenth of the run."""
        for sm in self.sms:
            sm.l1.invalidate()
        self.l2.clear()
