"""Reports loads that an L1 served with bytes which have since changed in L2."""

from typing import Any, NamedTuple, cast

import numpy as np

from ptxsim.functional.lanes import WARP_SIZE
from ptxsim.functional.launch import Launch
from ptxsim.functional.memory import BYTE
from ptxsim.functional.memory_ops import Load, MemoryOp
from ptxsim.functional.ops import Op
from ptxsim.functional.spaces import Access
from ptxsim.ptx.types import Array
from ptxsim.results import Finding
from ptxsim.timing.core.interconnect import WritePacket
from ptxsim.timing.core.l1 import StaleHit
from ptxsim.timing.core.lines import LINE_BITS, LINE_BYTES, SECTOR_BYTES
from ptxsim.timing.core.requests import Request


class _Lanes(NamedTuple):
    """The lanes of a request that touch one line, and the bytes of it that each touches."""

    numbers: Array
    spans: Array

    @classmethod
    def of(cls, request: Request, line: int) -> "_Lanes":
        access = cast(Access, request.effect.access)
        offsets = access.offsets if access.offsets.ndim == 1 else access.offsets[request.row]
        in_line = np.broadcast_to(offsets, WARP_SIZE) + (access.buffer.base - (line << LINE_BITS))
        is_active = request.effect.lanes[request.row] >> np.arange(WARP_SIZE) & 1 == 1
        numbers = np.flatnonzero(is_active & (in_line >= 0) & (in_line < LINE_BYTES))
        return cls(numbers, in_line[numbers, None] + np.arange(access.size))

    def nearest(self, byte: int) -> int:
        """The lane that touches a byte, or comes closest. Of several, the last, whose store wins."""
        return int(self.numbers[::-1][np.abs(self.spans - byte).min(axis=1)[::-1].argmin()])


def _op_of(request: Request) -> MemoryOp:
    return cast(MemoryOp, request.flight.step.op)


class StaleReads:
    """One finding for each pair of a load and a store that it missed, with the first case in full."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._by_pair: dict[tuple[Op, Op], Finding] = {}

    def findings(self) -> list[Finding]:
        return list(self._by_pair.values())

    def of_load(self, load: Op) -> Finding | None:
        return next((finding for (op, _), finding in self._by_pair.items() if op is load), None)

    def on_hit(self, hit: StaleHit) -> None:
        lanes = _Lanes.of(hit.request, hit.line)
        changed = np.frombuffer(hit.seen, BYTE) != np.frombuffer(hit.current, BYTE)
        unexplained = changed[lanes.spans]
        for write in reversed(hit.missed):
            missed = unexplained & (np.frombuffer(write.mask, BYTE)[lanes.spans] != 0)
            readers = missed.any(axis=1)
            if not readers.any():
                continue
            unexplained &= ~readers[:, None]
            pair = _op_of(hit.request), _op_of(write.request)
            if pair not in self._by_pair:
                lane, byte = lanes.numbers[readers.argmax()], lanes.spans[missed][0]
                self._by_pair[pair] = self._explain(hit, int(lane), int(byte), write)
            self._by_pair[pair].count += int(readers.sum())

    def _explain(self, hit: StaleHit, lane: int, byte: int, write: WritePacket) -> Finding:
        launch, reader = self._launch, hit.request
        buffer = cast(Access, reader.effect.access).buffer
        line_start = (hit.line << LINE_BITS) - buffer.base
        is_plain = (
            not buffer.dtype.fields and buffer.dtype.kind != "c" and LINE_BYTES % buffer.dtype.itemsize == 0
        )
        dtype = buffer.dtype if is_plain else BYTE
        index, start = (line_start + byte) // dtype.itemsize, byte - byte % dtype.itemsize
        seen, current = (np.frombuffer(data, dtype, 1, start)[0] for data in (hit.seen, hit.current))
        place = f"{buffer.name}[{index}]"

        loader = hit.loaded_by[byte // SECTOR_BYTES]
        fill = loader and self._event(
            loader, _Lanes.of(loader, hit.line).nearest(byte), loader.flight.issued_at
        )
        store = self._event(write.request, _Lanes.of(write.request, hit.line).nearest(byte), write.arrives_at)
        load = self._event(reader, lane, reader.flight.issued_at)
        sm = load.details["sm"]
        beginning = f"the L1 of SM {sm} starts warm, with a copy of the line"
        if fill:
            beginning = (
                f"cycle {fill.cycle}: {fill.who} loads the line into the L1 of SM {sm}{launch.cite(fill.op)}"
            )
        message = (
            f"{load.who} read {place} = {seen!s} from its L1, but the current value is {current!s}"
            f"\n  1. {beginning}"
            f"\n  2. cycle {store.cycle}: the store by {store.who}, on SM {store.details['sm']}, "
            f"reaches L2; the copy in SM {sm} stays as it was{launch.cite(store.op)}"
            f"\n  3. cycle {load.cycle}: {load.who} hits the old copy{launch.cite(load.op)}"
            f"\n  help: {_advice(load.op)}"
        )
        values = {"buffer": buffer.name, "index": index, "value": seen.item(), "current": current.item()}
        details = load.details | values | {"store": store.details, "fill": fill and fill.details}
        return Finding("stale-read", message, details, count=0)

    def _event(self, request: Request, lane: int, cycle: int) -> "_Event":
        warp, op = request.flight.warp, _op_of(request)
        block, thread = warp.block.number, warp.number * WARP_SIZE + lane
        details = self._launch.identify(op, block, thread) | {"sm": warp.block.sm.number, "cycle": cycle}
        return _Event(op, self._launch.name_thread(block, thread), cycle, details)


class _Event(NamedTuple):
    op: Op
    who: str
    cycle: int
    details: dict[str, Any]


def _advice(load: Op) -> str:
    if isinstance(load, Load) and load.is_non_coherent:
        return (
            "ld.global.nc is only for data that the kernel never writes. "
            "Use a plain load after an acquire (in CUDA, drop __ldg or const __restrict__)."
        )
    if load.ordering.leaves_sm:
        return "the l1.strong_load setting lets this load hit; a GPU would not."
    return (
        "nothing emptied this L1 between 2 and 3. Wait for the writer with ld.acquire.gpu, or put "
        "fence.acq_rel.gpu (__threadfence) after the wait; the writer needs the matching release. "
        "To poll, use ld.relaxed.gpu (volatile)."
    )
