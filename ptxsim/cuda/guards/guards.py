"""Which copies the host must keep off, and what to make of its accesses to their pages.

A copy is guarded until the host may know of its end: by a wait, or by any sign that later work can give.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from mmap import PAGESIZE

from ptxsim.common.results import Finding
from ptxsim.cuda.channel import Channel
from ptxsim.cuda.guards.guard import Guard, Touch
from ptxsim.cuda.guards.pages import CLOSED, OPEN, READ_ONLY, Pages
from ptxsim.functional.decoding.program import Program
from ptxsim.functional.memory.buffers import Buffer
from ptxsim.functional.operations import Clock, Observer, Operation
from ptxsim.ir.blocks import may_poll_global_memory
from ptxsim.system.grids import GridWork
from ptxsim.system.system import System
from ptxsim.system.work import Copy, HostCall, Route, Work
from ptxsim.toolchain.host_code import Frame, HostCode

_MOST_GUARDS = 256
_MOST_OLD_BYTES = 256 << 20
_READS_OF_A_POLL = 4  # of one address, by one instruction
_MOST_POLLED_WORDS = 64
_FLAG_BYTES = 8
_FIRST_STEPS, _STEPS_FOR_EACH_GUARD = 4096, 16  # accesses to the other bytes of a page that we will look at


class Guards(Observer):
    def __init__(self, system: System, code: HostCode, report: Callable[[Operation, Finding], None]) -> None:
        self.pages = Pages()
        self._system = system
        self._code = code
        self._report = report
        self._guards: list[Guard] = []  # the oldest first
        self._works: dict[Operation, Work] = {}  # that have not ended
        self._gates: set[Operation] = set()  # those of them that may wait for the host
        self._flags: dict[int, Buffer] = {}  # the addresses that the host has polled
        self._open_pages: set[int] = set()
        self._steps_left = _FIRST_STEPS
        self._grids_may_signal = False
        self._has_changed = False

    def observe(self) -> None:
        self._system.observers.append(self)
        self._system.space.on_host_memory_opened = self._note_signal

    def protect(self, channel: Channel) -> None:
        """Before a thread of the host goes on. A page that stays closed too long only costs a fault."""
        if self._has_changed:
            self._has_changed = False
            self._open_pages = {p for p in self._open_pages if any(p in g.pages for g in self._guards)}
            layers = [(guard.pages, READ_ONLY) for guard in self._guards if not guard.is_target]
            layers += [(guard.pages, CLOSED) for guard in self._guards if guard.is_target]
            self.pages.paint(channel, layers + [(range(page, page + 1), OPEN) for page in self._open_pages])
            for guard in self._guards:
                guard.is_tight = guard.pages == guard.all_pages and not any(
                    page in guard.pages for page in self._open_pages
                )

    def submitted(self, operation: Operation) -> None:
        work = self._works[operation] = next(reversed(self._system.pending))
        if isinstance(work, HostCall) or (
            isinstance(work, GridWork) and work.launch.program.analysis(_may_wait)
        ):
            self._gates.add(operation)
        for extent, is_target in ((operation.reads, False), (operation.writes, True)):
            if extent and extent.buffer.is_shared_with_host and not self._is_gated(operation):
                self._add(Guard(operation, extent, is_target))

    def _is_gated(self, copy: Operation) -> bool:
        """The host may then rightly use its memory, and let it start afterwards."""
        return any(gate.precedes(copy) for gate in self._gates)

    def _add(self, guard: Guard) -> None:
        if not guard.pages:
            return
        for old in [old for old in self._guards if old.is_released and old.extent == guard.extent]:
            self._remove(old)
        if len(self._guards) == _MOST_GUARDS:
            self._give_up(self._guards[0])
        self._guards.append(guard)
        self._open_pages = {page for page in self._open_pages if page not in guard.pages}
        self._steps_left += _STEPS_FOR_EACH_GUARD
        self._has_changed = True

    def started(self, operation: Operation) -> None:
        work, clock = self._works[operation], operation.completion
        if not isinstance(work, Copy | GridWork | HostCall):
            return
        if isinstance(work, GridWork) and not self._system.running:
            self._grids_may_signal = False
        for guard in self._guards:
            guard.has_started |= guard.operation is operation
            guard.is_followed |= guard.operation is not operation and guard.is_complete_by(clock)
        if isinstance(work, HostCall) or not self._is_silent(work):
            self._release(clock)
        if isinstance(work, GridWork) and operation in self._gates:  # it may poll what any copy has written
            self._release_if(lambda guard: guard.has_started)
        if isinstance(work, Copy) and work.route is Route.TO_HOST and work.size <= _FLAG_BYTES:
            # It may fetch a flag that another stream has set.
            self._release_if(lambda guard: guard.is_followed and not guard.is_complete_by(clock))

    def _is_silent(self, work: Copy | GridWork) -> bool:
        """Whether the host can learn nothing of it unseen, so far."""
        if any(isinstance(self._works[gate], GridWork) for gate in self._gates):
            return False
        if isinstance(work, GridWork):
            return not self._grids_may_signal
        if (target := work.operation.writes) and not target.buffer.is_shared_with_host:
            return True
        guard = next((g for g in self._guards if g.operation is work.operation and g.is_target), None)
        if not (target and guard and guard.is_tight):
            return False
        kept = sum(len(each.old_bytes) for each in self._guards if each.old_bytes is not None)
        if kept + target.end - target.offset <= _MOST_OLD_BYTES:
            guard.old_bytes = target.buffer.data[target.offset : target.end].copy()
        return guard.old_bytes is not None

    def _note_signal(self) -> None:
        """Any grid that runs may be setting a flag for the host."""
        self._grids_may_signal = True
        for grid in self._system.running:
            self._release(grid.work.operation.completion)

    def ended(self, operation: Operation) -> list[Finding]:
        del self._works[operation]
        self._gates.discard(operation)
        return []

    def host_waited(self, clock: Clock) -> None:
        self._release(clock)

    def settled(self, number: int) -> None:
        self._works, self._gates = {}, set()
        self._release_if(lambda _: True)

    def freed(self, buffer: Buffer) -> None:
        for guard in [guard for guard in self._guards if guard.extent.buffer is buffer]:
            self._remove(guard)
        self._flags = {address: home for address, home in self._flags.items() if home is not buffer}

    def note_blocking_wait(self, thread: int) -> None:
        """So that thread was not polling."""
        for guard in list(self._guards):
            if guard.is_released and guard.suspect and guard.suspect[0].thread == thread:
                self._remove(guard)

    def conclude(self) -> None:
        while self._guards:
            self._remove(self._guards[0])

    def _release(self, clock: Clock) -> None:
        self._release_if(lambda guard: guard.is_complete_by(clock))

    def _release_if(self, is_known: Callable[[Guard], bool]) -> None:
        """One with a suspect stays, to see whether that read comes again."""
        for guard in list(filter(is_known, self._guards)):
            guard.is_released, guard.old_bytes = True, None
            if not guard.suspect:
                self._remove(guard)

    def _remove(self, guard: Guard) -> None:
        self._guards.remove(guard)
        self._has_changed = True
        if guard.suspect:
            self._report(guard.operation, guard.race_with(*guard.suspect))

    def _give_up(self, guard: Guard) -> None:
        """The host can now watch its target, and so learn of all that came before."""
        self._remove(guard)
        if guard.is_target:
            self._release(guard.operation.completion)

    def judge(self, touch: Touch, trace: Callable[[], list[int]]) -> None:
        """`trace` gives the return addresses of its thread."""
        met = [g for g in self._guards if g.rest_of_row(touch.address) and (g.is_target or touch.writes)]
        live = [guard for guard in met if not guard.is_released]
        if not touch.writes and met and self._is_poll(touch, met[-1]):
            self._flags[touch.address] = met[-1].extent.buffer
            for guard in met:
                guard.suspect = None
                self._release(guard.operation.completion)
        elif not live:
            self._spend_step(touch.address // PAGESIZE)
        elif touch.writes:
            self._report(live[-1].operation, live[-1].race_with(touch, self._frames(touch, trace)))
            self._give_up(live[-1])
        else:
            guard = live[-1]
            guard.suspect = guard.suspect or (touch, self._frames(touch, trace))
            guard.reads[touch.pc, touch.address] += 1
            if len(guard.reads) > _MOST_POLLED_WORDS:
                self._give_up(guard)

    def _is_poll(self, touch: Touch, guard: Guard) -> bool:
        if touch.address in self._flags:
            return True
        if guard.is_released:  # a compiler may give a loop's first read an instruction of its own
            return any(address == touch.address for _, address in guard.reads)
        return guard.reads[touch.pc, touch.address] + 1 >= _READS_OF_A_POLL

    def _frames(self, touch: Touch, trace: Callable[[], list[int]]) -> list[Frame]:
        return self._code.frames([touch.pc, *(address - 1 for address in trace() if address)])

    def _spend_step(self, page: int) -> None:
        if self.pages.access_to(page) == OPEN:
            return
        if self._steps_left:
            self._steps_left -= 1
            return
        self._open_pages.add(page)
        self._has_changed = True
        for guard in [g for g in self._guards if g.is_target and g.has_started and page in g.pages]:
            self._release(guard.operation.completion)

    @contextmanager
    def as_before_copies(self, touch: Touch) -> Iterator[None]:
        """A poll that succeeded at once would look like any other read, so it is made to come again."""
        guard = next(
            (g for g in self._guards if g.old_bytes is not None and g.rest_of_row(touch.address)), None
        )
        if touch.writes or not guard or guard.old_bytes is None:
            yield
            return
        start, size = touch.address - guard.address, min(guard.rest_of_row(touch.address), _FLAG_BYTES)
        word = guard.extent.buffer.data[guard.extent.offset + start :][:size]
        new, word[:] = word.copy(), guard.old_bytes[start : start + size]
        try:
            yield
        finally:
            word[:] = new


def _may_wait(program: Program) -> bool:
    return may_poll_global_memory(program.blocks)
