"""Estimates the cost of a large launch from ever larger samples, until two agree."""

from ptxsim.checks.spins import SpinWatch
from ptxsim.checks.stale import StaleReads
from ptxsim.common.results import SAMPLE_ERROR, SAMPLED_BLOCKS
from ptxsim.functional.launch import Launch
from ptxsim.ir.blocks import may_poll_global_memory
from ptxsim.ir.calls import SystemCall
from ptxsim.timing.samples import Estimate, Sample

_AGREEMENT = 0.02
_GROWTH = 3
# Of the host's time, in warp instructions
_LEAST_EFFORT, _MOST_EFFORT = 200_000, 8_000_000


def estimate_of(launch: Launch) -> Estimate | None:
    """None if it has to be simulated in full, or may as well be. A fault in a sample is raised."""
    if not _has_independent_blocks(launch):
        return None
    sample, earlier_cycles = Sample(launch, 1), None
    while _GROWTH * sample.part.blocks <= launch.blocks and (estimate := _run(sample)):
        blocks, effort = sample.part.blocks, max(sample.effort, 1)
        error = abs((earlier_cycles or sample.proportional_cycles) / estimate.cycles - 1)
        is_settled = earlier_cycles and error <= _AGREEMENT
        if is_settled or _GROWTH * effort > _MOST_EFFORT:
            estimate.metrics.update({SAMPLED_BLOCKS: blocks, SAMPLE_ERROR: 100 * max(error, _AGREEMENT)})
            return estimate
        earlier_cycles = estimate.cycles if _GROWTH * effort >= _LEAST_EFFORT else None
        sample = Sample(launch, max(_GROWTH * blocks, blocks * _LEAST_EFFORT // (2 * effort)))
    return None


def _has_independent_blocks(launch: Launch) -> bool:
    """None waits for another, and all that they do can be undone."""
    program = launch.program
    calls = (op for block in program.blocks for op in block.ops if isinstance(op, SystemCall))
    is_waiting = launch.is_cooperative or may_poll_global_memory(program.blocks)
    return not is_waiting and all(call.only_prints for call in calls)


def _run(sample: Sample) -> Estimate | None:
    spins = SpinWatch(True, StaleReads(sample.part, sample.part.program.machine.settings))
    return sample.run(spins, lambda: spins.seems_stuck)
