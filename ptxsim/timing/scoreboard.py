"""Works out which dependences the scoreboard has to track. Most can be settled before the run.

Every warp has a copy of the scoreboard, so it is kept small. A name that is carried from one basic block to
another has an entry of its own. Any other result borrows one, until an instruction has waited for it.
"""

from collections.abc import Mapping, Sequence

from librt.vecs import append

from ptxsim.ir.ops import Op
from ptxsim.lowering.graph import LoweredOp
from ptxsim.timing.core.machine_ops import MachineOp


def wire_scoreboard(listings: Sequence[list[LoweredOp]], machine_ops: Mapping[Op, MachineOp]) -> int:
    """Give each machine op its stall and its entries of the scoreboard, and return the number of entries."""
    listings = [[lowered for lowered in listing if lowered.count] for listing in listings]
    wiring = _Wiring(listings, machine_ops)
    for listing in listings:
        wiring.lend_entries([machine_ops[lowered.op] for lowered in listing], wiring.follow_names(listing))
    return wiring.size


class _Wiring:
    def __init__(self, listings: list[list[LoweredOp]], machine_ops: Mapping[Op, MachineOp]) -> None:
        everything = [lowered for listing in listings for lowered in listing]
        self._machine_ops = machine_ops
        self._slow = {
            name for each in everything if not machine_ops[each.op].is_plain for name in each.writes
        }
        self._ever_written = {name for each in everything for name in each.writes}
        self._carried = {name for listing in listings for name in _read_before_written(listing)}
        self._entries: dict[int, int] = {}  # by carried name
        self._spare: list[int] = []
        self.size = 0

    def follow_names(self, listing: list[LoweredOp]) -> dict[MachineOp, MachineOp]:
        """Wire the carried names. For each producer of other ones, return the first op that has to wait."""
        writers: dict[int, tuple[MachineOp, int]] = {}  # by name, with the fewest cycles before its issue
        first_users: dict[MachineOp, MachineOp] = {}
        awaited: set[int] = set()  # since they were last written
        cycle, previous = 0, None
        for lowered in listing:
            machine_op = self._machine_ops[lowered.op]
            for name in self._needed_by(lowered):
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
                        first_users.setdefault(producer, machine_op)
                elif name not in awaited:
                    awaited.add(name)
                    machine_op.waits_for = append(machine_op.waits_for, self._entry(name))
                    if producer is not None:
                        producer.writes = append(producer.writes, self._entry(name))
            for name in lowered.writes:
                writers[name] = machine_op, cycle
                awaited.discard(name)
            cycle, previous = cycle + lowered.count, machine_op

        for name, (producer, issued) in writers.items():
            is_pending = not producer.is_plain or cycle - issued < producer.latency
            if is_pending and name in self._carried and name not in awaited:
                producer.writes = append(producer.writes, self._entry(name))
        return first_users

    def lend_entries(self, machine_ops: list[MachineOp], first_users: dict[MachineOp, MachineOp]) -> None:
        due_back: dict[MachineOp, list[int]] = {}
        for machine_op in machine_ops:
            if machine_op in first_users:
                entry = self._spare.pop() if self._spare else self._new_entry()
                user = first_users[machine_op]
                machine_op.writes, user.waits_for = (
                    append(machine_op.writes, entry),
                    append(user.waits_for, entry),
                )
                due_back.setdefault(user, []).append(entry)
            self._spare += due_back.pop(machine_op, [])

    def _needed_by(self, lowered: LoweredOp) -> set[int]:
        """A result must not overtake an earlier one that is slow."""
        return self._ever_written.intersection(lowered.reads) | self._slow.intersection(lowered.writes)

    def _entry(self, name: int) -> int:
        if name not in self._entries:
            self._entries[name] = self._new_entry()
        return self._entries[name]

    def _new_entry(self) -> int:
        self.size += 1
        return self.size - 1


def _read_before_written(listing: list[LoweredOp]) -> set[int]:
    names: set[int] = set()
    for lowered in reversed(listing):
        if not lowered.op.merges:
            names.difference_update(lowered.writes)
        names.update(lowered.reads)
    return names
