"""Estimates the cost of a large launch from ever larger samples, until two agree."""

from ptxsim.checks.spins import SpinWatch
from ptxsim.checks.stale import StaleReads
from ptxsim.common.results import SAMPLE_ERROR, SAMPLED_BLOCKS
from ptxsim.functional.launch import Launch
from ptxsim.functional.untimed import FunctionalEngine
from ptxsim.ir.blocks import may_poll_global_memory
from ptxsim.ir.calls import SystemCall
from ptxsim.timing.samples import GOLDEN_RATIO, Estimate, Sample

_AGREEMENT = 0.02
# Samples that agree have been this far from the full simulation.
_LEAST_DOUBT, _LEAST_DOUBT_WITH_ABSENTEES = 0.04, 0.1
_GROWTH = 3
_COUNTED_FOR_EACH_TIMED, _MOST_COUNTED = 16, 1 << 14
# Of the host's time, in warp instructions
_LEAST_EFFORT, _MOST_EFFORT = 200_000, 8_000_000


def estimate_of(launch: Launch) -> Estimate | None:
    """None if it has to be simulated in full, or may as well be. A fault in a sample is raised."""
    if not _has_independent_blocks(launch):
        return None
    sample = Sample(launch, 1)
    if _GROWTH * sample.part.blocks > launch.blocks or not _run(sample):
        return None
    if not (instructions := _instructions_of(launch, sample)):
        return None
    earlier_cycles, is_earlier_sound = sample.cycles(instructions, in_proportion=True), False
    while True:
        cycles, blocks, effort = sample.cycles(instructions), sample.part.blocks, sample.effort
        error = abs(earlier_cycles / cycles - 1)
        if (is_earlier_sound and error <= _AGREEMENT) or _GROWTH * effort > _MOST_EFFORT:
            estimate = sample.estimate(instructions)
            doubt = max(error, _LEAST_DOUBT_WITH_ABSENTEES if sample.relies_on_absentees else _LEAST_DOUBT)
            estimate.metrics.update({SAMPLED_BLOCKS: blocks, SAMPLE_ERROR: 100 * doubt})
            return estimate
        earlier_cycles, is_earlier_sound = cycles, _GROWTH * effort >= _LEAST_EFFORT
        wanted = max(_GROWTH * blocks, blocks * _LEAST_EFFORT // (2 * effort))
        while (sample := Sample(launch, wanted)).part.blocks < 2 * blocks:  # it rounds to SMs and waves
            wanted += wanted // 2
        if _GROWTH * sample.part.blocks > launch.blocks or not _run(sample):
            return None


def _instructions_of(launch: Launch, sample: Sample) -> int | None:
    """Blocks may differ in their work, so many more are counted than timed, in functional mode."""
    size, clusters = launch.blocks_per_cluster, launch.blocks // launch.blocks_per_cluster
    affordable = _COUNTED_FOR_EACH_TIMED * max(sample.effort, _LEAST_EFFORT) / sample.instructions_per_block
    count = min(round(affordable / size), clusters, _MOST_COUNTED)
    picks = [
        int((n + n * GOLDEN_RATIO % 1) * clusters / count) if count < clusters else n for n in range(count)
    ]
    part = launch.part([pick * size + rank for pick in picks for rank in range(size)], launch.sm_count)
    part.is_timed = False
    spins = _spin_watch(part)
    engine = FunctionalEngine(part, [spins])
    try:
        while not engine.is_done:
            if not (engine.take_turn(has_neighbours=False) or engine.is_done) or spins.seems_stuck:
                return None
    finally:
        engine.close()
        launch.memory.space.close_undo_logs(undoes=True)
    return engine.warp_instructions * launch.blocks // part.blocks


def _has_independent_blocks(launch: Launch) -> bool:
    """None waits for another, and all that they do can be undone."""
    program = launch.program
    calls = (op for block in program.blocks for op in block.ops if isinstance(op, SystemCall))
    is_waiting = launch.is_cooperative or may_poll_global_memory(program.blocks)
    return not is_waiting and all(call.only_prints for call in calls)


def _spin_watch(part: Launch) -> SpinWatch:
    return SpinWatch(part.is_timed, StaleReads(part, part.program.machine.settings))


def _run(sample: Sample) -> bool:
    spins = _spin_watch(sample.part)
    return sample.run(spins, lambda: spins.seems_stuck) and sample.instructions_per_block > 0
