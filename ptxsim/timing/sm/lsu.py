"""The load/store unit. It starts the accesses that an instruction has just logged on their way."""

from __future__ import annotations

from functools import partial
from typing import Final, final

from librt.strings import BytesWriter, read_i64_le, read_u32_le, write_i64_le
from mypy_extensions import i64

from ptxsim.common.arrays import offset_of
from ptxsim.events import records
from ptxsim.timing.core import machine_ops
from ptxsim.timing.core.coalescer import ABSENT, AccessPattern, lanes_of, sectors_of
from ptxsim.timing.core.in_flight import InFlight
from ptxsim.timing.core.lines import LANES, LINE_BITS, SECTOR_BYTES, count
from ptxsim.timing.core.stalls import BANK_CONFLICTS, SECTORS_ASKED, SECTORS_NEEDED, SLEEPING
from ptxsim.timing.core.sync_history import NO_LINE, Sync
from ptxsim.timing.core.tags import CONSTANT_LINE_BYTES
from ptxsim.timing.core.warp import Multiprocessor
from ptxsim.timing.memory.hierarchy import Hierarchy
from ptxsim.timing.memory.l1 import L1, Acquisition
from ptxsim.timing.memory.requests import LocalAccess, Read, Request, WarpWrite
from ptxsim.timing.sm.copies import CopyRead, Resumption, bulk_groups_of, landing_of, queue_of
from ptxsim.timing.sm.mbarriers import ArrivalAfterCopies, Mbarriers, SuspendedTest

_LONGEST_SLEEP_NS: Final = 1_000_000
_CYCLES_PER_CONFLICT: Final = 2
_NO_PARITY: Final = -1
_PLANE_BYTES: Final = 4 * LANES


def _field(name: str) -> int:
    return offset_of(records.EVENT, name)


_EVENT_BYTES: Final[int] = records.EVENT.itemsize
_HEAD_BYTES: Final[int] = records.HEAD.itemsize
_COUNT: Final[int] = offset_of(records.HEAD, "count")
_FIRST: Final[int] = offset_of(records.HEAD, "first_of_step")
_KIND: Final = _field("kind")
_PC: Final = _field("pc")
_LANES: Final = _field("lanes")
_SPACE: Final = _field("space")
_SIZE: Final = _field("size")
_FLAGS: Final = _field("flags")
_BASE: Final = _field("base")
_HOST: Final = _field("host")
_DETAIL: Final = _field("detail")
_OFFSETS: Final = _field("offsets")
_VALUES: Final = _field("values")


@final
class LSU:
    """Shared, local and constant memory have been accessed already, so only their time is left to find."""

    def __init__(self, memory: Hierarchy, sm: Multiprocessor, l1: L1, mbarriers: Mbarriers) -> None:
        self._sm: Final = sm
        self._l1: Final = l1
        self._mbarriers: Final = mbarriers
        self._memory: Final = memory
        grid = memory.grid
        self._grid: Final = grid
        self._counters: Final = sm.counters
        self._log: Final[bytes] = grid.executor.log_bytes
        self._log_start: i64 = grid.executor.log_start
        self._coalescer: Final = grid.coalescer

    def start(self, flight: InFlight, now: i64) -> None:
        log, op, start = self._log, flight.op, self._log_start
        first, end = read_i64_le(log, start + _FIRST), read_i64_le(log, start + _COUNT)
        for index in range(first, end):
            at = start + _HEAD_BYTES + index * _EVENT_BYTES
            kind, lanes = self._word(at + _KIND), self._word(at + _LANES)
            line: i64 = NO_LINE
            if kind == records.ACCESS and self._word(at + _PC) == op.last_pc:
                line = self._access(flight, at, index, lanes, now)
                is_remembered = line != NO_LINE
            elif kind == records.NOTICE:
                self._notice(flight, read_i64_le(log, at + _DETAIL), now)
                is_remembered = op.kind == machine_ops.FENCE
            elif kind == records.ARRIVAL:
                self._sm.arrive(flight.warp, now)
                is_remembered = True
            else:
                continue
            if op.invalidates and flight.sequel is None:
                flight.sequel = Acquisition(self._l1, flight.warp, op, lanes)
            if op.synchronises and is_remembered:
                _remember(flight, lanes, line)

    def _word(self, at: i64) -> i64:
        return i64(read_u32_le(self._log, at))

    def _notice(self, flight: InFlight, amount: i64, now: i64) -> None:
        warp, kind = flight.warp, flight.op.kind
        if kind == machine_ops.SLEEP:
            warp.delay(now + min(amount, _LONGEST_SLEEP_NS) * self._grid.clock_mhz // 1000, SLEEPING)
        elif kind == machine_ops.COMMIT_COPIES:
            queue_of(warp).commit()
        elif kind == machine_ops.WAIT_FOR_COPIES:
            queue_of(warp).wait(amount, Resumption(warp), now)
        elif kind == machine_ops.COMMIT_BULK:
            bulk_groups_of(warp).commit()
        elif kind == machine_ops.WAIT_FOR_BULK:
            bulk_groups_of(warp).writes.wait(amount, Resumption(warp), now)
        elif kind == machine_ops.WAIT_FOR_BULK_READS:
            bulk_groups_of(warp).reads.wait(amount, Resumption(warp), now)

    def _access(self, flight: InFlight, at: i64, index: i64, lanes: i64, now: i64) -> i64:
        """Return its first line, if it is in global memory."""
        op, space, size = flight.op, self._word(at + _SPACE), self._word(at + _SIZE)
        if space == records.LOCAL:
            if op.is_in_memory:
                self._local(flight, at, lanes, size, now)
            return NO_LINE
        if space == records.SHARED and op.kind == machine_ops.COPY:
            self._copy_destination(flight, at, lanes, size, now)
            return NO_LINE
        op.pattern = pattern = self._coalescer.find(op.pattern, lanes, size, self._log, at + _OFFSETS)
        base = self._coalescer.base
        if space == records.GLOBAL:
            return self._global(flight, at, index, pattern, base, now)
        if op.kind >= machine_ops.PHASE_UPDATE:
            self._mbarrier(flight, at, pattern, read_i64_le(self._log, at + _HOST) + base, now)
        elif space == records.SHARED:
            self._shared(flight, pattern, self._word(at + _FLAGS), now)
        elif op.kind != machine_ops.COPY:
            self._constant(flight, pattern, read_i64_le(self._log, at + _BASE) + base, now)
        return NO_LINE

    def _global(
        self, flight: InFlight, at: i64, index: i64, pattern: AccessPattern, base: i64, now: i64
    ) -> i64:
        sm, op, grid = self._sm, flight.op, self._grid
        region = self._memory.region_at(read_i64_le(self._log, at + _BASE))
        first_line = region.first_line + (base >> LINE_BITS)
        request: Request
        if op.kind == machine_ops.STORE or op.kind == machine_ops.ATOMIC:
            request = WarpWrite(flight, region, pattern, first_line, grid.executor.data(op.data_bytes))
        else:
            request = read = (
                CopyRead(flight, region, pattern, first_line, op.policy)
                if op.kind == machine_ops.COPY
                else Read(flight, region, pattern, first_line, op.policy)
            )
            if self._word(at + _FLAGS) & records.PARTIAL:
                read.used = self._log[at + _VALUES : at + _VALUES + _PLANE_BYTES]
        if grid.executor.is_logging and op.is_strong:
            request.on_arrival = partial(grid.executor.log_arrival, grid.executor.event_number(index))
        self._pass_through_l1(flight, request, now)
        may_synchronise = op.is_strong and not op.invalidates and len(op.serves) > 0
        if may_synchronise and flight.sequel is None and self._l1.follows_relay(request):
            flight.sequel = Acquisition(self._l1, flight.warp, op, pattern.lanes)
        if op.kind == machine_ops.STORE:
            self._counters.store_requests += 1
        elif op.kind != machine_ops.ATOMIC:
            self._counters.load_requests += 1
            flight.finishes_at(sm.return_bus.reserve(now, pattern.size) + self._l1.latency)
        return first_line + pattern.parts()[0]

    def _pass_through_l1(self, flight: InFlight, request: Request, now: i64) -> None:
        """The coalescer has cut it into a part for each line."""
        l1, op, pattern = self._l1, flight.op, request.pattern
        parts = pattern.parts()
        cycle = l1.look_up(pattern, len(parts) // 2, now)
        sectors: i64 = 0
        for index in range(0, len(parts), 2):
            line, part = request.first_line + parts[index], parts[index + 1]
            sectors += count(sectors_of(part))
            if isinstance(request, WarpWrite):
                if op.kind == machine_ops.STORE:
                    l1.store(request, flight, line, part, cycle)
                else:
                    l1.atomic(request, flight, line, part, _turns(op, pattern, part), cycle)
            elif isinstance(request, LocalAccess) and op.kind == machine_ops.STORE:
                l1.spill(request, line, sectors_of(part), cycle)
            elif isinstance(request, Read):
                l1.load(request, flight, line, sectors_of(part), cycle)
        if isinstance(request, LocalAccess):
            self._counters.local_sectors += sectors
        needed = (pattern.threads * pattern.size + SECTOR_BYTES - 1) // SECTOR_BYTES
        self._grid.pc_counters[op.counters_at + SECTORS_ASKED] += sectors
        self._grid.pc_counters[op.counters_at + SECTORS_NEEDED] += min(needed, sectors)

    def _local(self, flight: InFlight, at: i64, lanes: i64, size: i64, now: i64) -> None:
        """The GPU interleaves the lanes' local memory, so that their accesses to one variable coalesce."""
        op, word, offsets = flight.op, max(size, 4), BytesWriter()
        start = flight.warp.slot * self._grid.executor.local_stride()
        for lane in range(LANES):
            own = read_i64_le(self._log, at + _OFFSETS + 8 * lane) if lanes >> lane & 1 else 0
            write_i64_le(offsets, (start + (own & -word)) * LANES + lane * word)
        op.pattern = self._coalescer.find(op.pattern, lanes, size, offsets.getvalue(), 0)
        region, policy = self._memory.local_region, self._memory.local_policy
        first_line = region.first_line + (self._coalescer.base >> LINE_BITS)
        self._pass_through_l1(flight, LocalAccess(flight, region, op.pattern, first_line, policy), now)

    def _shared(self, flight: InFlight, pattern: AccessPattern, flags: i64, now: i64) -> None:
        sm, op, counters = self._sm, flight.op, self._counters
        wavefronts = pattern.rounds() if op.kind == machine_ops.ATOMIC else pattern.shared_wavefronts()
        start = sm.data_stage.reserve(now, wavefronts)
        flight.finishes_at(start + sm.shared_latency + _CYCLES_PER_CONFLICT * (wavefronts - 1))
        conflicts = max(wavefronts - pattern.fewest_wavefronts() * op.width, 0)
        self._grid.pc_counters[op.counters_at + BANK_CONFLICTS] += conflicts
        if op.kind == machine_ops.LOAD:
            counters.shared_load_wavefronts += wavefronts
            counters.shared_load_conflicts += conflicts
            flight.finishes_at(sm.return_bus.reserve(now, pattern.size * op.width) + sm.shared_latency)
        else:
            counters.shared_store_wavefronts += wavefronts
            counters.shared_store_conflicts += conflicts
        if op.kind == machine_ops.ATOMIC:  # each round reads, and then writes
            sm.data_stage.reserve(now, wavefronts)
        if flags & records.REMOTE:
            self._cross(flight, pattern, now)

    def _mbarrier(self, flight: InFlight, at: i64, pattern: AccessPattern, base: i64, now: i64) -> None:
        sm, warp, kind, grid = self._sm, flight.warp, flight.op.kind, self._grid
        is_remote = self._word(at + _FLAGS) & records.REMOTE != 0
        parity = self._awaited_parity(at, pattern) if kind == machine_ops.TRY_WAIT else _NO_PARITY
        if parity != _NO_PARITY:
            is_whole_warp = pattern.lanes == grid.executor.live(warp.slot)
            self._mbarriers.suspend(
                SuspendedTest(self._grid.executor, flight, pattern, base, parity), is_whole_warp
            )
        elif kind == machine_ops.ARRIVAL_AFTER_COPIES:
            arrival = ArrivalAfterCopies(
                self._mbarriers, flight, pattern, base, grid.executor.data(flight.op.data_bytes)
            )
            queue_of(warp).when_landed(queue_of(warp).issued, arrival, now)
        else:
            flight.finishes_at(sm.data_stage.reserve(now, 1) + sm.shared_latency)
        if kind == machine_ops.PHASE_UPDATE:
            self._mbarriers.note_updates(pattern, base, now + (sm.cluster_latency if is_remote else 0))
        if is_remote:
            self._cross(flight, pattern, now)

    def _awaited_parity(self, at: i64, pattern: AccessPattern) -> i64:
        """That of the phase under way, if a test's lanes all failed at one mbarrier."""
        parity: i64 = _NO_PARITY
        for lane in range(LANES if pattern.end - pattern.start == pattern.size else 0):
            if pattern.lanes >> lane & 1:
                parity = self._word(at + _VALUES + 4 * lane)
                if parity != self._word(at + _VALUES + _PLANE_BYTES + 4 * lane):
                    return _NO_PARITY
        return parity

    def _cross(self, flight: InFlight, pattern: AccessPattern, now: i64) -> None:
        """The trip to the shared memory of another block."""
        sm, sectors = self._sm, (pattern.threads * pattern.size + SECTOR_BYTES - 1) // SECTOR_BYTES
        flight.finishes_at(sm.cluster_link.reserve(now, sectors) + 2 * sm.cluster_latency + sm.shared_latency)

    def _constant(self, flight: InFlight, pattern: AccessPattern, base: i64, now: i64) -> None:
        """The constant cache serves one address at a time."""
        sm, op = self._sm, flight.op
        addresses = {base + offset for offset in pattern.offsets if offset != ABSENT}
        replays = (len(addresses) - 1) * op.interval
        self._counters.constant_requests += len(addresses)
        flight.warp.sub_core.occupy(op.pipe, now + replays)
        for line in sorted({address // CONSTANT_LINE_BYTES for address in addresses}):
            flight.finishes_at(sm.constants.fetch(line, now) + op.latency + replays)

    def _copy_destination(self, flight: InFlight, at: i64, lanes: i64, size: i64, now: i64) -> None:
        """It is written when the copy lands. Zeros and constants pass no cache, but take as long as a hit."""
        landing, grid = landing_of(flight), self._grid
        landing.pattern = self._coalescer.find(grid.last_destination, lanes, size, self._log, at + _OFFSETS)
        landing.address = read_i64_le(self._log, at + _HOST) + self._coalescer.base
        landing.words, grid.last_destination = grid.executor.data(flight.op.data_bytes), landing.pattern
        flight.finishes_at(now + self._l1.latency)


def _turns(op: machine_ops.MachineOp, pattern: AccessPattern, part: i64) -> i64:
    """Lanes that share a word take turns, but ptxas merges a warp's integer sums into one word."""
    if op.is_integer_sum and pattern.end - pattern.start == pattern.size:
        return 1
    return pattern.most_on_one_word(lanes_of(part))


def _remember(flight: InFlight, lanes: i64, line: i64) -> None:
    block, op = flight.warp.block, flight.op.ir_op
    sync = block.syncs.get(op)
    if sync is None:
        sync = block.syncs[op] = Sync(op, block.number, flight.issued_at)
    sync.issued_at, sync.performed_at = flight.issued_at, flight.performed_at
    sync.warp, sync.lanes, sync.line = flight.warp.number, lanes, line
