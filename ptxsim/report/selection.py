"""Which of a program's launches its reports show. It may make millions, so each choice has a bound."""

from collections import Counter
from dataclasses import replace

from ptxsim.report.launch import EndedLaunch

_MOST_KERNELS = 10
_MOST_WITH_FINDINGS = 10
_MOST_ON_TIMELINE = 10_000
_DETAILED_FOR_EACH_KERNEL = 3
_ENOUGH_ROWS = 200_000


def _cost(launch: EndedLaunch) -> int:
    return launch.report.cycles or launch.report.warp_instructions


class Highlights:
    """The launches that are worth a profile."""

    def __init__(self) -> None:
        self._costs: Counter[str] = Counter()
        self._longest: dict[str, EndedLaunch] = {}
        self._with_findings: list[EndedLaunch] = []

    def add(self, launch: EndedLaunch, has_new_findings: bool) -> None:
        self._costs[launch.kernel] += _cost(launch)
        if _cost(launch) > _cost(self._longest.setdefault(launch.kernel, launch)):
            self._longest[launch.kernel] = launch
        has_room = len(self._with_findings) < _MOST_WITH_FINDINGS
        if has_new_findings and (has_room or not launch.finished):
            self._with_findings[_MOST_WITH_FINDINGS:] = [launch]

    def longest(self) -> list[EndedLaunch]:
        """One for each of the costliest kernels."""
        return [self._longest[kernel] for kernel, _ in self._costs.most_common(_MOST_KERNELS)]

    def with_findings_first(self) -> list[EndedLaunch]:
        return list(dict.fromkeys([*self._with_findings, *self.longest()]))


class Chronicle:
    """The launches of a timeline. The first few of each kernel have their blocks and instructions."""

    def __init__(self) -> None:
        self.launches: list[EndedLaunch] = []
        self._counts: Counter[str] = Counter()
        self._rows = 0

    def wants_detail(self, kernel: str) -> bool:
        has_room = self._rows < _ENOUGH_ROWS and len(self.launches) < _MOST_ON_TIMELINE
        return has_room and self._counts[kernel] < _DETAILED_FOR_EACH_KERNEL

    def add(self, launch: EndedLaunch) -> None:
        self._counts[launch.kernel] += 1
        self._rows += sum(map(len, launch.report.timeline.values()))
        if len(self.launches) < _MOST_ON_TIMELINE:
            lines = launch.report.lines if launch.report.timeline else []
            report = replace(launch.report, metrics={}, output="", lines=lines)
            self.launches.append(replace(launch, report=report))

    def omissions(self) -> list[str]:
        if self._counts.total() == len(self.launches):
            return []
        return [f"only the first {len(self.launches):,} of {self._counts.total():,} launches are shown"]
