"""Reports loads that a private cache served with bytes which have since changed in L2."""

import textwrap
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from ptxsim.checks.cache_terms import CacheNames, Lanes, element_in, is_number
from ptxsim.checks.places import Place
from ptxsim.checks.stale_causes import Diagnosis, Handoff, early_start, fault_of_load, op_of
from ptxsim.checks.wording import Wording
from ptxsim.common.errors import printable
from ptxsim.common.results import Finding
from ptxsim.config.settings import Settings
from ptxsim.functional.lanes import WARP_SIZE, first_lane
from ptxsim.functional.launch import Launch
from ptxsim.functional.memory.buffers import BYTE, Buffer
from ptxsim.ir.memory_ops import Atomic, Load, Store
from ptxsim.ir.ops import Op
from ptxsim.ptx.languages import Reach
from ptxsim.ptx.sources import quote_source
from ptxsim.timing.core.lines import LINE_BITS, SECTOR_BYTES
from ptxsim.timing.core.sync_history import Sync
from ptxsim.timing.memory.cache_events import GROUP, StaleHit
from ptxsim.timing.memory.packets import WritePacket
from ptxsim.timing.memory.requests import Request

_WIDTH = 110
_INDENT = " " * 7


class _Event(NamedTuple):
    launch: Launch
    cycle: int
    op: Op
    block: int
    thread: int
    sm: int
    role: str

    @classmethod
    def of(cls, launch: Launch, role: str, request: Request, lane: int, cycle: int) -> "_Event":
        return cls(
            launch,
            cycle,
            _requesting_op(request),
            request.block,
            request.warp * WARP_SIZE + lane,
            request.sm,
            role,
        )

    @classmethod
    def of_sync(cls, launch: Launch, sync: Sync, sm: int, now: int) -> "_Event":
        cycle = sync.performed_at if sync.performed_at <= now else sync.issued_at
        op, thread = op_of(sync), sync.warp * WARP_SIZE + first_lane(sync.lanes)
        is_in_l2 = isinstance(op, Store | Atomic) or (isinstance(op, Load) and op.ordering.leaves_sm)
        return cls(launch, cycle, op, sync.block, thread, sm, "signal" if is_in_l2 else "sync")


def _requesting_op(request: Request) -> Op:
    return cast(Op, request.op)


def _besides(request: Request, syncs: Iterable[Sync]) -> list[Sync]:
    return [sync for sync in syncs if sync.op is not _requesting_op(request)]


def _launch_of(write: WritePacket) -> Launch:
    return cast(Launch, write.port.memory.grid.launch)


def _line_of(launch: Launch, op: Op) -> str | int:
    """Of the source if that is known, since unrolling makes many PTX lines of one."""
    return launch.program.module.source_of(op.instruction) or op.instruction.line


class StaleReads:
    """One finding for each pair of lines, a load and a store that it missed, with the first case in full."""

    def __init__(self, launch: Launch, settings: Settings) -> None:
        self._launch = launch
        self._names = CacheNames(settings)
        self.on_finding: Callable[[Finding], None] | None = None
        self.first_cycle = 0  # of its launch, in the event queue
        self._by_lines: dict[tuple[str | int, str | int | None], Finding] = {}

    def findings(self) -> list[Finding]:
        return list(self._by_lines.values())

    def of_load(self, load: Op) -> Finding | None:
        return next(
            (f for (line, _), f in self._by_lines.items() if line == _line_of(self._launch, load)), None
        )

    def on_hit(self, hit: StaleHit) -> None:
        lanes = Lanes.of(hit.request, hit.line)
        changed = np.frombuffer(hit.seen, BYTE) != np.frombuffer(hit.current, BYTE)
        used_bytes = _requesting_op(hit.request).instruction.used_bytes
        unexplained = changed[lanes.spans] & [bool(used_bytes >> n & 1) for n in range(lanes.spans.shape[1])]
        outside = [None] * hit.request.region.has_outside_writes  # stands for the host, and for copies
        for write in (*reversed(hit.missed), *outside):
            missed = unexplained & (np.frombuffer(write.mask(), BYTE)[lanes.spans] != 0 if write else True)
            readers = missed.any(axis=1)
            if not readers.any():
                continue
            unexplained &= ~readers[:, None]
            stored_on = _line_of(_launch_of(write), _requesting_op(write.request)) if write else None
            if (
                pair := (_line_of(self._launch, _requesting_op(hit.request)), stored_on)
            ) not in self._by_lines:
                lane, byte = lanes.numbers[readers.argmax()], lanes.spans[missed][0]
                self._by_lines[pair] = self._explain(hit, int(lane), int(byte), write)
                if self.on_finding:
                    self.on_finding(self._by_lines[pair])
            self._by_lines[pair].count += int(readers.sum())

    def _explain(self, hit: StaleHit, lane: int, byte: int, write: WritePacket | None) -> Finding:
        reader, loader, names = hit.request, hit.loaded_by[byte // SECTOR_BYTES], self._names
        buffer = cast(Buffer, reader.region.buffer)
        offset, sm = (hit.line << LINE_BITS) - buffer.base + byte, reader.sm
        place = Place.of(self._launch, buffer, offset, reader.block, _requesting_op(reader))
        if not is_number(dtype := place.dtype):
            place, dtype = replace(place, index=offset), BYTE
        seen, current = (element_in(data, byte, dtype) for data in (hit.seen, hit.current))

        def event_of(launch: Launch, role: str, request: Request, cycle: int) -> _Event:
            return _Event.of(launch, role, request, Lanes.of(request, hit.line).nearest(byte), cycle)

        load = _Event.of(self._launch, "load", reader, lane, reader.issued_at)
        store = event_of(_launch_of(write), "store", write.request, write.arrives_at) if write else None
        fill = loader and event_of(self._launch, "fill", loader, loader.issued_at)
        diagnosis = self._diagnose(hit, write, fill.cycle if fill else 0)

        came_by_group = loader is not None and loader.sm != sm
        cache = names.cache(GROUP if came_by_group else hit.level, sm)
        story = [(fill, f"loads the line into the {cache}")] if fill else []
        story += [(store, f"writes the new value to L2, from SM {store.sm}")] if store else []
        for sync, remark in diagnosis.remarks:
            actor = store if store and sync not in hit.syncs.values() else load
            story.append((_Event.of_sync(actor.launch, sync, actor.sm, load.cycle), remark))
        story.sort(key=lambda step: step[0].cycle)
        story.append((load, f"hits the old copy in the {names.cache(hit.level, sm)}"))
        steps = [] if fill else [f"the {cache} starts warm, with a copy of the line"]
        steps += [self._step(event, remark) for event, remark in story]
        if not store:
            writer = "the host or a copy" if buffer.is_shared_with_host else "a copy or a fill"
            steps.insert(1, f"later, {writer} writes the new value")

        headline = (
            f"{self._launch.name_thread(load.block, load.thread)} read {place} = {seen!s} "
            f"from its {names.level(hit.level)}, but the current value is {current!s}"
        )
        lines = [headline, *(f"  {number}. {step}" for number, step in enumerate(steps, 1))]
        lines += [_paragraph("cause", diagnosis.cause), _paragraph("help", diagnosis.fix)]
        details = self._details(load) | {
            "buffer": place.name,
            "index": place.index,
            "value": seen.item(),
            "current": current.item(),
            "store": self._details(store) if store else None,
            "fill": self._details(fill) if fill else None,
            "cache": cache,
            "steps": [self._step_details(event, remark) for event, remark in story],
            "cause": diagnosis.cause,
            "help": diagnosis.fix,
        }
        return Finding("stale-read", "\n".join(lines), details, count=0)

    def _diagnose(self, hit: StaleHit, write: WritePacket | None, filled_at: int) -> Diagnosis:
        launch, load = self._launch, hit.request
        writer = _launch_of(write) if write else launch
        reach = Reach.GPU if write and writer.memory is launch.memory else Reach.SYSTEM
        if writer.operation.number <= launch.operation.before_end.get(writer.operation.timeline, 0):
            return early_start(launch.program, _requesting_op(load))
        if diagnosis := fault_of_load(launch.program, _requesting_op(load), reach):
            return diagnosis
        words = launch.program.analysis(Wording), writer.program.analysis(Wording)
        readers = _besides(load, hit.syncs.values())
        if not write:
            handoff = Handoff(words, reach, readers, [], filled_at, 0)
            return handoff.diagnose_reader(load.warp, self._names.private)
        writers = _besides(write.request, write.syncs.values())
        handoff = Handoff(words, reach, readers, writers, filled_at, write.request.issued_at)
        return handoff.diagnose(load.warp, self._names.private)

    def _who(self, event: _Event) -> str:
        thread, operation = event.launch.name_thread(event.block, event.thread), event.launch.operation
        return thread if event.launch is self._launch else f"{thread} of {operation}"

    def _step(self, event: _Event, remark: str) -> str:
        module, instruction = event.launch.program.module, event.op.instruction
        file = printable(Path(module.path).name)
        code = f"{_INDENT}{file}:{instruction.line}  {module.quote(instruction.line)}"
        source = module.source_of(instruction)
        if (own := module.own_line(instruction)) and (text := quote_source(module, own)):
            code, source = f"{_INDENT}{own}  {text}", None
        code = code if len(code) <= _WIDTH else f"{code[: _WIDTH - 3]}..."
        if source:
            fits = len(code) + len(source) + 4 <= _WIDTH
            code += f"  ({source})" if fits else f"\n{_INDENT}({source})"
        return f"cycle {event.cycle - self.first_cycle}: {self._who(event)} {remark}\n{code}"

    def _details(self, event: _Event) -> dict[str, Any]:
        place = event.launch.identify(event.op, event.block, event.thread)
        return place | {"sm": event.sm, "cycle": event.cycle - self.first_cycle}

    def _step_details(self, event: _Event, remark: str) -> dict[str, Any]:
        return self._details(event) | {
            "role": event.role,
            "message": f"{self._who(event)} {remark}",
            "text": event.launch.program.module.quote(event.op.instruction.line),
        }


def _paragraph(label: str, text: str) -> str:
    """Each clause that follows "; and" starts a line."""
    first, *others = text.split("; and ")
    indent = " " * (len(label) + 4)
    clauses = [f"  {label}: {first}", *(f"{indent}and {clause}" for clause in others)]
    return "\n".join(textwrap.fill(clause, _WIDTH, subsequent_indent=indent) for clause in clauses)
