"""A GPU with fewer SMs, each of which keeps its share of what the SMs have in common."""

from typing import Any

from ptxsim.config.settings import Settings


def narrowing(whole: Settings, sms: int) -> dict[str, Any]:
    """The settings that leave each SM the bandwidths that it had."""
    share, dram, l2 = sms / whole.sm.count, whole.dram, whole.l2
    channels = 2 * max(round(dram.channels * share / 2), 1)  # L2 may have two halves
    slices = channels * max(l2.slices // dram.channels, 1)
    pace = share * dram.channels / channels  # a burst takes as long on a slower channel
    return {
        "sm.count": sms,
        "dispatch.blocks_per_cycle": whole.dispatch.blocks_per_cycle * share,
        "l2.slices": slices,
        "l2.slice_bytes_per_cycle": l2.slice_bytes_per_cycle * share * l2.slices / slices,
        "l2.bridge_bytes_per_cycle": l2.bridge_bytes_per_cycle * share,
        "dram.channels": channels,
        "dram.gb_per_s": dram.gb_per_s * share,
        "dram.write_burst_bytes": max(round(dram.write_burst_bytes * pace), 1),
        "dram.turnaround_bytes": round(dram.turnaround_bytes * pace),
    }
