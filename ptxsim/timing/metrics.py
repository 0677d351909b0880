"""The core's counts, under Nsight Compute's names wherever it has one."""

import numpy as np

from ptxsim.common.arrays import Array
from ptxsim.config.settings import Settings
from ptxsim.functional.launch import Launch
from ptxsim.timing.core.counters import Counters
from ptxsim.timing.core.lines import SECTOR_BYTES
from ptxsim.timing.core.machine_ops import GLOBAL_PIPE, MEMORY_PIPE, PIPES
from ptxsim.timing.core.stalls import ISSUES, STALL_NAMES
from ptxsim.timing.dispatcher import Dispatcher
from ptxsim.timing.schedule import Schedule
from ptxsim.timing.throughput import throughputs

Metrics = dict[str, int | float]
_PIPE_NAMES = {
    "int": "alu",
    "fp32": "fma",
    "fp64": "fp64",
    "sfu": "xu",
    "tensor": "tensor",
    "control": "cbu",
    "memory": "lsu",
}


def _ratio(part: int | float, whole: int | float) -> float:
    return part / whole if whole else 0.0


def _lookups(name: str, total: int, hits: int) -> Metrics:
    return {f"{name}.sum": total, f"{name}_lookup_hit.sum": hits, f"{name}_lookup_miss.sum": total - hits}


def metrics_of(dispatcher: Dispatcher, schedule: Schedule, pc_counters: Array, cycles: int) -> Metrics:
    """`pc_counters` has a row for each of the schedule's machine ops."""
    settings = dispatcher.grid.settings
    metrics: Metrics = {
        "gpu__time_duration.sum": cycles * 1000 / settings.sm.clock_mhz,
        "gpc__cycles_elapsed.avg": cycles,
        "sm__cycles_elapsed.avg": cycles,
        "sm__cycles_active.avg": dispatcher.grid.counters.sm_cycles / settings.sm.count,
        **_instructions(dispatcher, schedule, pc_counters),
        **throughputs(dispatcher.grid, schedule, pc_counters, cycles),
        **_l1(dispatcher.grid.counters),
        **_l2(dispatcher.grid.counters),
        **_occupancy(dispatcher.grid.counters, dispatcher.grid.launch, settings),
    }
    return metrics | {"ptxsim__energy_uncalibrated.nanojoules": _energy(metrics, settings)}


def _instructions(dispatcher: Dispatcher, schedule: Schedule, pc_counters: Array) -> Metrics:
    counters, executed = dispatcher.grid.counters, pc_counters[:, ISSUES] * schedule.slots
    total, thread_instructions = int(executed.sum()), counters.thread_instructions
    by_pipe = np.bincount(schedule.pipes, executed, len(PIPES)).astype(np.int64).tolist()
    by_pipe[MEMORY_PIPE] += by_pipe[GLOBAL_PIPE]
    stalls = dict(zip(STALL_NAMES, pc_counters.sum(axis=0).tolist(), strict=False)) | {"selected": total}
    return {
        "smsp__inst_executed.sum": total,
        "sm__inst_executed.sum": total,
        "sm__sass_thread_inst_executed.sum": thread_instructions,
        "smsp__thread_inst_executed_per_inst_executed.ratio": _ratio(thread_instructions, total),
        "sm__inst_executed.avg.per_cycle_active": _ratio(total, counters.sm_cycles),
        "smsp__issue_active.avg.per_cycle_active": _ratio(
            total, counters.sm_cycles * dispatcher.grid.settings.sm.schedulers
        ),
        **{
            f"smsp__inst_executed_pipe_{name}.sum": by_pipe[PIPES.index(p)] for p, name in _PIPE_NAMES.items()
        },
        **{
            f"smsp__average_warps_issue_stalled_{reason}_per_issue_active.ratio": _ratio(cycles, total)
            for reason, cycles in sorted(stalls.items())
        },
        "ptxsim__register_write_conflicts.sum": counters.register_conflicts,
        "ptxsim__instruction_cache_misses.sum": sum(sm.fetch.cache.misses for sm in dispatcher.sms.values()),
        "idc__requests.sum": counters.constant_requests,
        "idc__requests_lookup_miss.sum": sum(sm.constants.misses for sm in dispatcher.sms.values()),
    }


def _l1(c: Counters) -> Metrics:
    hit_rate = _ratio(c.load_sector_hits + c.store_sector_hits, c.load_sectors + c.store_sectors)
    return {
        "l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum": c.load_requests,
        "l1tex__t_requests_pipe_lsu_mem_global_op_st.sum": c.store_requests,
        **_lookups("l1tex__t_sectors_pipe_lsu_mem_global_op_ld", c.load_sectors, c.load_sector_hits),
        **_lookups("l1tex__t_sectors_pipe_lsu_mem_global_op_st", c.store_sectors, c.store_sector_hits),
        "l1tex__t_sectors_pipe_lsu_mem_local.sum": c.local_sectors,
        "l1tex__t_sector_hit_rate.pct": 100 * hit_rate,
        "l1tex__data_pipe_lsu_wavefronts.sum": c.l1_wavefronts
        + c.shared_load_wavefronts
        + c.shared_store_wavefronts,
        "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_ld.sum": c.shared_load_wavefronts,
        "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_st.sum": c.shared_store_wavefronts,
        "l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_ld.sum": c.shared_load_conflicts,
        "l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_st.sum": c.shared_store_conflicts,
        **(
            _lookups("group__t_sectors_op_ld", c.group_sectors, c.group_sector_hits)
            if c.group_sectors
            else {}
        ),
    }


def _l2(c: Counters) -> Metrics:
    sectors = c.l2_read_sectors + c.l2_write_sectors + c.l2_atomic_sectors
    return {
        "lts__t_sectors.sum": sectors,
        **_lookups("lts__t_sectors_srcunit_tex_op_read", c.l2_read_sectors, c.l2_read_hits),
        **_lookups("lts__t_sectors_srcunit_tex_op_write", c.l2_write_sectors, c.l2_write_hits),
        "lts__t_sectors_op_atom.sum": c.l2_atomic_sectors,
        "lts__t_sectors_srcunit_ltcfabric.sum": c.l2_far_sectors,
        "lts__t_sector_hit_rate.pct": 100
        * _ratio(c.l2_read_hits + c.l2_write_hits + c.l2_atomic_hits, sectors),
        "lts__t_sector_op_read_hit_rate.pct": 100 * _ratio(c.l2_read_hits, c.l2_read_sectors),
        "lts__t_sector_op_write_hit_rate.pct": 100 * _ratio(c.l2_write_hits, c.l2_write_sectors),
        "dram__sectors_read.sum": c.dram_read_sectors,
        "dram__sectors_write.sum": c.dram_write_sectors,
        "dram__bytes_read.sum": c.dram_read_sectors * SECTOR_BYTES,
        "dram__bytes_write.sum": c.dram_write_sectors * SECTOR_BYTES,
    }


def _occupancy(counters: Counters, launch: Launch, settings: Settings) -> Metrics:
    most = settings.sm.max_warps
    return {
        "sm__warps_active.avg.pct_of_peak_sustained_active": 100
        * _ratio(counters.warp_cycles, counters.sm_cycles * most),
        "sm__maximum_warps_per_active_cycle_pct": 100 * launch.blocks_per_sm * launch.warps_per_block / most,
        "launch__waves_per_multiprocessor": launch.blocks / (launch.sm_count * launch.blocks_per_sm),
    }


def _energy(metrics: Metrics, settings: Settings) -> float:
    """Each activity times the preset's guess at its picojoules."""
    activities = {pipe: metrics[f"smsp__inst_executed_pipe_{name}.sum"] for pipe, name in _PIPE_NAMES.items()}
    activities |= {
        "l1_wavefront": metrics["l1tex__data_pipe_lsu_wavefronts.sum"],
        "l2_sector": metrics["lts__t_sectors.sum"],
        "dram_sector": metrics["dram__sectors_read.sum"] + metrics["dram__sectors_write.sum"],
        "sm_cycle": metrics["sm__cycles_elapsed.avg"] * settings.sm.count,
    }
    return float(sum(count * getattr(settings.energy, name) for name, count in activities.items()) / 1000)
