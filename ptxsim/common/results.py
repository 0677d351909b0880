"""What a launch gives back."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

# The metrics of a launch whose cost was estimated from a sample
SAMPLED_BLOCKS = "ptxsim__sample_blocks.sum"
SAMPLE_ERROR = "ptxsim__sample_uncertainty.pct"


class Site(NamedTuple):
    """An instruction that a finding is about."""

    line: int  # of the PTX
    source: str | None

    @property
    def source_lines(self) -> list[tuple[str, int]]:
        """Its file and line, and then the user's, if it was inlined from another file."""
        frames = (frame.rpartition(":") for frame in self.source.split(" from ")) if self.source else ()
        return [(file, int(line)) for file, _, line in frames if line.isdecimal()]


@dataclass
class Finding:
    """Something that went wrong in a launch, or may have."""

    kind: str
    message: str
    details: dict[str, Any] = field(default_factory=dict)
    count: int = 1

    @property
    def sites(self) -> list[Site]:
        """Its own, and then that of the other access, if there is one."""
        parties = self.details, self.details.get("other"), self.details.get("store")
        return [Site(party["line"], party.get("source")) for party in parties if party and "line" in party]

    @property
    def identity(self) -> Hashable:
        """The same in every launch of a kernel that has this finding."""
        return self.kind, frozenset(self.sites)

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"


@dataclass
class Report:
    """The cost of a launch, and its findings. `cycles` is None in functional mode."""

    cycles: int | None
    warp_instructions: int
    metrics: dict[str, float]
    findings: list[Finding]
    output: str = ""  # a byte that is not UTF-8 is kept by "surrogateescape"
    watched: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # events, by location
    lines: list[dict[str, Any]] = field(default_factory=list)  # the cost of each line of PTX
    timeline: dict[str, list[dict[str, int]]] = field(default_factory=dict)
    suppressed: list[Finding] = field(default_factory=list)  # by the rules of --suppress
