"""The way from an SM to L2 and back."""

from __future__ import annotations

from collections import deque
from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from ptxsim.timing.core.event_queue import Event
from ptxsim.timing.core.lines import SECTOR_BYTES
from ptxsim.timing.core.machine_ops import MachineOp
from ptxsim.timing.core.stalls import LG_THROTTLE
from ptxsim.timing.core.warp import Multiprocessor, Warp
from ptxsim.timing.memory.cache_events import Tap
from ptxsim.timing.memory.hierarchy import Hierarchy
from ptxsim.timing.memory.l2 import L2
from ptxsim.timing.memory.remote import Remote

_UNTRACKED: Final = -1
_REMOTE_JITTER: Final = 4  # or a flag would seldom gain a whole round trip on its data


class Message(Event):
    """What a port knows of a packet."""

    def __init__(self, line: i64, remote: Remote | None) -> None:
        self.line = line
        self.remote: Final = remote  # if its line has its home outside the GPU
        self.ticket: i64 = 0  # its place among the SM's packets of its kind
        self.arrives_at: i64 = 0


@final
class _Window:
    """The SM's loads in flight, or its writes. There is room for `size`, and they leave in order."""

    def __init__(self, size: i64) -> None:
        self._size = size
        self._ends = vec[i64]()  # a ring; until a reply's cycle is known, the soonest that it can be
        self._line: deque[Warp] = deque()
        self._waiting: i64 = 0  # its length, which compiled code is slow to ask for
        self.sent: i64 = 0
        self.unanswered: i64 = 0

    def admits(self, warp: Warp, now: i64) -> bool:
        """If not, the warp waits its turn, or those that spin could keep it out for ever."""
        line = self._line
        if self._waiting and line[0] is not warp:
            self._join(warp)
            warp.hold(LG_THROTTLE)
            return False
        room_at = i64(0) if self.sent < self._size else self._ends[self.sent % self._size]
        if room_at > now:
            if not self._waiting:
                self._join(warp)
            warp.delay(room_at, LG_THROTTLE)
            warp.update_readiness()
            return False
        if self._waiting:
            line.popleft()
            self._waiting -= 1
            if self._waiting:
                line[0].release(now)
        return True

    def _join(self, warp: Warp) -> None:
        self._line.append(warp)
        self._waiting += 1

    def enter(self, soonest_end: i64) -> i64:
        ticket = self.sent
        if ticket < self._size:
            self._ends = append(self._ends, soonest_end)
        else:
            self._ends[ticket % self._size] = max(self._ends[ticket % self._size], soonest_end)
        self.sent += 1
        self.unanswered += 1
        return ticket

    def answer(self, ticket: i64, end: i64) -> None:
        self._ends[ticket % self._size] = max(self._ends[ticket % self._size], end)
        self.unanswered -= 1


@final
class _Drain:
    """A warp that waits for the replies to all earlier packets, and then for its fence's latency."""

    def __init__(self, warp: Warp, op: MachineOp, loads: _Window, writes: _Window, earliest: i64) -> None:
        self.warp = warp
        self.op = op
        self.loads_before = loads.sent
        self.writes_before = writes.sent
        self.unanswered = loads.unanswered + writes.unanswered
        self.ends_at = earliest


@final
class Port:
    """One SM's packets. Those for one line reach L2 in order; all others may overtake each other."""

    def __init__(self, memory: Hierarchy, sm: Multiprocessor, group_order: dict[int, int] | None) -> None:
        grid = memory.grid
        settings, counters = grid.settings, grid.counters
        self.sm = sm.number
        self.cache: i64 = memory.first_cache + sm.number
        self.gpu = memory.gpu
        self.memory: Final = memory
        self.l2: Final[L2] = memory.l2
        self.side: i64 = sm.number % memory.l2.sides
        self.tap: Tap | None = memory.tap
        self.events = grid.events
        self.mover: Final = grid.mover
        self.lookahead = memory.lookahead
        self._own_events = sm.events
        self.l1_latency: i64 = settings.l1.latency
        self.last_reply_at: i64 = 0
        self.last_arrival_at: i64 = 0
        self._tracked_arrive_by: i64 = 0  # the packets whose replies a release waits for
        self._jitter: Final = grid.jitter
        self._travel: i64 = settings.interconnect.latency
        self._outward: Final = counters.link(
            "outward", sm.number, settings.interconnect.request_bytes_per_cycle / SECTOR_BYTES
        )
        self._inward: Final = counters.link(
            "inward", sm.number, settings.interconnect.reply_bytes_per_cycle / SECTOR_BYTES
        )
        self._loads: Final = _Window(settings.l1.loads_in_flight)
        self._writes: Final = _Window(settings.l1.stores_in_flight)
        # By line. One SM's link keeps order by itself, unless jitter or a relay holds a packet back.
        self._last_arrival: dict[int, int] = {} if group_order is None else group_order
        self._must_keep_order: bool = grid.jitter.is_on or group_order is not None
        self._drains: list[_Drain] = []

    def leave_windows(self) -> None:
        self.lookahead, self._own_events = 0, self.events

    def admits(self, warp: Warp, is_write: bool, now: i64) -> bool:
        return (self._writes if is_write else self._loads).admits(warp, now)

    def send_load(self, packet: Message, cycle: i64) -> None:
        self._send(packet, self._outward.unit, 1, cycle, 0)
        self.note_tracked(packet.arrives_at)
        self.track_load(packet, packet.arrives_at + self._travel)

    def track_load(self, packet: Message, soonest_end: i64) -> None:
        """Releases will wait for it."""
        packet.ticket = self._loads.enter(soonest_end)

    def send_write(self, packet: Message, sectors: i64, least_ticks: i64, cycle: i64) -> None:
        self._send(packet, max(sectors * self._outward.unit, least_ticks), sectors, cycle, 0)
        self._track_write(packet)

    def send_relay(
        self, packet: Message, sectors: i64, least_ticks: i64, is_system_wide: bool, cycle: i64
    ) -> None:
        """An `acq_rel` atomic passes on what it reads, so it also follows what was sent while it waited."""
        egress = self.memory.egress
        earliest = max(egress.earliest_release(cycle, is_system_wide), self._tracked_arrive_by)
        if earliest > cycle + self._travel:
            self._must_keep_order = True
        self._send(packet, max(sectors * self._outward.unit, least_ticks), sectors, cycle, earliest)
        self._track_write(packet)
        if is_system_wide:
            egress.note_relay(packet.arrives_at)

    def _track_write(self, packet: Message) -> None:
        packet.ticket = self._writes.enter(packet.arrives_at + self._travel)
        self.note_tracked(packet.arrives_at)

    def note_tracked(self, arrival: i64) -> None:
        self._tracked_arrive_by = max(self._tracked_arrive_by, arrival)

    def send_store(self, packet: Message, sectors: i64, cycle: i64) -> None:
        """One that leaves the GPU is complete for the GPU's own threads as soon as it is on its way."""
        remote = packet.remote
        if remote is None:
            self.send_write(packet, sectors, 0, cycle)
            return
        self._send(packet, sectors * self._outward.unit, sectors, cycle, 0)
        back_at = remote.outward.free_at() + self._travel
        self._note_reply(self._writes.enter(back_at), True, back_at)
        packet.ticket = _UNTRACKED
        self.memory.egress.note_store(packet.arrives_at + remote.latency + self._travel)

    def send_bulk(self, packet: Message, sectors: i64, cycle: i64) -> None:
        """The copy engine keeps track of its own packets."""
        self._send(packet, sectors * self._outward.unit, sectors, cycle, 0)
        packet.ticket = _UNTRACKED

    def _send(self, packet: Message, duration: i64, sectors: i64, cycle: i64, earliest: i64) -> None:
        arrival, remote = self._outward.occupy(cycle, duration) + self._travel, packet.remote
        if remote is not None:
            arrival = remote.outward.reserve(arrival, sectors) + remote.latency
            arrival += _REMOTE_JITTER * self._jitter.delay()
            arrival = self.memory.egress.in_order(packet.line, max(arrival, earliest))
        elif self._must_keep_order:
            arrival = max(arrival + self._jitter.delay(), earliest)
            arrival = max(arrival, self._last_arrival.get(packet.line, 0))
            self._last_arrival[packet.line] = arrival
        packet.arrives_at, self.last_arrival_at = arrival, max(self.last_arrival_at, arrival)
        self.events.add(arrival, packet)

    def note_arrival(self, packet: Message) -> None:
        """Later packets have nothing to stay behind, once the last one for a line has arrived."""
        if packet.remote is not None:
            self.memory.egress.note_arrival(packet.line, packet.arrives_at)
        elif self._must_keep_order and self._last_arrival.get(packet.line) == packet.arrives_at:
            del self._last_arrival[packet.line]

    def reply(self, packet: Message, leaves_at: i64, sectors: i64, now: i64) -> i64:
        """When a reply is back. It is charged to the link now, so a slow one holds up no other."""
        remote = packet.remote
        if remote is not None:
            leaves_at = max(leaves_at, remote.inward.reserve(now, sectors)) + remote.latency
        cycle = max(leaves_at, self._inward.reserve(now + self.l2.latency, sectors))
        return cycle + self._travel + self._jitter.delay()

    def complete_load(self, packet: Message, back_at: i64) -> None:
        self._note_reply(packet.ticket, False, back_at)

    def complete_write(self, packet: Message, leaves_at: i64, sectors: i64, now: i64) -> i64:
        back_at = self.reply(packet, leaves_at, sectors, now)
        self._note_reply(packet.ticket, True, back_at)
        return back_at

    def _note_reply(self, ticket: i64, is_write: bool, back_at: i64) -> None:
        if ticket == _UNTRACKED:
            return
        (self._writes if is_write else self._loads).answer(ticket, back_at)
        self.last_reply_at = max(self.last_reply_at, back_at)
        for drain in self._drains:
            if ticket < (drain.writes_before if is_write else drain.loads_before):
                drain.unanswered -= 1
                drain.ends_at = max(drain.ends_at, back_at)
        self._end_drains()

    def release_when_drained(self, warp: Warp, op: MachineOp) -> None:
        """Let a held warp go once every access that the SM has made so far is complete."""
        earliest = max(self._own_events.now, self.last_reply_at)
        self._drains.append(_Drain(warp, op, self._loads, self._writes, earliest))
        self._end_drains()

    def _end_drains(self) -> None:
        while self._drains and not self._drains[0].unanswered:
            drain = self._drains.pop(0)
            # Only now have its loads read their flags, which may stand for later remote stores.
            ends_at = self.memory.egress.earliest_release(drain.ends_at, drain.op.is_system_wide)
            drain.warp.release(ends_at + drain.op.fence_latency)
