"""What a launch that has paused holds: in its registers, its memory, its caches and its links."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

import numpy as np

from ptxsim.checks.cache_terms import CacheNames, Lanes, element_in
from ptxsim.checks.watch import Location, parse_element
from ptxsim.common.errors import Error, suggestion
from ptxsim.functional.backtraces import calls_of, holder_of, register_in, type_named_by
from ptxsim.functional.lanes import WARP_SIZE
from ptxsim.functional.naming import NamedArray, arrays_in, shared_array
from ptxsim.functional.residents import ResidentWarp
from ptxsim.functional.state.layouts import VACANT
from ptxsim.ir.control import Predication
from ptxsim.ir.memory_ops import MemoryOp
from ptxsim.ir.ops import Op
from ptxsim.timing.core.lines import SECTOR_BYTES
from ptxsim.timing.engine import TimedEngine
from ptxsim.timing.memory.cache_events import GROUP, OWN
from ptxsim.timing.memory.packets import StorePacket, WritePacket
from ptxsim.tools.debugger.stops import ThreadId


class Element(NamedTuple):
    name: str
    location: Location | None  # None in shared memory
    value: Callable[[], Any]  # the current one; None while its block is not running


class Holding(NamedTuple):
    """`value` is None for an atomic in flight, whose result is not known yet."""

    place: str
    value: Any
    remark: str = ""


class Inspection:
    def __init__(self, engine: TimedEngine) -> None:
        self._engine = engine
        self._launch = engine.launch
        self._executable = executable = engine.executor.executable
        self._arrays = arrays_in(engine.launch)
        self.has_ended = False
        # No cache corrects the result of a load that nothing uses, so it must not be shown.
        self._may_be_unserved = {r for op in executable.ops if _is_unused_load(op) for r in op.writes}
        self._unserved: set[tuple[int, int]] = set()  # by warp and register
        self.notable_pcs = {pc for pc, op in enumerate(executable.ops) if op.writes & self._may_be_unserved}

    def note_write(self, warp: ResidentWarp, op: Op) -> None:
        """It must hear of each op at one of `notable_pcs`."""
        for register in op.writes & self._may_be_unserved:
            (self._unserved.add if _is_unused_load(op) else self._unserved.discard)((warp.id, register))

    def lanes_at(self, warp: ResidentWarp, pc: int) -> int:
        """The active ones, less those that a predicated branch leads round the op."""
        op, lanes = self._executable.lowered[pc], int(warp.state["active"])
        if op.guard and (isinstance(op, Predication) or not self._executable.ops[pc].guard):
            at = self._executable.registers.offsets[op.guard.registers[0]]
            lanes &= int.from_bytes(warp.memory[at : at + 4].tobytes(), "little")
        return lanes

    def warp_of(self, thread: ThreadId) -> ResidentWarp | None:
        """While its block has a slot."""
        residents = self._engine.executor.residents
        numbers = residents.ctas["number"][: 0 if self.has_ended else residents.admitted]
        slots = np.flatnonzero((numbers == thread.block) & (numbers != VACANT)).tolist()
        return (
            residents.warp(slots[0] * self._launch.warps_per_block + thread.thread // WARP_SIZE)
            if slots
            else None
        )

    def whereabouts(self, thread: ThreadId) -> tuple[Op | None, str]:
        """Its next op, or the one that it waits at; and what keeps it from running, if anything does."""
        if not (warp := self.warp_of(thread)):
            return None, "has not started" if thread.block >= self._engine.blocks_started else "has exited"
        for position in self._engine.positions_in(warp):
            if position.lanes >> thread.lane & 1:
                return position.op, f"waits for {position.waits_for}" if position.waits_for else ""
        return None, "has exited"

    def stack(self, thread: ThreadId) -> list[Op]:
        """The innermost op first, and then each call."""
        op, warp = self.whereabouts(thread)[0], self.warp_of(thread)
        return [op, *calls_of(self._executable, warp.thread(thread.lane))] if op and warp else []

    def register(self, name: str, thread: ThreadId) -> Any:
        """A list, for a vector."""
        op, state = self.whereabouts(thread)
        if not (warp := self.warp_of(thread)):
            raise Error(f"{self._launch.name_thread(*thread)} {state}, so it has no registers")
        values = [self._value_in(name, register, warp, thread, op) for register in self._registers(name, op)]
        return values[0] if len(values) == 1 else values

    def _registers(self, name: str, at: Op | None) -> list[int]:
        """Of the scopes that declare it, the nearest before the op."""
        program = self._launch.program
        if name in program.specials:
            return [program.specials[name]]
        routines = [r for r in program.routines.values() if any(at in block.ops for block in r.blocks)]
        declared: dict[str, dict[int, list[int]]] = {}
        for (variable, own, _), register in sorted(
            (routines or [program.kernel])[0].registers.items(), key=lambda item: item[0][2]
        ):
            if variable:
                full = f"{variable.name}{own or 0}" if variable.copies else own
                declared.setdefault(full, {}).setdefault(variable.line, []).append(register)
        if name not in declared:
            raise Error(
                f"the code here uses no register {name}{suggestion(name, [*declared, *program.specials])}"
            )
        line = at.instruction.line if at else 0
        return declared[name][max((n for n in declared[name] if n <= line), default=min(declared[name]))]

    def _value_in(self, name: str, register: int, warp: ResidentWarp, thread: ThreadId, at: Op | None) -> Any:
        holder = holder_of(self._executable, warp.thread(thread.lane), register)
        writers = [op for op in self._executable.lowered if holder in op.writes]
        entry, timing = self._engine.schedule.entry_of(holder), self._engine.dispatcher.warp_in(warp.slot)
        if entry is not None and timing.scoreboard[entry]:
            raise Error(f"{name} awaits a load that is still in flight")
        if (warp.id, register) in self._unserved:
            raise Error(f"{name} is optimised away: nothing uses the load that wrote it")
        if not writers and not any(register in op.reads for op in self._executable.ops):
            raise Error(f"{name} is optimised away: its product was fused into an fma")
        if at and (
            moved := next(
                (
                    op
                    for op in self._rest_of_block(warp, at)
                    if op in writers and (holder != register or op.instruction.line < at.instruction.line)
                ),
                None,
            )
        ):
            raise Error(
                f"{name} is not there yet: the compiler has moved line {moved.instruction.line} further down"
            )
        data = register_in(self._executable, warp.thread(thread.lane), register)
        return data if isinstance(data, bool) else self._typed(data, register)

    def _rest_of_block(self, warp: ResidentWarp, at: Op) -> list[Op]:
        """As far as the same turn of an unrolled loop, and those before it."""
        pc, ops = int(warp.state["pc"]), self._executable.lowered
        end = min((start for start in self._executable.blocks if start > pc), default=len(ops))
        return [op for op in ops[pc:end] if op.turn <= ops[pc].turn] if self._executable.ops[pc] is at else []

    def _typed(self, data: bytes, register: int) -> Any:
        """Compilers declare registers as bits, so its type is that of the ops that use it."""
        users = [op for op in self._executable.ops if register in op.writes]
        users += [op for op in self._executable.ops if register in op.reads and op.is_pure]
        for op in users:
            type_ = (
                None
                if op.instruction.name.startswith(("cvt.", "set.")) and register in op.writes
                else type_named_by(op)
            )
            if type_ and type_.size == len(data) and type_.kind in "usf" and type_.count == 1:
                return np.frombuffer(data, type_.dtype)[0]
        return int.from_bytes(data, "little")

    def pointee(self, address: int) -> str | None:
        for buffer, array in reversed(self._arrays):
            if 0 <= (offset := address - buffer.base - array.start) <= buffer.size - array.start:
                return f"{array.name}[{offset // array.dtype.itemsize}]"
        return None

    def element(self, text: str, block: int, verb: str) -> Element:
        name, index = parse_element(text, verb)
        shared = [(array, size) for array, size in self._shared_arrays() if array.name == name]
        if not shared:
            location = Location.parse(text, self._arrays, verb)
            return Element(location.name, location, lambda: _current(location))
        array, size = shared[0]
        if index >= (length := size // array.dtype.itemsize):
            raise Error(f"cannot {verb} {text}: the length of {name} is {length:,}")

        def value() -> Any:
            warp = self.warp_of(ThreadId(block, 0))
            return warp and np.frombuffer(warp.shared, array.dtype, index + 1, array.start)[index]

        return Element(f"{name}[{index}]", None, value)

    def _shared_arrays(self) -> Iterator[tuple[NamedArray, int]]:
        launch = self._launch
        for variable, start in launch.program.static_shared.offsets.items():
            yield shared_array(launch, start, None), variable.size
        if launch.dynamic_shared:
            yield (
                shared_array(launch, launch.shared_size - launch.dynamic_shared, None),
                launch.dynamic_shared,
            )

    def holdings(self, location: Location) -> list[Holding]:
        current = _current(location)
        holdings = [Holding("L2", current)]
        if self.has_ended:
            return holdings
        names, copies = CacheNames(self._launch.program.machine.settings), {}
        for number, sm in sorted(self._engine.dispatcher.sms.items()):
            copies[names.cache(OWN, number)] = sm.l1.held(location.line, location.byte // SECTOR_BYTES)
            if sm.l1.group:
                copies[names.cache(GROUP, number)] = sm.l1.group.held(
                    location.line, location.byte // SECTOR_BYTES
                )
        for cache, line in copies.items():
            if line:
                value = element_in(line, location.byte, location.dtype)
                holdings.append(
                    Holding(cache, value, "differs from L2" * (value.tobytes() != current.tobytes()))
                )
        return holdings + [self._in_flight(write, location) for write in self._writes_to(location)]

    def _writes_to(self, location: Location) -> list[WritePacket]:
        span = slice(location.byte, location.byte + location.dtype.itemsize)
        writes = [event for event in self._engine.period.loop.pending() if isinstance(event, WritePacket)]
        writes = [w for w in writes if w.line == location.line and not w.has_arrived and any(w.mask()[span])]
        return sorted(writes, key=lambda write: write.arrives_at)

    def _in_flight(self, write: WritePacket, location: Location) -> Holding:
        request, value = write.request, None
        if isinstance(write, StorePacket):
            value = element_in(write.over(request.region.value(write.line)), location.byte, location.dtype)
        thread = request.warp * WARP_SIZE + Lanes.of(request, write.line).nearest(location.byte)
        who, line = self._launch.name_thread(request.block, thread), cast(Op, request.op).instruction.line
        due = write.arrives_at - self._engine.first_cycle
        return Holding(
            f"{write.event()} in flight", value, f"by {who} on line {line}; reaches L2 in cycle {due:,}"
        )


def _is_unused_load(op: Op) -> bool:
    return isinstance(op, MemoryOp) and op.space in ("global", "generic") and not op.is_wanted


def _current(location: Location) -> Any:
    return np.frombuffer(location.buffer.data, location.dtype, 1, location.offset)[0]
