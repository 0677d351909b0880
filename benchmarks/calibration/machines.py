"""The cards on which the curves were measured, and smaller machines in their proportions."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ptxsim
from ptxsim.config.loading import load_settings
from ptxsim.config.scale_model import narrowing
from ptxsim.config.settings import Settings

KERNELS = Path(__file__).parent / "kernels"

_GH200 = {"l2.size": 60 << 20, "dram.gb_per_s": 3940}
# By preset, the cards that it stands for, with the ways in which they differ from it.
CARDS: dict[str, dict[str, dict[str, Any]]] = {
    "v100": {"v100": {}},
    "t4": {"rtx2070_super": {"sm.clock_mhz": 1800, "dram.gb_per_s": 448}},
    "a100": {"a100_80": {}, "a100": {}, "a100_pcie_40": {"dram.gb_per_s": 1555}},
    "h100": {
        "gh200": _GH200,
        "h200": _GH200,
        "h100_pcie": {"sm.count": 114, "sm.clock_mhz": 1755, "dram.gb_per_s": 2000},
    },
}


@dataclass(frozen=True)
class Machine:
    gpu: str
    config: dict[str, Any]
    may_shrink: bool
    width: float = 1  # the share of the card's SMs and bandwidths that it has
    capacity: float = 1  # the share of the card's L2

    @property
    def settings(self) -> Settings:
        return load_settings(self.gpu, self.config)

    def having(self, changes: dict[str, Any]) -> "Machine":
        return replace(self, config=self.config | changes)

    def narrowed(self, sms: int) -> "Machine":
        """Fewer SMs, each with the bandwidths that it had."""
        whole = self.settings
        if not self.may_shrink or sms >= whole.sm.count:
            return self
        return replace(self.having(narrowing(whole, sms)), width=sms / whole.sm.count)

    def with_capacity(self, share: float) -> "Machine":
        """A smaller L2. The caller shrinks its working set by `capacity`."""
        if not self.may_shrink or share >= 1:
            return self
        return replace(self.having({"l2.size": round(self.settings.l2.size * share)}), capacity=share)

    def load(self, curve: str) -> tuple[ptxsim.Device, ptxsim.Module]:
        device = ptxsim.Device(self.gpu, config=self.config)
        return device, device.load(KERNELS / f"{curve}.ptx")

    def gb_per_s(self, moved_bytes: float, cycles: float) -> float:
        """The rate of the whole card."""
        return moved_bytes / cycles * self.settings.sm.clock_mhz / 1000 / self.width
