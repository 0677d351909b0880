"""Places a grid's blocks on SMs, a whole cluster at a time, and sees the grid to its end."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from ptxsim.timing.core.event_queue import NEVER, Event
from ptxsim.timing.core.lines import LANES
from ptxsim.timing.core.warp import Cluster, ThreadBlock, Warp
from ptxsim.timing.gpu import GPU, Contender
from ptxsim.timing.memory.group import GroupCache
from ptxsim.timing.memory.hierarchy import Hierarchy
from ptxsim.timing.memory.requests import Read
from ptxsim.timing.sm.datapath import Datapath, Needs
from ptxsim.timing.sm.mbarriers import Mbarriers
from ptxsim.timing.sm.sm import SM, BlockListener


@final
class _Arrival(Event):
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher: Final = dispatcher

    def fire(self, now: int) -> None:
        self._dispatcher.fill()


@final
class _BlockEnd(Event):
    def __init__(self, dispatcher: Dispatcher, block: ThreadBlock) -> None:
        self._dispatcher: Final = dispatcher
        self._block: Final = block

    def fire(self, now: int) -> None:
        self._dispatcher.retire(self._block)


@final
class _Flush(Event):
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher: Final = dispatcher

    def fire(self, now: int) -> None:
        self._dispatcher.finish_once_flushed(True)


@final
class _Claim(Contender):
    def __init__(self, dispatcher: Dispatcher, priority: i64) -> None:
        self._dispatcher: Final = dispatcher
        self.priority = priority

    def take_room(self, datapath: Datapath) -> None:
        self._dispatcher.take_room(datapath)


@final
class Dispatcher(BlockListener):
    def __init__(self, gpu: GPU, memory: Hierarchy, entry_pc: i64) -> None:
        grid = memory.grid
        self.grid: Final = grid
        launch = grid.launch
        self._gpu: Final = gpu
        self.memory: Final = memory
        self.mbarriers: Final = Mbarriers(grid.events, grid.executor)
        self.sms: dict[int, SM] = {}  # by number; made when they get a block
        self.warm_lines: list[tuple[Read, int]] = []  # each cache starts with as many as it holds
        self.on_start: Callable[[], None] | None = None  # of each block
        self._groups: dict[int, GroupCache] = {}
        self._warps = vec[Warp | None]()  # by slot
        self._blocks: i64 = launch.blocks
        self._chosen: list[int] = launch.chosen_blocks
        self._blocks_per_sm: i64 = launch.blocks_per_sm
        self._needs: Final = Needs(
            launch.block_needs.warps, launch.block_needs.registers, launch.block_needs.shared
        )
        self._cluster_size: i64 = launch.blocks_per_cluster
        self._threads: i64 = launch.threads_per_block
        self._entry_pc = entry_pc
        self._free_slots: list[int] = []  # the first of each cluster's
        self._slots_used: i64 = 0
        self._rate: Final = grid.counters.link("dispatcher", 0, grid.settings.dispatch.blocks_per_cycle)
        self._latency: i64 = grid.settings.dispatch.block_latency
        self._claim: Contender | None = None
        self._vacancies: deque[tuple[SM, int]] = deque()  # held for the next cluster
        self._last_end: i64 = 0
        self.started: i64 = 0
        self.finished: i64 = 0
        self.ended_at: i64 = NEVER  # when its last store had landed

    def begin_at(self, cycle: i64) -> None:
        self.grid.events.add(cycle, _Arrival(self))

    def fill(self) -> None:
        """Every SM gets one block before any gets a second, and the least busy go first."""
        gpu, jitter = self._gpu, self.grid.jitter
        self._claim = claim = _Claim(self, self.grid.launch.priority)
        gpu.enter(claim)
        numbers = sorted(jitter.order(self.grid.settings.sm.count), key=gpu.warps_on)
        first = numbers[: self._blocks]
        for number in first:
            gpu.datapath(number)
        for _ in range(min(self._blocks_per_sm, -(-self._blocks // len(first)))):
            for index in jitter.order(len(first)):
                self._take_place(gpu.datapath(first[index]), 0)
        for number in numbers:  # other grids may have left less room than that
            while self.started < self._blocks and self._take_place(gpu.datapath(number), 0):
                pass

    def take_room(self, datapath: Datapath) -> None:
        while self._take_place(datapath, self._latency):
            pass

    def _take_place(self, datapath: Datapath, latency: i64) -> bool:
        if self.started == self._blocks or not datapath.has_room_for(self._needs):
            return False
        sm = self._sm_on(datapath)
        if not sm.free_places:
            if sm.places == self._blocks_per_sm:
                return False
            sm.free_places.append(sm.places)
            sm.places += 1
        datapath.reserve(self._needs, 1)
        self._vacancies.append((sm, sm.free_places.pop()))
        if len(self._vacancies) == self._cluster_size:
            self._start_cluster(latency)
        return True

    def _sm_on(self, datapath: Datapath) -> SM:
        sm = self.sms.get(datapath.number)
        if sm is None:
            group = self._group_of(datapath.number)
            sm = self.sms[datapath.number] = SM(self.memory, datapath, group, self.mbarriers, self)
            for nobody, line in self.warm_lines[: self.memory.l1_lines]:
                sm.l1.preload(nobody, line)
        return sm

    def _group_of(self, sm: int) -> GroupCache | None:
        if not self.memory.group_lines:
            return None
        number: int = sm // self.grid.settings.group.sms
        if number not in self._groups:
            group = self._groups[number] = GroupCache(self.memory, number)
            for nobody, line in self.warm_lines[: self.memory.group_lines]:
                group.preload(nobody.region, line)
        return self._groups[number]

    def _start_cluster(self, latency: i64) -> None:
        grid = self.grid
        if not self._free_slots:
            self._free_slots.append(self._slots_used)
            self._slots_used += self._cluster_size
        cluster = Cluster(self._free_slots.pop(), self._cluster_size)
        freed_at = grid.events.now - self.memory.lookahead if latency else grid.events.now
        for rank in range(self._cluster_size):
            cycle = self._rate.reserve(freed_at, 1) + latency + grid.jitter.delay()
            sm, place = self._vacancies.popleft()
            number: i64 = self._chosen[self.started] if self._chosen else self.started
            self._start(sm, ThreadBlock(cluster, number, sm, place, cycle), cluster.first_slot + rank)
        self._withdraw_if_all_started()

    def cancel_cluster(self) -> bool:
        """The next to start, if there is one."""
        if self.started == self._blocks:
            return False
        self.started += self._cluster_size
        self.finished += self._cluster_size
        self._withdraw_if_all_started()
        return True

    def _withdraw_if_all_started(self) -> None:
        if self.started == self._blocks:
            self._withdraw()
            if self.grid.launch.has_dependents:
                self.grid.events.must_pause = True

    def _start(self, sm: SM, block: ThreadBlock, slot: i64) -> None:
        grid, executor = self.grid, self.grid.executor
        block.unfinished = size = (self._threads + LANES - 1) // LANES
        executor.start_cta(slot, block.number, sm.number, block.place * size)
        for number in range(size):
            own, threads = slot * size + number, min(self._threads - number * LANES, LANES)
            warp = Warp(block, number, own, executor.address_of(own), grid.op_at[self._entry_pc], threads)
            block.warps.append(warp)
            self._seat(warp)
        self.started += 1
        on_start = self.on_start
        if on_start is not None:
            on_start()
        sm.accept(block)

    def _seat(self, warp: Warp) -> None:
        while warp.slot >= len(self._warps):
            self._warps = append(self._warps, None)
        self._warps[warp.slot] = warp

    def end(self, block: ThreadBlock) -> None:
        """If SMs run in windows, it hears of that one window late."""
        events, heard_at = self.grid.events, block.ends_at + self.memory.lookahead
        if heard_at > events.now:
            events.add(heard_at, _BlockEnd(self, block))
        else:
            self.retire(block)

    def retire(self, block: ThreadBlock) -> None:
        grid, sm = self.grid, self.sms[block.sm.number]
        self._last_end = max(self._last_end, block.ends_at)
        if grid.trace is not None:
            grid.trace.note_block(block)
        sm.vacate(block.ends_at)
        self.finished += 1
        block.warps.clear()
        block.cluster.unfinished -= 1
        if not block.cluster.unfinished:
            self._free_slots.append(block.cluster.first_slot)
        sm.free_places.append(block.place)
        sm.datapath.reserve(self._needs, -1)
        self._gpu.offer(sm.datapath)
        if self.finished == self._blocks:
            grid.events.must_pause = True
            self.finish_once_flushed(False)

    def finish_once_flushed(self, have_packets_arrived: bool) -> None:
        events, end = self.grid.events, self._last_end
        for sm in self.sms.values():
            end = max(end, max(sm.l1.port.last_arrival_at, sm.l1.port.last_reply_at))
        if end > events.now or not have_packets_arrived:
            events.add(max(end, events.now), _Flush(self))
        else:
            self.ended_at, events.must_pause = end, True

    def warp_in(self, slot: i64) -> Warp:
        warp = self._warps[slot]
        assert warp is not None
        return warp

    def sm_of(self, slot: i64) -> SM:
        return self.sms[self.warp_in(slot).sm.number]

    def release_waiting_warps(self) -> None:
        grid = self.grid
        waiting, grid.waiting_for_grids, grid.awaits_grids = grid.waiting_for_grids, [], False
        for warp in waiting:
            warp.release(grid.events.now)

    def leave_windows(self) -> None:
        self.memory.lookahead = 0
        for sm in self.sms.values():
            sm.leave_windows()

    def _withdraw(self) -> None:
        claim, self._claim = self._claim, None
        if claim is not None:
            self._gpu.withdraw(claim)

    def close(self, now: i64) -> None:
        """Count the time of those that have not ended, and free them without waiting for the collector."""
        for warp in self._warps:
            if warp is not None and (warp.flights or not warp.has_exited):
                self.grid.counters.warp_cycles += max(now - warp.block.starts_at, 0)
        self._withdraw()
        self.grid.issuing = None
        self._warps = vec[Warp | None]()
        for sm in self.sms.values():
            sm.stop_counting(now)
            sm.l1.close()
