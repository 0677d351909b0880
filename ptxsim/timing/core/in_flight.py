"""In-flight instructions: those that have issued, and whose value or end comes from outside the warp."""

from __future__ import annotations

from typing import final

from mypy_extensions import i64

from ptxsim.timing.core.event_queue import Event
from ptxsim.timing.core.machine_ops import MachineOp
from ptxsim.timing.core.warp import Warp


@final
class InFlight:
    """Its value is served when a cache reads it. It finishes when that value is back at the SM.

    Both `served` and `finished` may be told ahead of that time, as soon as it is known. Whoever keeps it
    after it has issued must `expect_reply` or give it a `sequel`, or it will be used again.
    """

    def __init__(self, warp: Warp, op: MachineOp, now: i64) -> None:
        self.warp = warp
        self.op = op
        self.issued_at = now
        self.performed_at = now  # in L2, if it goes there
        self.done_at: i64 = now + op.latency
        self.unserved: i64 = 0
        self.unfinished: i64 = 1
        self.sequel: Event | None = None  # happens when it finishes, and then lands it

    def begin_again(self, warp: Warp, op: MachineOp, now: i64) -> None:
        self.warp, self.op, self.issued_at, self.performed_at = warp, op, now, now
        self.done_at, self.unfinished = now + op.latency, 1

    def expect_reply(self) -> None:
        """`served` and `finished` are each owed one more call."""
        if not self.unserved:
            self.warp.await_bytes(self.op)
        self.unserved += 1
        self.unfinished += 1

    def served(self) -> None:
        self.unserved -= 1
        if not self.unserved:
            self.warp.got_bytes(self.op)

    def finishes_at(self, cycle: i64) -> None:
        self.done_at = max(self.done_at, cycle)

    def finished(self, cycle: i64) -> None:
        self.finishes_at(cycle)
        self.unfinished -= 1
        if self.unfinished:
            return
        warp = self.warp
        warp.expect(self.op, self.done_at)
        if self.sequel is None:
            warp.sm.land(warp, self.done_at)
        else:
            warp.sm.events.add(self.done_at, self.sequel)
