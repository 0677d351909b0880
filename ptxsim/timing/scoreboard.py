"""Works out which dependences the scoreboard has to track. Most can be settled before the run.

Every warp has a copy of the scoreboard, so it is kept small. A name that is carried from one basic block to
another has an entry of its own. Any other result borrows one, until an instruction has waited for it.
"""

from collections.abc import Mapping, Sequence

from librt.vecs import append

from ptxsim.ir.ops import Op
from ptxsim.lowering.graph import Emitted
from ptxsim.timing.core.steps import Step


def wire_scoreboard(listings: Sequence[list[Emitted]], steps: Mapping[Op, Step]) -> int:
    """Give each step its stall and its entries of the scoreboard, and return the number of entries."""
    listings = [[emitted for emitted in listing if emitted.count] for listing in listings]
    wiring = _Wiring(listings, steps)
    for listing in listings:
        wiring.lend_entries([steps[emitted.op] for emitted in listing], wiring.follow_names(listing))
    return wiring.size


class _Wiring:
    def __init__(self, listings: list[list[Emitted]], steps: Mapping[Op, Step]) -> None:
        everything = [emitted for listing in listings for emitted in listing]
        self._steps = steps
        self._slow = {name for each in everything if not steps[each.op].is_plain for name in each.writes}
        self._ever_written = {name for each in everything for name in each.writes}
        self._carried = {name for listing in listings for name in _read_before_written(listing)}
        self._entries: dict[int, int] = {}  # by carried name
        self._spare: list[int] = []
        self.size = 0

    def follow_names(self, listing: list[Emitted]) -> dict[Step, Step]:
        """Wire the carried names. For each producer of other ones, return the first step that has to wait."""
        writers: dict[int, tuple[Step, int]] = {}  # by name: the step, and the fewest cycles before its issue
        first_users: dict[Step, Step] = {}
        awaited: set[int] = set()  # since they were last written
        cycle, previous = 0, None
        for emitted in listing:
            step = self._steps[emitted.op]
            for name in self._needed_by(emitted):
                producer, issued = writers.get(name, (None, 0))
                if producer is not None and producer.is_plain:
                    if cycle - issued >= producer.latency:
                        continue
                    if producer is previous:
                        producer.stall = max(producer.stall, producer.latency)
                        producer.stall_reason = producer.result_reason
                        continue
                if name not in self._carried:
                    if producer is not None:
                        first_users.setdefault(producer, step)
                elif name not in awaited:
                    awaited.add(name)
                    step.waits_for = append(step.waits_for, self._entry(name))
                    if producer is not None:
                        producer.writes = append(producer.writes, self._entry(name))
            for name in emitted.writes:
                writers[name] = step, cycle
                awaited.discard(name)
            cycle, previous = cycle + emitted.count, step

        for name, (producer, issued) in writers.items():
            is_pending = not producer.is_plain or cycle - issued < producer.latency
            if is_pending and name in self._carried and name not in awaited:
                producer.writes = append(producer.writes, self._entry(name))
        return first_users

    def lend_entries(self, steps: list[Step], first_users: dict[Step, Step]) -> None:
        due_back: dict[Step, list[int]] = {}
        for step in steps:
            if step in first_users:
                entry = self._spare.pop() if self._spare else self._new_entry()
                user = first_users[step]
                step.writes, user.waits_for = append(step.writes, entry), append(user.waits_for, entry)
                due_back.setdefault(user, []).append(entry)
            self._spare += due_back.pop(step, [])

    def _needed_by(self, emitted: Emitted) -> set[int]:
        """A result must not overtake an earlier one that is slow."""
        return self._ever_written.intersection(emitted.reads) | self._slow.intersection(emitted.writes)

    def _entry(self, name: int) -> int:
        if name not in self._entries:
            self._entries[name] = self._new_entry()
        return self._entries[name]

    def _new_entry(self) -> int:
        self.size += 1
        return self.size - 1


def _read_before_written(listing: list[Emitted]) -> set[int]:
    names: set[int] = set()
    for emitted in reversed(listing):
        if not emitted.op.merges:
            names.difference_update(emitted.writes)
        names.update(emitted.reads)
    return names
