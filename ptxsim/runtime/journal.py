"""What a program's launches did and cost, told on stderr."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from rich.console import Console

from ptxsim.functional.launch import Shape
from ptxsim.report.json import run_json
from ptxsim.report.progress import progress_bar
from ptxsim.report.terminal import cost_rows, counted, finding_text
from ptxsim.results import Report
from ptxsim.toolchain.names import demangle_findings, demangled, short_name

_FINDINGS_SHOWN = 20
_LONGEST_NAME = 100


class Journal:
    """Findings are told as they come, each place once, and costs at the end."""

    def __init__(self, keeps_launches: bool) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._keeps_launches = keeps_launches
        self._counts: Counter[str] = Counter()
        self._totals: dict[str, Report] = {}
        self._failures: set[tuple[str, str]] = set()
        self.places: set[tuple[str, str, int | None]] = set()  # of findings
        self.launches: list[dict[str, Any]] = []
        self.has_fault = False

    def launching(self, blocks: int) -> AbstractContextManager[Callable[[int, int], None]]:
        return progress_bar(blocks)

    def launched(self, kernel: str, grid: Shape, block: Shape, report: Report, finished: bool) -> None:
        self.has_fault |= not finished
        self._add_cost(kernel, report)
        demangle_findings(report)
        if self._keeps_launches:
            launch = {"kernel": demangled(kernel), "grid": grid, "block": block}
            self.launches.append(launch | json.loads(run_json(report)))

        places = [(kernel, finding.kind, finding.details.get("line")) for finding in report.findings]
        new = [f for f, place in zip(report.findings, places, strict=True) if place not in self.places]
        shown = new[: max(_FINDINGS_SHOWN - len(self.places), 0)]
        if not finished and not shown:
            shown = report.findings[:1]  # a fault is always told
        self.places.update(places)
        if shown:
            shape = f"grid {_shape_text(grid)}, block {_shape_text(block)}"
            self._console.print(
                f"ptxsim: launch {self._counts[kernel]} of {_title(kernel)}: {shape}", style="bold"
            )
            for finding in shown:
                self._console.print(finding_text(finding))
            self._console.print()

    def call_failed(self, function: str, status: str, reason: str) -> None:
        """Many programs never look at a result."""
        if (function, status) not in self._failures:
            self._failures.add((function, status))
            self._console.print(f"ptxsim: {function} returns {status}: {demangled(reason)}")

    def summarise(self, setting: str) -> None:
        launches = self._counts.total()
        findings = counted(len(self.places), "finding") if self.places else "no findings"
        if len(self.places) > _FINDINGS_SHOWN:
            findings += " (--report lists them all)"
        self._console.print(f"ptxsim: {_launches(launches)} on {setting}, {findings}", style="bold")
        for kernel, total in self._totals.items():
            self._console.print(f"  {_title(kernel)}: {_launches(self._counts[kernel])}")
            for label, text in cost_rows(total):
                self._console.print(f"    {label:8}  {text}")

    def _add_cost(self, kernel: str, report: Report) -> None:
        self._counts[kernel] += 1
        total = self._totals.setdefault(kernel, Report(None, 0, defaultdict(float), []))
        total.warp_instructions += report.warp_instructions
        if report.cycles is not None:
            total.cycles = (total.cycles or 0) + report.cycles
        for name, value in report.metrics.items():
            if name.endswith(".sum"):
                total.metrics[name] += value


def _launches(number: int) -> str:
    return f"{number:,} launch{'' if number == 1 else 'es'}"


def _shape_text(shape: Shape) -> str:
    return ",".join(map(str, shape)).removesuffix(",1").removesuffix(",1")


def _title(kernel: str) -> str:
    name = demangled(kernel)
    return name if len(name) <= _LONGEST_NAME else short_name(kernel)
