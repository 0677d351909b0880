"""What a timed launch's metrics say: what bounds it, why its warps wait, and what limits its occupancy."""

from collections.abc import Mapping
from typing import NamedTuple

from ptxsim.config.settings import Settings
from ptxsim.functional.lanes import WARP_SIZE
from ptxsim.report.terminal import counted

_SATURATED = 0.6  # a unit that is busy for this share of the time bounds the kernel
_HOT_SPOT = 1.5  # times the average slice's load
_MOST = 0.5
_MINOR = 0.05
_STALLS_NAMED = 2
_NEGLIGIBLE = 0.005
_FEWEST_UNITS, _MOST_UNITS = 3, 8

STALLS = {
    "long_scoreboard": "global or local memory",
    "short_scoreboard": "shared memory, a shuffle or the SFU",
    "wait": "a result of arithmetic",
    "gmma": "a warpgroup multiplication",
    "math_pipe_throttle": "a busy arithmetic pipe",
    "mio_throttle": "room in the shared-memory queue",
    "lg_throttle": "room in the global-memory queue",
    "not_selected": "its turn to issue",
    "branch_resolving": "a branch",
    "barrier": "other warps, at a barrier",
    "membar": "a fence or a release",
    "sleeping": "an mbarrier or a sleep",
    "no_instruction": "the instruction cache",
}
_RESOURCES = {
    "warps": "warp slots",
    "registers": "registers",
    "shared_mem": "shared memory",
    "blocks": "block slots",
}

# Each unit's metric of busy time, and the metric that counts its work, if there is one.
_IN_EACH_SM = {
    "instruction issue": ("sm__issue_active", "smsp__inst_executed"),
    "the integer pipe": ("sm__pipe_alu_cycles_active", "smsp__inst_executed_pipe_alu"),
    "the FP32 pipe": ("sm__pipe_fma_cycles_active", "smsp__inst_executed_pipe_fma"),
    "the FP64 pipe": ("sm__pipe_fp64_cycles_active", "smsp__inst_executed_pipe_fp64"),
    "the SFU pipe": ("sm__inst_executed_pipe_xu", "smsp__inst_executed_pipe_xu"),
    "the tensor cores": ("sm__pipe_tensor_cycles_active", "smsp__inst_executed_pipe_tensor"),
    "the load/store pipe": ("sm__inst_executed_pipe_lsu", "smsp__inst_executed_pipe_lsu"),
    "L1 and shared-memory bandwidth": ("l1tex__throughput", "l1tex__data_pipe_lsu_wavefronts"),
    "the bus from L1 to registers": ("l1tex__lsu_writeback_active", ""),
    "the link from SM to L2": ("l1tex__m_l1tex2xbar_req_cycles_active", ""),
    "the link from L2 to SM": ("l1tex__m_xbar2l1tex_read_sectors", ""),
    "instruction fetch": ("ptxsim__instruction_fetch_throughput", ""),
    "barrier throughput": ("ptxsim__barrier_throughput", ""),
    "the bulk copy engine": ("ptxsim__copy_engine_throughput", ""),
    "the cluster network": ("ptxsim__cluster_link_throughput", ""),
}
_IN_THE_GPU = {
    "L2 bandwidth": ("lts__throughput", "lts__t_sectors"),
    "the bridge between L2's halves": (
        "lts__ltcfabric2lts_cycles_active",
        "lts__t_sectors_srcunit_ltcfabric",
    ),
    "DRAM bandwidth": ("dram__throughput", "dram__sectors"),
    "block dispatch": ("ptxsim__block_dispatch_throughput", ""),
}


class Unit(NamedTuple):
    name: str
    busy: float  # of the time after the launch overhead, on the SMs that had a block
    work: str
    is_in_sm: bool


class Bound(NamedTuple):
    name: str
    evidence: str

    def __str__(self) -> str:
        return f"{self.name}: {self.evidence}"


class Stall(NamedTuple):
    reason: str
    share: float  # of all warps' cycles

    @property
    def meaning(self) -> str:
        return STALLS[self.reason]


def block_limits(metrics: Mapping[str, float]) -> dict[str, int]:
    """The blocks that an SM has room for, by each resource. Both modes have these."""
    return {name: int(metrics[f"launch__occupancy_limit_{key}"]) for key, name in _RESOURCES.items()}


def scarcest_resources(metrics: Mapping[str, float]) -> str:
    limits = block_limits(metrics)
    return " and ".join(name for name, blocks in limits.items() if blocks == min(limits.values()))


class Analysis:
    def __init__(self, metrics: Mapping[str, float], settings: Settings, blocks: int) -> None:
        self._metrics = metrics
        self._sms = settings.sm.count
        self._sms_used = min(blocks, self._sms)
        self._cycles = metrics["sm__cycles_elapsed.avg"]
        self._overhead = settings.dispatch.launch_latency
        self._running = max(self._cycles - self._overhead, 1)
        self.warp_slots = settings.sm.max_warps
        self.warps = metrics["sm__warps_active.avg.pct_of_peak_sustained_active"] / 100 * self.warp_slots
        self.most_warps = round(metrics["sm__maximum_warps_per_active_cycle_pct"] / 100 * self.warp_slots)
        self.waves = metrics["launch__waves_per_multiprocessor"]
        self.threads_per_instruction = metrics["smsp__thread_inst_executed_per_inst_executed.ratio"]
        self.microjoules = metrics["ptxsim__energy_uncalibrated.nanojoules"] / 1000

    def summary_rows(self) -> list[tuple[str, str]]:
        rows = [("bound by", "; then ".join(map(str, self.bounds())))]
        if stalls := [stall for stall in self.stalls()[:_STALLS_NAMED] if stall.share >= _MINOR]:
            waits = ", ".join(f"{stall.share:.0%} for {stall.meaning}" for stall in stalls)
            rows.append(("stalls", f"warps wait {waits}"))
        return rows

    def bounds(self) -> list[Bound]:
        """The launch overhead if that is most of the time, and what bounds the rest."""
        overhead = Bound(
            "launch overhead", f"{min(self._overhead / max(self._cycles, 1), 1):.0%} of the time"
        )
        return [overhead] * (self._overhead >= self._running) + [self._bound_while_running()]

    def _bound_while_running(self) -> Bound:
        busiest = self.units()[0]
        few_sms = f"only {self._sms_used} of {self._sms} SMs" if self._sms_used < self._sms else ""
        if busiest.busy >= _SATURATED:
            where = f", on {few_sms}" if few_sms and busiest.is_in_sm else ""
            return Bound(busiest.name, f"{busiest.busy:.0%} busy{where}")
        if few_sms:
            return Bound("latency", f"the grid uses {few_sms}")
        active = self._metrics["sm__cycles_active.avg"] / self._running
        if active < _MOST:
            return Bound("idle SMs", f"empty for {1 - active:.0%} of the time; blocks are short or uneven")
        if self.warps >= _MOST * self.warp_slots:
            return Bound("latency", f"the busiest unit, {busiest.name}, is {busiest.busy:.0%} busy")
        if self.waves < 1:
            cause = "the grid is small"
        elif self.most_warps <= _MOST * self.warp_slots:
            cause = f"limited by {scarcest_resources(self._metrics)}"
        else:
            cause = "warps are short or uneven"
        return Bound("latency at low occupancy", f"{self.warps:.1f} of {self.warp_slots} warps, {cause}")

    def units(self) -> list[Unit]:
        """The busiest, in order."""
        units = sorted(self._all_units(), key=lambda unit: -unit.busy)[:_MOST_UNITS]
        return units[: max(sum(unit.busy >= _NEGLIGIBLE for unit in units), _FEWEST_UNITS)]

    def _all_units(self) -> list[Unit]:
        units = [
            Unit(name, self.busy(time, is_in_sm=table is _IN_EACH_SM), self._work(work), table is _IN_EACH_SM)
            for table in (_IN_EACH_SM, _IN_THE_GPU)
            for name, (time, work) in table.items()
        ]
        hottest = self.busy("lts__throughput", "max")
        if hottest > _HOT_SPOT * self.busy("lts__throughput"):
            units.append(Unit("the busiest slice of L2", hottest, "", False))
        return units

    def busy(self, unit: str, rollup: str = "avg", is_in_sm: bool = False) -> float:
        share = self._metrics[f"{unit}.{rollup}.pct_of_peak_sustained_elapsed"] / 100
        return min(share * self._cycles / self._running * (self._sms / self._sms_used if is_in_sm else 1), 1)

    def _work(self, counter: str) -> str:
        if not counter:
            return ""
        parts = [f"{counter}_read", f"{counter}_write"] if counter.startswith("dram") else [counter]
        noun = next((noun for noun in ("sector", "wavefront") if noun in counter), "instruction")
        count = int(sum(self._metrics[f"{part}.sum"] for part in parts))
        return counted(count, noun) if count else ""  # wgmma keeps the tensor cores busy without their pipe

    def stalls(self) -> list[Stall]:
        """The longest first. The rest of the warps' time goes on issuing."""
        cycles = {
            reason: self._metrics[f"smsp__average_warps_issue_stalled_{reason}_per_issue_active.ratio"]
            for reason in [*STALLS, "selected"]
        }
        stalls = [Stall(reason, cycles[reason] / sum(cycles.values())) for reason in STALLS if cycles[reason]]
        return sorted(
            (stall for stall in stalls if stall.share >= _NEGLIGIBLE), key=lambda stall: -stall.share
        )

    def occupancy(self) -> str:
        waves = f"{self.waves:,.2f}" if self.waves >= 0.01 else "under 0.01"
        return (
            f"{self.warps:.1f} of {self.warp_slots} warps on a busy SM, with room for {self.most_warps}; "
            f"{waves} waves; {self.threads_per_instruction:.1f} of {WARP_SIZE} lanes active"
        )
