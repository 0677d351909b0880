"""Places blocks on SMs, a whole cluster at a time."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, final

from ptxsim.timing.core.events import Event
from ptxsim.timing.core.warp import ThreadBlock

if TYPE_CHECKING:
    from ptxsim.timing.core.gpu import GPU
    from ptxsim.timing.core.sm import SM


@final
class _End(Event):
    def __init__(self, dispatcher: Dispatcher, block: ThreadBlock) -> None:
        self._dispatcher = dispatcher
        self._block = block

    def fire(self, now: int) -> None:
        self._dispatcher.end(self._block)


@final
class Dispatcher:
    def __init__(self, gpu: GPU) -> None:
        self._gpu = gpu
        self._feeder = gpu.feeder
        self._rate = gpu.counters.link("dispatcher", gpu.settings["dispatch.blocks_per_cycle"])
        self._latency: int = gpu.settings["dispatch.block_latency"]
        self._vacancies: deque[tuple[SM, int]] = deque()
        self.resident: dict[int, ThreadBlock] = {}
        self.started = 0
        self.finished = 0

    def fill(self, sms: list[SM], blocks_per_sm: int) -> None:
        """Every SM gets one block before any gets a second."""
        for place in range(min(blocks_per_sm, -(-self._feeder.blocks // len(sms)))):
            for index in self._gpu.jitter.order(len(sms)):
                self._offer(sms[index], place, 0)

    def end(self, block: ThreadBlock) -> None:
        """Put the next block in its place, once its last loads are back."""
        gpu = self._gpu
        if block.ends_at > gpu.calendar.now:
            gpu.calendar.add(block.ends_at, _End(self, block))
            return
        if gpu.trace is not None:
            gpu.trace.note_block(block)
        block.sm.vacate(block.ends_at)
        self.finished += 1
        del self.resident[block.number]
        self._feeder.give_back(block)
        self._offer(block.sm, block.place, self._latency)

    def _offer(self, sm: SM, place: int, latency: int) -> None:
        gpu = self._gpu
        self._vacancies.append((sm, place))
        if len(self._vacancies) < self._feeder.cluster_size:
            return
        for block in self._feeder.next_cluster():
            self.started += 1
            self.resident[block.number] = block
            cycle = self._rate.reserve(gpu.calendar.now, 1) + latency + gpu.jitter.delay()
            sm, place = self._vacancies.popleft()
            sm.accept(block, place, cycle)
