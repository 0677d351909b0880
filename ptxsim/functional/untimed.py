"""Functional mode: every request is performed at once, and a warp runs until it has to wait."""

import numpy as np

from ptxsim.common.arena import SparseArena
from ptxsim.functional import loops
from ptxsim.functional.codegen.executable import Executable
from ptxsim.functional.codegen.hot_blocks import HotBlocks
from ptxsim.functional.decoding.program import Program
from ptxsim.functional.engine import Engine, Monitor
from ptxsim.functional.executor import Executor
from ptxsim.functional.launch import Launch
from ptxsim.functional.native.builtins import builtin
from ptxsim.functional.residents import ResidentWarp
from ptxsim.functional.state import layouts

# Warp instructions, after which the host, or else another grid, has its turn
_LONGEST_TURN, _SHARED_TURN = 1 << 18, 1 << 15
_ENDS_OF_TURNS = (layouts.DEADLINE, layouts.WAITING, layouts.STUCK, layouts.DONE)


def _linked(program: Program) -> HotBlocks:
    return HotBlocks(Executable(program))


class FunctionalEngine(Engine):
    """It starts with one cluster, and admits more while all of them wait, up to what the GPU holds."""

    def __init__(self, launch: Launch, monitors: list[Monitor]) -> None:
        self._hot_blocks = launch.program.analysis(_linked)
        executable = self._hot_blocks.executable
        super().__init__(Executor(launch, executable, launch.resident_blocks, SparseArena), monitors)
        self._context = context = self.executor.context
        self._run = builtin(loops.run, (int,))
        self._chosen = np.array(launch.chosen_blocks, np.uint64)
        context["chosen_blocks"] = self._chosen.ctypes.data if launch.chosen_blocks else 0
        self._admit(launch.blocks_per_cluster)
        context["turn"] = context["turn_end"] = launch.blocks_per_cluster * launch.warps_per_block

    @property
    def is_done(self) -> bool:
        return self.blocks_finished == self.launch.blocks

    @property
    def blocks_started(self) -> int:
        return int(self._context["started"])

    @property
    def blocks_finished(self) -> int:
        return int(self._context["finished"])

    def may_start_blocks(self) -> bool:
        under_way = self.blocks_started - self.blocks_finished
        return self.blocks_started < self.launch.blocks and under_way < self.executor.residents.capacity

    def take_turn(self, has_neighbours: bool) -> bool:
        """Return False if no warp could run."""
        executor, context, before = self.executor, self._context, self.warp_instructions
        address = executor.residents.context_arena.address
        context["has_neighbours"] = has_neighbours
        executor.host_calls += has_neighbours  # a grid that waits for another has very short turns
        longest = _SHARED_TURN if has_neighbours else _LONGEST_TURN
        context["deadline"] = min(self.call_monitors(), before + longest)
        while (status := self._run(address)) not in _ENDS_OF_TURNS:
            if status == layouts.CROWDED:
                self._admit(2 * executor.residents.admitted)
            else:
                self._attend(executor.residents.warp(int(context["turn"])), status)
        context["anyone_has_run"] |= status == layouts.STUCK  # so that the next turn tries them all again
        return status != layouts.STUCK or self.warp_instructions > before

    def _attend(self, warp: ResidentWarp, status: int) -> None:
        if status == layouts.HOT:
            self._hot_blocks.heat_up(int(warp.state["pc"]))
        else:
            self.executor.attend(warp, status)

    def _admit(self, blocks: int) -> None:
        residents = self.executor.residents
        residents.admit(min(blocks, residents.capacity))
        self._context["may_admit"] = residents.admitted < residents.capacity
