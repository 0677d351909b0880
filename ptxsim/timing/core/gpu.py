"""The whole machine."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, final

from librt.vecs import vec
from mypy_extensions import i64

from ptxsim.timing.core.counters import Counters
from ptxsim.timing.core.dispatcher import Dispatcher
from ptxsim.timing.core.events import Calendar, Jitter
from ptxsim.timing.core.feeder import Feeder
from ptxsim.timing.core.group import GroupCache
from ptxsim.timing.core.l2 import L2
from ptxsim.timing.core.l2_contents import Contents
from ptxsim.timing.core.lines import LINE_BYTES
from ptxsim.timing.core.requests import GlobalLoad
from ptxsim.timing.core.scheduling import SCHEDULING_POLICIES, SchedulingPolicy
from ptxsim.timing.core.sightings import StaleHit, Tap
from ptxsim.timing.core.sm import SM
from ptxsim.timing.core.stalls import COLUMNS
from ptxsim.timing.core.trace import Trace


@final
class GPU:
    def __init__(
        self,
        settings: Mapping[str, Any],
        seed: int,
        feeder: Feeder,
        contents: Contents,
        l1_lines: int,
        scoreboard_size: int,
        steps: int,
        on_stale_hit: Callable[[StaleHit], None],
    ) -> None:
        self.settings = settings
        self.feeder = feeder
        self.blank_scoreboard = vec[i64]([0] * scoreboard_size)
        self.tally = vec[i64]([0] * (steps * COLUMNS))
        self.l1_lines = l1_lines
        self.group_lines: int = settings["group.size"] // LINE_BYTES
        self.on_stale_hit = on_stale_hit
        self.tap: Tap | None = None  # these two are to be set before the start
        self.trace: Trace | None = None
        self.clock_mhz: int = settings["sm.clock_mhz"]
        # How long before it is ready a warp knows of it, after a barrier, a load or its start
        self.least_notice: int = min(
            settings["sm.barrier_latency"],
            settings["interconnect.latency"],
            settings["dispatch.block_latency"],
        )
        self.calendar = Calendar(settings["dispatch.launch_latency"])
        self.jitter = Jitter(seed)
        self.counters = Counters()
        self.l2 = L2(settings, contents, self.counters)
        self.sms: list[SM] = []
        self.groups: dict[int, GroupCache] = {}
        self.dispatcher: Dispatcher = Dispatcher(self)

    def start(self, blocks_per_sm: int) -> None:
        numbers = self.jitter.order(self.settings["sm.count"])[: self.feeder.blocks]
        self.sms = [SM(self, number) for number in numbers]
        self.dispatcher.fill(self.sms, blocks_per_sm)

    def run(self, last_cycle: i64) -> bool:
        """Run until nothing is left to happen and the stores have landed. Say whether that was in time."""
        if not self.calendar.run(last_cycle):
            return False
        end = max([self.calendar.now, *[sm.l1.port.last_reply_at for sm in self.sms]])
        self.calendar.now = min(end, last_cycle)
        return end <= last_cycle

    def new_policy(self) -> SchedulingPolicy | None:
        choice = self.settings["scheduler.policy"]
        kind = SCHEDULING_POLICIES.get(choice, choice)
        return None if kind is None else kind(self.settings["scheduler.warp_limit"])

    def group_of(self, sm: int) -> GroupCache | None:
        if not self.group_lines:
            return None
        number: int = sm // self.settings["group.sms"]
        if number not in self.groups:
            self.groups[number] = GroupCache(self, number)
        return self.groups[number]

    def warm(self, lines: list[tuple[GlobalLoad, int]]) -> None:
        """Each cache takes as many of the lines as it holds."""
        for sm in self.sms:
            for nobody, line in lines[: self.l1_lines]:
                sm.l1.preload(nobody, line)
        for group in self.groups.values():
            for nobody, line in lines[: self.group_lines]:
                group.preload(nobody.region, line)

    def close(self) -> None:
        """Free the packets, flights and effects now, without waiting for the cycle collector."""
        self.calendar.clear()
        self.feeder.close()
        for sm in self.sms:
            sm.l1.invalidate()
            sm.l1.port.close()
