"""A sub-core: a warp scheduler, with its own pipes and register banks."""

from __future__ import annotations

from typing import Final, final

from librt.vecs import append, pop, vec
from mypy_extensions import i64

from ptxsim.common.errors import Error
from ptxsim.timing.core.event_queue import NEVER, EventQueue
from ptxsim.timing.core.grid import GridContext
from ptxsim.timing.core.machine_ops import GLOBAL_PIPE, MEMORY_PIPE, NO_BANK, MachineOp
from ptxsim.timing.core.stalls import (
    ISSUES,
    LG_THROTTLE,
    MATH_PIPE_THROTTLE,
    MIO_THROTTLE,
    NOT_SELECTED,
)
from ptxsim.timing.core.sub_core import NOBODY, PIPE_BITS, PIPE_MASK, SubCore
from ptxsim.timing.core.warp import REASON_BITS, Warp
from ptxsim.timing.sm.scheduling import SchedulingPolicy

_WRITES_AHEAD: Final = 28  # the cycles for which the banks' write ports are booked


@final
class Scheduler(SubCore):
    """Issues one instruction a cycle, from the warps of any grids."""

    def __init__(
        self, grid: GridContext, events: EventQueue, number: i64, policy: SchedulingPolicy | None
    ) -> None:
        super().__init__(number, events)
        self._last: i64 = NOBODY
        self._warps = vec[Warp]()  # the oldest first
        self._writes: i64 = 0  # a bit for each bank and cycle, from `_writes_since`
        self._writes_since: i64 = 0
        self._jitter: Final = grid.jitter
        self._arrivals = 0
        self._policy: Final = policy
        self._is_greedy: bool = policy is None and not grid.jitter.is_on
        self._foresight: i64 = grid.least_notice if self._is_greedy else 0

    def adopt(self, warp: Warp) -> None:
        warp.sub_core, warp.position = self, len(self._warps)
        warp.arrival, self._arrivals = self._arrivals, self._arrivals + 1
        self._warps = append(self._warps, warp)
        self.posts = append(self.posts, NEVER << PIPE_BITS)

    def dismiss(self, warp: Warp) -> None:
        position = warp.position
        self._warps, self.posts = pop(self._warps, position)[0], pop(self.posts, position)[0]
        for later in range(position, len(self._warps)):
            self._warps[later].position = later
        self.chosen = NOBODY
        if self._last >= position:
            self._last = i64(NOBODY) if self._last == position else self._last - 1

    def fire(self, now: int) -> None:
        cycle: i64 = now
        if cycle == self.wakes_at:  # or else it was woken earlier
            self.wakes_at = self._run(cycle)
            if self.wakes_at != NEVER:
                self.events.add(self.wakes_at, self)

    def _run(self, now: i64) -> i64:
        """Issue what can be issued now, and return when to look again."""
        cycle = self._choose(now) if self.chosen == NOBODY else now
        while cycle == now:
            position = self.chosen if self._is_greedy else self._consult(now)
            if position == NOBODY:
                return self._next_change(now)
            self._last = position
            warp = self._warps[position]
            op = warp.op
            assert op is not None
            warp.sm.issue(warp, op, now)
            cycle = self._choose(max(now, self.slot_free_at))
        return self._run_ahead(cycle, now + self._foresight) if not self.light_sleepers else cycle

    def _run_ahead(self, cycle: i64, horizon: i64) -> i64:
        """Issue what concerns nobody else ahead of the event queue, while no warp can wake unforeseen."""
        while cycle < horizon:
            warp = self._warps[self.chosen]
            op = warp.op
            if op is None or not op.is_plain or warp.is_stepped or warp.lacks_bytes(op):
                break
            self._last = self.chosen
            warp.sm.issue_plain(warp, op, cycle, self.dispatch(warp, op, cycle))
            cycle = self._choose(max(cycle, self.slot_free_at))
        return cycle

    def _available_at(self, position: i64) -> i64:
        post = self.posts[position]
        return max(post >> PIPE_BITS, self.pipes[post & PIPE_MASK])

    def _choose(self, earliest: i64) -> i64:
        """Pick the warp that issues next, greedy then oldest, and return when it can."""
        chosen = self._last
        soonest = i64(NEVER) if chosen == NOBODY else self._available_at(chosen)
        for position in range(len(self.posts)):
            if soonest <= earliest:
                break
            if self.posts[position] >> PIPE_BITS < soonest and self._available_at(position) < soonest:
                chosen, soonest = position, self._available_at(position)
        self.chosen = chosen
        return max(soonest, earliest)

    def _consult(self, now: i64) -> i64:
        """Ask the policy. With none, the seed picks."""
        ready = [warp for warp in self._warps if self._available_at(warp.position) <= now]
        policy = self._policy
        if policy is None:
            return ready[self._jitter.below(len(ready))].position
        warp = policy.pick(ready, [warp for warp in self._warps])  # noqa: C416 (list() would box the vec)
        if warp is None:
            return NOBODY
        if warp not in ready:
            raise Error(f"{type(policy).__name__}.pick returned a warp that is not ready")
        policy.last = warp
        return warp.position

    def _next_change(self, now: i64) -> i64:
        self.chosen = NOBODY
        soonest: i64 = NEVER
        for position in range(len(self.posts)):
            if self._available_at(position) > now:
                soonest = min(soonest, self._available_at(position))
        return soonest

    def dispatch(self, warp: Warp, op: MachineOp, now: i64) -> i64:
        """Charge for an issue, and return the cycles by which its result is late."""
        self._account(warp, op, now)
        late = i64(0) if op.bank == NO_BANK else self._book_write(warp, op, now)
        start = now
        if op.pipe >= MEMORY_PIPE:  # it has a queue
            start = max(self.pipes[op.pipe], now - warp.sm.queue_cycles)
        self.pipes[op.pipe] = start + op.interval
        self.slot_free_at = warp.free_since = now + op.slots
        warp.not_before, warp.reason = now + op.stall + late, op.stall_reason
        return late

    def _account(self, warp: Warp, op: MachineOp, now: i64) -> None:
        """Put each cycle since the warp's last instruction down to the first thing that held this one up."""
        pc_counters, at, since = warp.sm.pc_counters, op.counters_at, warp.free_since
        pc_counters[at + ISSUES] += 1
        if since >= now:
            return
        if warp.not_before > since:
            pc_counters[at + warp.reason] += warp.not_before - since
            since = warp.not_before
        if warp.operands >> REASON_BITS > since:
            pc_counters[at + (warp.operands & (1 << REASON_BITS) - 1)] += (
                warp.operands >> REASON_BITS
            ) - since
            since = warp.operands >> REASON_BITS
        if self.pipes[op.pipe] > since and op.interval > 1:
            # In one cycle of each interval the pipe was free, and another warp took it.
            busy = self.pipes[op.pipe] - since
            busy -= busy // op.interval
            throttle: i64 = LG_THROTTLE if op.pipe == GLOBAL_PIPE else MIO_THROTTLE
            pc_counters[at + (throttle if op.pipe >= MEMORY_PIPE else i64(MATH_PIPE_THROTTLE))] += busy
            since += busy
        pc_counters[at + NOT_SELECTED] += now - since

    def _book_write(self, warp: Warp, op: MachineOp, now: i64) -> i64:
        """Each of the two banks takes one result a cycle."""
        elapsed = now - self._writes_since
        writes = self._writes >> 2 * elapsed if elapsed < _WRITES_AHEAD else i64(0)
        late: i64 = 0
        while op.latency + late < _WRITES_AHEAD and writes >> 2 * (op.latency + late) + op.bank & 1:
            late += 1
        if op.latency + late < _WRITES_AHEAD:
            writes |= i64(1) << 2 * (op.latency + late) + op.bank
        self._writes, self._writes_since = writes, now
        if late:
            warp.sm.counters.register_conflicts += 1
        return late
