"""The core's counters under Nsight Compute's names."""

from ptxsim.timing.core.counters import Counters
from ptxsim.timing.core.lines import SECTOR_BYTES


def _percent(part: int, whole: int) -> float:
    return 100 * part / whole if whole else 0.0


def _lookups(name: str, total: int, hits: int) -> dict[str, float]:
    return {f"{name}.sum": total, f"{name}_lookup_hit.sum": hits, f"{name}_lookup_miss.sum": total - hits}


def memory_metrics(c: Counters) -> dict[str, float]:
    l2_sectors = c.l2_read_sectors + c.l2_write_sectors + c.l2_atomic_sectors
    l2_hits = c.l2_read_hits + c.l2_write_hits + c.l2_atomic_hits
    return {
        "l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum": c.load_requests,
        "l1tex__t_requests_pipe_lsu_mem_global_op_st.sum": c.store_requests,
        **_lookups("l1tex__t_sectors_pipe_lsu_mem_global_op_ld", c.load_sectors, c.load_sector_hits),
        **_lookups("l1tex__t_sectors_pipe_lsu_mem_global_op_st", c.store_sectors, c.store_sector_hits),
        "l1tex__t_sector_hit_rate.pct": _percent(
            c.load_sector_hits + c.store_sector_hits, c.load_sectors + c.store_sectors
        ),
        "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_ld.sum": c.shared_load_wavefronts,
        "l1tex__data_pipe_lsu_wavefronts_mem_shared_op_st.sum": c.shared_store_wavefronts,
        **(
            _lookups("group__t_sectors_op_ld", c.group_sectors, c.group_sector_hits)
            if c.group_sectors
            else {}
        ),
        "lts__t_sectors.sum": l2_sectors,
        **_lookups("lts__t_sectors_srcunit_tex_op_read", c.l2_read_sectors, c.l2_read_hits),
        **_lookups("lts__t_sectors_srcunit_tex_op_write", c.l2_write_sectors, c.l2_write_hits),
        "lts__t_sector_hit_rate.pct": _percent(l2_hits, l2_sectors),
        "dram__bytes_read.sum": c.dram_read_sectors * SECTOR_BYTES,
        "dram__bytes_write.sum": c.dram_write_sectors * SECTOR_BYTES,
    }
