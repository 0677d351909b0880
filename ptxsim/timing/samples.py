"""Samples of a launch: some of its blocks, on some of the SMs, and what their time says of the whole.

The blocks go round the SMs, so a *round* is a block for each SM, and a wave is as many rounds as an SM holds.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from ptxsim.config.overrides import derived
from ptxsim.config.scale_model import narrowing
from ptxsim.functional.engine import Monitor
from ptxsim.functional.launch import Launch
from ptxsim.timing.busy_period import BusyPeriod
from ptxsim.timing.core.event_queue import NEVER
from ptxsim.timing.engine import TimedEngine
from ptxsim.timing.global_memory import GlobalMemory, WarmL2
from ptxsim.timing.memory.absentees import Absentees
from ptxsim.timing.variation import Variation

GOLDEN_RATIO = (5**0.5 - 1) / 2  # its multiples fall in step with no shape of grid
_FEWEST_WAVES = 2
_MANY_WAVES = 20  # beyond these, it matters little how full the last is
_COUNTS_OF_A_LINE = ("instructions", "warp_cycles", "sectors", "sectors_needed", "l1_hits", "bank_conflicts")


class Estimate(NamedTuple):
    cycles: int
    warp_instructions: int
    metrics: dict[str, float]
    lines: list[dict[str, Any]]


class Sample:
    """It has about `blocks` blocks, and as many of the launch's waves as those allow."""

    def __init__(self, launch: Launch, blocks: int) -> None:
        self._launch, cluster, wave = launch, launch.blocks_per_cluster, launch.blocks_per_sm
        self._width = launch.sm_count - launch.sm_count % cluster
        self._all_rounds = -(-launch.blocks // self._width)
        sms = max(blocks * self._width // launch.blocks, 2 if blocks >= 4 * _FEWEST_WAVES * wave else 1)
        self._sms = min(-(-sms // cluster) * cluster, self._width)
        last_wave = self._all_rounds % wave if self._all_rounds < _MANY_WAVES * wave else 0
        waves = max(blocks // (self._sms * wave), _FEWEST_WAVES)
        self._rounds = min(waves * wave + last_wave, self._all_rounds)
        self.part = launch.part(self._chosen_blocks(), self._sms)
        # Once it has run
        self.effort = 0  # roughly the host's time, in warp instructions
        self.instructions_per_block = 0.0
        self.relies_on_absentees = False  # for more sectors than it read from DRAM itself
        self._measured = Estimate(0, 0, {}, [])
        self._starts: list[tuple[int, int]] = []  # of each block: the cycle, and the instructions so far

    def _chosen_blocks(self) -> list[int]:
        """Whole waves, evenly spaced, so that those on one SM are as far apart as they would be."""
        launch, sms, width = self._launch, self._sms, self._width
        cluster, wave = launch.blocks_per_cluster, launch.blocks_per_sm
        waves, left_out = -(-self._rounds // wave), self._all_rounds - self._rounds
        chosen: list[int] = []
        for number in range(self._rounds):
            first = (number + left_out * (2 * (number // wave) + 1) // (2 * waves)) * width
            size = min(launch.blocks - first, width)
            count = -(-size * sms // (width * cluster)) * cluster
            offset = int((number + 1) * GOLDEN_RATIO % 1 * (size - count + 1)) // cluster * cluster
            chosen += range(first + offset, first + offset + count)
        return chosen

    def run(self, monitor: Monitor, is_stuck: Callable[[], bool]) -> bool:
        """Return False if its blocks wait for ever. Whatever happens, memory is left as it was."""
        launch, space = self._launch, self._launch.memory.space
        whole = launch.program.machine.settings
        capacity = {"l2.size": whole.l2.size * self._sms // whole.sm.count}
        settings = derived(whole, narrowing(whole, self._sms) | capacity)
        period = BusyPeriod(settings, GlobalMemory(space, defaultdict(partial(WarmL2, settings)), 0), 0)
        engine = TimedEngine(self.part, [monitor], Variation(0, False, None), period, lambda _: None)
        absentees = engine.dispatcher.memory.l2.absentees = Absentees(whole, launch.blocks)

        def note_start() -> None:
            absentees.started += 1
            self._starts.append((period.loop.events.now, engine.warp_instructions))

        engine.dispatcher.on_start = note_start
        try:
            engine.start(is_early=False)
            while not engine.is_done:
                if not period.loop.run(NEVER) or is_stuck():
                    return False
        finally:
            engine.close()
            period.close()
            space.close_undo_logs(undoes=True)
        self.effort = engine.warp_instructions + 4 * engine.grid.counters.l1_wavefronts
        self.instructions_per_block = engine.warp_instructions / self.part.blocks
        self.relies_on_absentees = absentees.sectors_brought > engine.grid.counters.dram_read_sectors
        self._measured = Estimate(
            engine.cycles, engine.warp_instructions, engine.metrics(), engine.line_costs()
        )
        return True

    def cycles(self, instructions: int, in_proportion: bool = False) -> int:
        """Of the launch, which runs so many instructions. `in_proportion` gives a cruder estimate."""
        start = self._launch.program.machine.settings.dispatch.launch_latency
        busy: float = self._measured.cycles - start
        busy = busy * self._all_rounds / self._rounds if in_proportion else busy + self._cycles_left_out()
        return start + round(busy * instructions / (self.instructions_per_block * self._launch.blocks))

    def _cycles_left_out(self) -> float:
        """Those waves go at the pace of the sample's later ones, while the SMs were still full."""
        if self._rounds == self._all_rounds:
            return 0
        wave, starts = self._launch.blocks_per_sm * self._sms, self._starts
        (since, before), (until, after) = starts[-1 - max(len(starts) // wave // 2, 1) * wave], starts[-1]
        instructions = (self._all_rounds - self._rounds) * self._sms * self.instructions_per_block
        return instructions * (until - since) / max(after - before, 1)

    def estimate(self, instructions: int) -> Estimate:
        launch, cycles, (_, _, metrics, lines) = self._launch, self.cycles(instructions), self._measured
        more_work, more_time = instructions / self._measured.warp_instructions, cycles / self._measured.cycles
        for name, value in metrics.items():
            if name.startswith(("gpu__time", "gpc__cycles", "sm__cycles")):
                metrics[name] = value * more_time
            elif name.endswith((".sum", ".nanojoules")):
                metrics[name] = round(value * more_work)
        metrics["launch__waves_per_multiprocessor"] = launch.blocks / (launch.sm_count * launch.blocks_per_sm)
        for line in lines:
            line.update({name: round(line[name] * more_work) for name in _COUNTS_OF_A_LINE})
            line["stalls"] = {name: round(count * more_work) for name, count in line["stalls"].items()}
        return Estimate(cycles, instructions, metrics, lines)
