"""The part of a warp scheduler that its warps talk to: when each is ready, and when each pipe is free."""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from ptxsim.timing.core.event_queue import NEVER, EventQueue, Inert
from ptxsim.timing.core.machine_ops import PIPES

PIPE_BITS: Final = 4
PIPE_MASK: Final = (1 << PIPE_BITS) - 1
NOBODY: Final = -1


class SubCore(Inert):
    """It sleeps while no warp is ready."""

    def __init__(self, number: i64, events: EventQueue) -> None:
        self.wakes_at: i64 = NEVER
        self.slot_free_at: i64 = 0
        self.chosen: i64 = NOBODY  # the position of the next warp to issue, unless another wakes first
        self.light_sleepers: i64 = 0  # warps that are held, and may be released with no notice
        self.posts = vec[i64]()  # for each warp, when it is ready, above the pipe that it needs
        self.pipes = vec[i64]([0] * len(PIPES))  # when each is free
        self.events = events
        self.number = number

    def post(self, position: i64, ready_at: i64, pipe: i64) -> None:
        self.posts[position] = ready_at << PIPE_BITS | pipe

    def occupy(self, pipe: i64, until: i64) -> None:
        self.pipes[pipe] = max(self.pipes[pipe], until)

    def wake_at(self, cycle: i64) -> None:
        cycle = max(max(cycle, self.slot_free_at), self.events.now)
        if cycle <= self.wakes_at:
            self.chosen = NOBODY
        if cycle < self.wakes_at:
            self.wakes_at = cycle
            self.events.add(cycle, self)
