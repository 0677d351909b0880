"""Stands for the blocks that a sample leaves out, which would have brought some of its lines into L2."""

from typing import final

from mypy_extensions import i64

from ptxsim.config.settings import Settings
from ptxsim.timing.core.lines import SECTOR_BYTES
from ptxsim.timing.memory.l2_contents import Tags, lines_in_half


@final
class _Account:
    def __init__(self) -> None:
        self.sectors: i64 = 0  # that the sample has read from DRAM
        self.last_line: i64 = 0


@final
class Absentees:
    """A part of the blocks that reads more than that part of a buffer shares the excess with the others.

    They have it in L2, unless the reads leap further than L2 reaches.
    """

    def __init__(self, whole: Settings, blocks: int) -> None:
        self._reach: i64 = lines_in_half(whole) // 2  # each way
        self._blocks = blocks
        self.started = 0  # of the sample's blocks
        self.sectors_brought = 0
        self._accounts: dict[Tags, _Account] = {}
        self._have_brought: dict[int, bool] = {}  # by line

    def have_brought(self, tags: Tags, line: i64, sectors: i64) -> bool:
        """Asked of each miss."""
        account = self._accounts.get(tags)
        if account is None:
            account = self._accounts[tags] = _Account()
        answer = self._have_brought.get(line)
        if answer is None:
            is_excess = 0 < tags.size * self.started < int(account.sectors) * SECTOR_BYTES * self._blocks
            is_near = -self._reach < line - account.last_line < self._reach
            answer = self._have_brought[line] = is_excess and is_near
            account.last_line = line
        if answer:
            self.sectors_brought += sectors
        else:
            account.sectors += sectors
        return answer
