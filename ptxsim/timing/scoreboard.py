"""Works out which dependences the scoreboard has to track. Most can be settled before the run."""

from collections.abc import Mapping, Sequence

from librt.vecs import append

from ptxsim.functional.ops import Op
from ptxsim.timing.compiler import Emitted
from ptxsim.timing.core.steps import Step


def wire_scoreboard(listings: Sequence[list[Emitted]], steps: Mapping[Op, Step]) -> int:
    """Give each step its stall and its entries of the scoreboard, and return the number of entries."""
    listings = [[emitted for emitted in listing if emitted.count] for listing in listings]
    everything = [emitted for listing in listings for emitted in listing]
    slow = {name for emitted in everything if not steps[emitted.op].is_plain for name in emitted.writes}
    ever_written = {name for emitted in everything for name in emitted.writes}
    carried = {name for listing in listings for name in _read_before_written(listing)}
    entries: dict[int, int] = {}

    for listing in listings:
        writers: dict[int, tuple[Step, int]] = {}  # by name: the step, and the fewest cycles before its issue
        tracked: dict[tuple[Step, int], None] = {}
        cycle, previous = 0, None
        for emitted in listing:
            step = steps[emitted.op]
            names = ever_written.intersection(emitted.reads)
            if not slow.isdisjoint(emitted.writes):
                names |= slow.intersection(emitted.writes)
            for name in sorted(names):
                if name in writers:
                    producer, issued = writers[name]
                    if producer.is_plain and cycle - issued >= producer.latency:
                        continue
                    if producer.is_plain and producer is previous:
                        producer.stall, producer.stall_reason = producer.latency, producer.result_reason
                        continue
                    tracked[producer, name] = None
                step.waits_for = append(step.waits_for, entries.setdefault(name, len(entries)))
            for name in emitted.writes:
                writers[name] = step, cycle
            cycle, previous = cycle + emitted.count, step

        for name, (producer, issued) in writers.items():
            if name in carried and (not producer.is_plain or cycle - issued < producer.latency):
                tracked[producer, name] = None
        for producer, name in tracked:
            producer.writes = append(producer.writes, entries.setdefault(name, len(entries)))
    return len(entries)


def _read_before_written(listing: list[Emitted]) -> set[int]:
    names: set[int] = set()
    for emitted in reversed(listing):
        if not emitted.op.guard:
            names.difference_update(emitted.writes)
        names.update(emitted.reads)
    return names
