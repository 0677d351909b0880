"""The one executor. Native code runs a warp's ops, and returns here when it needs Python."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from ptxsim.common.arena import Arena
from ptxsim.common.arrays import Array
from ptxsim.events.log import Listener, Log
from ptxsim.events.records import WRITES
from ptxsim.functional.codegen import handlers
from ptxsim.functional.codegen.executable import Executable
from ptxsim.functional.dependencies import GridDependencies
from ptxsim.functional.faults import buffer_of, stray_access
from ptxsim.functional.lanes import WARP_SIZE, lanes_in
from ptxsim.functional.launch import Fault, Launch
from ptxsim.functional.memory import access
from ptxsim.functional.native.builtins import builtin
from ptxsim.functional.native.lanes import Lanes
from ptxsim.functional.native.linker import addresses_of
from ptxsim.functional.native.recipes import Recipe
from ptxsim.functional.native.statements import call, finish
from ptxsim.functional.residents import Residents, ResidentWarp
from ptxsim.functional.state import calls, layouts
from ptxsim.functional.state.simt import choose, go_on, send
from ptxsim.functional.state.warp import Warp
from ptxsim.ir.calls import Call, signature_problem
from ptxsim.ir.convergence import ConvergenceBarrier
from ptxsim.ir.ops import Op

Unit = TypeVar("Unit")


def _invoke(function: Lanes, warp: Lanes, fields: Lanes, lanes: Lanes) -> None:
    finish(call(function, warp, fields, lanes))


def _choose_again(address: Lanes) -> None:
    warp = Warp(address)
    send(warp, warp.state.active, warp.state.pc)
    go_on(warp)


class Inspector(Listener):
    """A check that runs in step with the kernel, by putting native functions of its own in the context."""

    def attach(self, executor: "Executor") -> None:
        raise NotImplementedError

    def attend(self, warp: ResidentWarp) -> None:
        """One of those functions has stopped for it."""
        raise NotImplementedError


class Executor:
    def __init__(self, launch: Launch, executable: Executable, capacity: int, arena: type[Arena]) -> None:
        self.launch = launch
        self.executable = executable
        self.code: Array = executable.code  # what the loops run, which an inspector may replace
        self.residents = Residents(launch, executable, capacity, arena)
        self.context = self.residents.context
        self.log = Log(executable.ops, launch.listeners)
        self.exchange: Array = self.context["exchange"].reshape(-1, WARP_SIZE)
        self.on_exit: list[Callable[[ResidentWarp], None]] = []
        self.host_calls = 0
        self.units: dict[type, Any] = {}
        self._staging = np.empty(executable.linkage.staging_bytes, np.uint8)
        shared = addresses_of([Recipe(access.access, (None,), access.ARITY), Recipe(choose, (), 1)])
        self.residents.set(
            **dict(zip(("access", "choose"), shared, strict=True)),
            code=executable.code.ctypes.data,
            entry_pc=executable.pcs[executable.program.kernel.entry],
            linkage=executable.tables.ctypes.data,
            staging=self._staging.ctypes.data,
            log=self.log.arena.address,
            is_logging=bool(launch.listeners),
            logs_paths=any(listener.follows_paths for listener in launch.listeners),
            is_recording=bool(launch.listeners),
        )
        self.dependencies = GridDependencies(launch, self.residents)
        self._find_regions()
        launch.memory.space.on_tables_moved.append(self._find_regions)
        for name, buffer in (("parameters", launch.parameters), ("constants", launch.program.constants)):
            fields = {name: buffer.host_address, f"{name}_size": buffer.size, f"{name}_base": buffer.base}
            self.residents.set(**fields)
        self._inspector = next((each for each in launch.listeners if isinstance(each, Inspector)), None)
        if self._inspector:
            self._inspector.attach(self)

    def _find_regions(self) -> None:
        space = self.launch.memory.space
        regions = space.table_of(self.launch.memory.gpu)
        self.residents.set(
            regions=regions.ctypes.data, region_count=len(regions), aliases=space.aliases.address
        )

    @property
    def warp_instructions(self) -> int:
        return int(self.context["instructions"])

    def unit(self, kind: type[Unit]) -> Unit:
        """The launch's TMA engine or the like, made from the executor. Timed mode puts its own in `units`."""
        if kind not in self.units:
            self.units[kind] = cast(Callable[["Executor"], Unit], kind)(self)
        return cast(Unit, self.units[kind])

    def watch_exits(self, tell: Callable[[ResidentWarp], None]) -> None:
        self.on_exit.append(tell)
        self.context["stops_at_exits"] = 1

    def close(self) -> None:
        """The units refer back to it, and nothing collects cycles during a launch."""
        self.launch.memory.space.on_tables_moved.remove(self._find_regions)
        self.log.flush()
        self.units.clear()
        self.on_exit.clear()

    def attend(self, warp: ResidentWarp, status: int) -> None:
        """Do what a handler has stopped for. From FAULT on, the op has then to run again."""
        self.host_calls += 1
        if status == layouts.HOST:
            self._run_host_part(warp, int(self.context["stop_pc"]), int(self.context["stop_lanes"]))
        elif status == layouts.PARKED:
            self._gather_parked(warp)
        elif status == layouts.EXITED:
            for tell in self.on_exit:
                tell(warp)
        elif status == layouts.LOG_FULL:
            self.log.flush()
        elif status == layouts.STACK_FULL:
            needed, which = self.context["numbers"][:2].tolist()
            self.residents.grow_stacks(needed, is_link_stack=bool(which))
        elif status == layouts.AWAITS_GRIDS:
            self.dependencies.block(warp, int(warp.state["pc"]))
        elif status == layouts.TRIGGERS:
            self.dependencies.trigger(warp)
        elif status == layouts.STRAY:
            self._open_or_refuse(warp)
        elif status == layouts.FOR_INSPECTOR and self._inspector:
            self._inspector.attend(warp)
        else:
            raise self._fault(warp)

    def _op_of(self, warp: ResidentWarp) -> Op:
        return self.executable.ops[int(warp.state["pc"])]

    def _run_host_part(self, warp: ResidentWarp, pc: int, lanes: int) -> None:
        op = self.executable.ops[pc]
        assert op.host
        if (results := op.host(self, warp, pc, lanes, self.exchange)) is not None:
            self.deliver(warp, pc, lanes, results)

    def deliver(self, warp: ResidentWarp, pc: int, lanes: int, results: Sequence[Any]) -> None:
        """Write an op's target. `results` has the bits for each of its registers."""
        for row, result in enumerate(results):
            self.exchange[row] = result
        self.invoke(warp, pc, lanes, handlers.host_receiver, self.executable.signatures[pc].target)

    def invoke(
        self, warp: ResidentWarp, pc: int, lanes: int, function: Callable[..., None], *parameters: object
    ) -> int:
        entry, fields = (
            self.executable.entry_point(function, *parameters),
            int(self.executable.code["fields"][pc]),
        )
        return int(builtin(_invoke, (int,) * 4)(entry, warp.address, fields, lanes))

    def _open_or_refuse(self, warp: ResidentWarp) -> None:
        event = self.log.events[self.log.head["count"]]
        buffer = buffer_of(self.launch, event)
        if not (event["flags"] & WRITES and buffer and not buffer.is_read_only and not buffer.undo_log):
            raise stray_access(self.launch, warp, self._op_of(warp), event, self.context["data"])
        self.launch.memory.space.open_for_writing(buffer)

    def _fault(self, warp: ResidentWarp) -> Fault:
        op, numbers = self._op_of(warp), self.context["numbers"].view(np.uint64).tolist()
        kind, _, problem = ctypes.string_at(int(self.context["message"])).decode().partition(" ")
        if kind == calls.TOO_DEEP:
            callee = next(r for r, table in self.executable.linkage.callees.items() if table == numbers[0])
            kind, problem = (
                "trap",
                f"calls {callee.function.name} past the call depth limit of {calls.MAX_CALL_DEPTH}",
            )
        elif kind == calls.NO_FUNCTION:
            kind, problem = "trap", self._bad_pointer(cast(Call, op), numbers[0])
        else:
            problem = problem.format(*numbers, op=op, launch=self.launch)
        return warp.fault(kind, op, int(self.context["guilty_lane"]), problem)

    def _bad_pointer(self, op: Call, pointer: int) -> str:
        if callee := self.launch.program.routine_at.get(pointer):
            problem = signature_problem(callee, op.arguments, op.results)
            return f"calls through a pointer of the wrong type: {problem}"
        return f"calls address {pointer:#x}, which is no function of this module"

    def parked_groups(self, warp: ResidentWarp) -> dict[tuple[object, int], dict[int, int]]:
        """By the key of their barrier and their member mask, the parked lanes at each PC."""
        groups: dict[tuple[object, int], dict[int, int]] = {}
        parked, pcs = lanes_in(int(warp.state["parked"])), warp.state["lane_pcs"].tolist()
        for pc in sorted({pcs[lane] for lane in parked}):
            lanes = [lane for lane in parked if pcs[lane] == pc]
            self._deposit(warp, pc, sum(1 << lane for lane in lanes))
            key, members = cast(ConvergenceBarrier, self.executable.ops[pc]).key, self.exchange[0].tolist()
            for lane in lanes:
                places = groups.setdefault((key, members[lane]), {})
                places[pc] = places.get(pc, 0) | 1 << lane
        return groups

    def _deposit(self, warp: ResidentWarp, pc: int, lanes: int) -> None:
        self.invoke(warp, pc, lanes, handlers.depositor, self.executable.signatures[pc])

    def _gather_parked(self, warp: ResidentWarp) -> None:
        """Open the convergence barriers whose lanes have all come, though to different instructions."""
        for (_, members), places in self.parked_groups(warp).items():
            if not members & int(warp.state["live"]) & ~sum(places.values()):
                self._conclude(warp, places)
                builtin(_choose_again, (int,))(warp.address)

    def _conclude(self, warp: ResidentWarp, places: dict[int, int]) -> None:
        running_at, present, ops = int(warp.state["pc"]), sum(places.values()), self.executable.ops
        self.exchange[:4] = 0
        for pc, lanes in places.items():
            self._deposit(warp, pc, lanes)
        first = next(iter(places))
        other = next((pc for pc in places if ops[pc] is not ops[first]), -1)
        for pc, lanes in places.items():
            warp.state["pc"] = pc
            self.context["stop_lanes"] = present if pc == first or ops[pc].writes else 0
            self.context["other_pc"] = other % (1 << 64) if pc == first else (1 << 64) - 1
            while status := self.invoke(warp, pc, lanes, handlers.concluder, self.executable.signatures[pc]):
                self.attend(warp, status)
                if status == layouts.HOST:
                    break
        warp.state["pc"] = running_at
