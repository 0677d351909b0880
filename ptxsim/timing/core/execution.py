"""The executor as the timing core uses it, at the speed of compiled code."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final, final

from librt.strings import read_i64_le, read_u32_le
from mypy_extensions import i64

from ptxsim.common.arrays import offset_of
from ptxsim.events.copies import Mbarrier, Woken
from ptxsim.events.records import PERFORMED
from ptxsim.functional.state.layouts import CONTEXT, FAULT, WARP
from ptxsim.functional.state.mbarrier_word import PHASE_BIT
from ptxsim.timing.core.lines import ALL_LANES, LINE_BITS

# To mypyc these would be Any, and boxed, if they were not declared.
_PC: Final[int] = offset_of(WARP, "pc")
_ACTIVE: Final[int] = offset_of(WARP, "active")
_LIVE: Final[int] = offset_of(WARP, "live")
_BLOCKED: Final[int] = offset_of(WARP, "blocked")
_INSTRUCTIONS: Final[int] = offset_of(CONTEXT, "instructions")
_RELEASED: Final[int] = offset_of(CONTEXT, "released")
_LOCAL_STRIDE: Final[int] = offset_of(CONTEXT, "local_stride")
_CLOCK: Final[int] = offset_of(CONTEXT, "clock")
_DATA: Final[int] = offset_of(CONTEXT, "data")
_PHASE_BIT: Final[int] = PHASE_BIT


@final
class Execution:
    """A warp is known by its slot, and to native code by its address."""

    def __init__(self, executor: Any, step: Callable[..., Any], start_cta: Callable[..., Any]) -> None:
        residents, log = executor.residents, executor.log
        self.step = step  # takes a warp's address and the PC of the last op to run; see functional/loops.py
        self.on_drain: Callable[[int, int], None] | None = None  # a debugger's; it takes a slot and such a PC
        self._executor: Final = executor
        self._start_cta = start_cta
        self._warps: Final[bytes] = residents.warp_arena.raw
        self._warps_start: i64 = residents.warp_arena.start
        self._warps_address: i64 = residents.warp_arena.address
        self._warp_bytes: i64 = residents.warp_bytes
        self._context: Final[bytes] = residents.context_arena.raw
        self._context_start: i64 = residents.context_arena.start
        self._context_address: Final[object] = residents.context_arena.address
        self._context_words: Final[Any] = residents.context_arena.array.view("i8").data
        self._shared: Final[bytes] = residents.shared_arena.raw
        self._shared_origin: i64 = residents.shared_arena.address - residents.shared_arena.start
        self._admitted: i64 = 0
        self.log_bytes: Final[bytes] = log.arena.raw
        self.log_start: i64 = log.arena.start
        self.is_logging: bool = bool(log.listeners)

    def start_cta(self, slot: i64, number: i64, sm: i64, first_hardware_warp: i64) -> None:
        if slot >= self._admitted:
            residents = self._executor.residents
            self._admitted = min(max(2 * slot, self._executor.launch.resident_blocks), residents.capacity)
            residents.admit(self._admitted)
        start = self._start_cta
        start(self._context_address, slot, number, sm, first_hardware_warp)

    def address_of(self, slot: i64) -> i64:
        return self._warps_address + slot * self._warp_bytes

    def finish_step(self, slot: i64, last_pc: i64, status: i64) -> None:
        """Attend to a step that has stopped, and run the rest of it."""
        executor, step = self._executor, self.step
        while status:
            executor.attend(executor.residents.warp(slot), status)
            status = step(self.address_of(slot), last_pc) if status >= FAULT else 0

    def await_grids(self, slot: i64, pc: i64) -> None:
        self._executor.dependencies.block(self._executor.residents.warp(slot), pc)

    def _of_warp(self, slot: i64, field: i64) -> i64:
        return i64(read_u32_le(self._warps, self._warps_start + slot * self._warp_bytes + field))

    def pc(self, slot: i64) -> i64:
        return self._of_warp(slot, _PC)

    def active(self, slot: i64) -> i64:
        return self._of_warp(slot, _ACTIVE)

    def live(self, slot: i64) -> i64:
        return self._of_warp(slot, _LIVE)

    def is_blocked(self, slot: i64) -> bool:
        return self._of_warp(slot, _BLOCKED) != 0

    def passing(self, slot: i64, guard: i64) -> i64:
        """The active lanes in which a machine op's guard holds."""
        flags: i64 = ALL_LANES
        if guard:
            flags = self._of_warp(slot, guard) if guard > 0 else ~self._of_warp(slot, -guard)
        return self.active(slot) & flags

    def instructions(self) -> i64:
        return read_i64_le(self._context, self._context_start + _INSTRUCTIONS)

    def released(self) -> i64:
        """A bit for each warp of its block that the last step let past a barrier."""
        return read_i64_le(self._context, self._context_start + _RELEASED)

    def local_stride(self) -> i64:
        return read_i64_le(self._context, self._context_start + _LOCAL_STRIDE)

    def data(self, size: i64) -> bytes:
        """The words that the last step writes."""
        start = self._context_start + _DATA
        return self._context[start : start + size]

    def phase_parity(self, address: i64) -> i64:
        """Of the mbarrier at an address of the host's."""
        return read_i64_le(self._shared, address - self._shared_origin) >> _PHASE_BIT & 1

    def set_clock(self, now: i64) -> None:
        self._context_words[_CLOCK // 8] = now

    def event_number(self, index: i64) -> int:
        flushed: int = self._executor.log.flushed
        return flushed + int(index)

    def log_woken(self, pc: int, slot: int, lanes: int, address: int, parity: int) -> None:
        residents = self._executor.residents
        cta_slot, offset = divmod(address - residents.shared_arena.address, residents.shared_stride)
        warp = residents.warp(slot)
        mbarrier = Mbarrier(warp.block + cta_slot - warp.cta_slot, offset)
        self._executor.log.describe(pc, warp.id, lanes, Woken(mbarrier, parity))

    def log_arrival(self, access: int, line: int) -> None:
        self._executor.log.append(PERFORMED, 0, 0, 0, access, line << LINE_BITS)
