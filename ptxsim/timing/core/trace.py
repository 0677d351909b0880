"""A record of when blocks ran and instructions issued, for a timeline."""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from ptxsim.timing.core.machine_ops import MachineOp
from ptxsim.timing.core.stalls import COLUMNS
from ptxsim.timing.core.warp import ThreadBlock, Warp

BLOCK_FIELDS: Final = ["sm", "place", "block", "start", "end"]
ISSUE_FIELDS: Final = ["sm", "place", "block", "warp", "op", "cycle"]
MOST_ROWS: Final = 100_000
_SMS_FOLLOWED: Final = 2


@final
class Trace:
    """Flat rows. It keeps the earliest of each kind, and instructions only from the first SMs to issue."""

    def __init__(self) -> None:
        self.blocks = vec[i64]()
        self.issues = vec[i64]()
        self._followed: list[int] = []

    def note_block(self, block: ThreadBlock) -> None:
        if len(self.blocks) < MOST_ROWS * len(BLOCK_FIELDS):
            for value in (block.sm.number, block.place, block.number, block.starts_at, block.ends_at):
                self.blocks = append(self.blocks, value)

    def note_issue(self, warp: Warp, op: MachineOp, now: i64) -> None:
        block = warp.block
        if block.sm.number not in self._followed:
            if len(self._followed) == _SMS_FOLLOWED:
                return
            self._followed.append(block.sm.number)
        if len(self.issues) < MOST_ROWS * len(ISSUE_FIELDS):
            for value in (
                block.sm.number,
                block.place,
                block.number,
                warp.number,
                op.counters_at // COLUMNS,
                now,
            ):
                self.issues = append(self.issues, value)
