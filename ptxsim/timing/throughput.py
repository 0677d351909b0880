"""How long each unit was busy, as a percentage of the launch. Idle SMs count in an average."""

import numpy as np

from ptxsim.common.arrays import Array
from ptxsim.timing.core.grid import GridContext
from ptxsim.timing.core.links import FRACTION_BITS
from ptxsim.timing.core.machine_ops import PIPES
from ptxsim.timing.core.stalls import ISSUES
from ptxsim.timing.schedule import Schedule

_OF_EACH_SM = {
    "data_stage": "l1tex__throughput",
    "return_bus": "l1tex__lsu_writeback_active",
    "outward": "l1tex__m_l1tex2xbar_req_cycles_active",
    "inward": "l1tex__m_xbar2l1tex_read_sectors",
    "fetch": "ptxsim__instruction_fetch_throughput",
    "barrier_unit": "ptxsim__barrier_throughput",
    "copy_engine": "ptxsim__copy_engine_throughput",
    "cluster_link": "ptxsim__cluster_link_throughput",
}
_OF_THE_GPU = {
    "slice": "lts__throughput",
    "bridge": "lts__ltcfabric2lts_cycles_active",
    "channel": "dram__throughput",
    "dispatcher": "ptxsim__block_dispatch_throughput",
}


def throughputs(grid: GridContext, schedule: Schedule, pc_counters: Array, elapsed: int) -> dict[str, float]:
    sms = grid.settings.sm.count
    busy = {
        f"{name}.avg": cycles / sms for name, cycles in _scheduler_cycles(grid, schedule, pc_counters).items()
    }
    for kind, name in (_OF_EACH_SM | _OF_THE_GPU).items():
        cycles = [ticks / (1 << FRACTION_BITS) for ticks in grid.counters.busy_ticks(kind)]
        busy[f"{name}.avg"] = sum(cycles) / (sms if kind in _OF_EACH_SM else len(cycles))
        if kind == "slice":
            busy[f"{name}.max"] = max(cycles)
    # A launch that is cut short has booked time beyond its end.
    return {
        f"{name}.pct_of_peak_sustained_elapsed": min(100 * c / max(elapsed, 1), 100.0)
        for name, c in busy.items()
    }


def _scheduler_cycles(grid: GridContext, schedule: Schedule, pc_counters: Array) -> dict[str, float]:
    """Summed over the SMs, and averaged over the schedulers of each."""
    issues = pc_counters[:, ISSUES] / grid.settings.sm.schedulers
    intervals = np.array([machine_op.interval for machine_op in schedule.machine_ops])
    pipes = dict(
        zip(PIPES, np.bincount(schedule.pipes, issues * intervals, len(PIPES)).tolist(), strict=True)
    )
    return {
        "sm__issue_active": float((issues * schedule.slots).sum()),
        "sm__pipe_alu_cycles_active": pipes["int"],
        "sm__pipe_fma_cycles_active": pipes["fp32"],
        "sm__pipe_fp64_cycles_active": pipes["fp64"],
        "sm__pipe_tensor_cycles_active": pipes["tensor"] + grid.counters.warpgroup_cycles,
        "sm__inst_executed_pipe_xu": pipes["sfu"],
        "sm__inst_executed_pipe_lsu": max(pipes["memory"], pipes["global"]),  # two queues, side by side
    }
