"""Works out which dependences the scoreboard has to track. Most can be settled before the run."""

from collections.abc import Mapping, Sequence

from ptxsim.functional.blocks import Block
from ptxsim.functional.ops import Op
from ptxsim.timing.core.steps import NO_PIPE, Step


def wire_scoreboard(blocks: Sequence[Block], steps: Mapping[Op, Step]) -> int:
    """Give each step its stall and its entries of the scoreboard, and return the number of entries."""
    written = {op: op.writes if op.is_wanted else set[int]() for op in steps}
    ever_written = {register for op in steps for register in written[op]}
    slow = {register for op, step in steps.items() if not step.is_plain for register in written[op]}
    entries: dict[int, int] = {}

    def entry(register: int) -> int:
        return entries.setdefault(register, len(entries))

    for block in {block.terminator: block for block in blocks}.values():  # twins share their ops
        ops = [op for op in block.ops if steps[op].pipe != NO_PIPE]
        writer: dict[int, int] = {}  # by register, its position
        tracked: set[tuple[int, int]] = set()
        for position, op in enumerate(ops):
            for register in sorted(op.reads & ever_written | written[op] & slow):
                earlier = writer.get(register)
                if earlier is not None and steps[ops[earlier]].is_plain:
                    producer = steps[ops[earlier]]
                    if position - earlier >= producer.latency:  # each issue takes a cycle at least
                        continue
                    if position - earlier == 1:
                        producer.stall = producer.latency
                        continue
                steps[op].waits_for.append(entry(register))
                if earlier is not None:
                    tracked.add((earlier, register))
            writer |= dict.fromkeys(written[op], position)

        for register, position in writer.items():
            producer = steps[ops[position]]
            may_be_late = not producer.is_plain or len(ops) - position < producer.latency
            if may_be_late and register in block.live_after:
                tracked.add((position, register))
        for position, register in sorted(tracked):
            steps[ops[position]].writes.append(entry(register))
    return len(entries)
