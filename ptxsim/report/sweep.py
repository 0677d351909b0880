"""A launch under a grid of settings, as a table and as the rows of JSON and CSV."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ptxsim.common.errors import Error, printable
from ptxsim.common.results import SAMPLE_ERROR
from ptxsim.report.terminal import plain_console, table
from ptxsim.toolchain.names import demangled

MOST_POINTS = 10_000


class Measurement(NamedTuple):
    """A launch that did not finish has a failure, and no cost or output."""

    cycles: int | None
    metrics: dict[str, float]
    digest: str | None  # of the output
    findings: list[str]  # their kinds
    failure: str | None


@dataclass
class Sweep:
    title: str
    points: list[dict[str, Any]]  # the settings of each
    metrics: list[str]  # those to show beside the cycles
    results: dict[int, Measurement | Error] = field(default_factory=dict)  # of the points done, by position

    @property
    def measurements(self) -> list[Measurement]:
        return [result for result in self.results.values() if not isinstance(result, Error)]

    def rows(self) -> list[dict[str, Any]]:
        """In the order of the grid."""
        outputs: dict[str, int] = {}
        return [self.row(number, outputs) for number in sorted(self.results)]

    def row(self, number: int, outputs: dict[str, int]) -> dict[str, Any]:
        """`outputs` numbers the digests of the rows before it, and gains this one's."""
        result = self.results[number]
        if isinstance(result, Error):
            result = Measurement(None, {}, None, [], demangled(str(result)))
        return {
            "settings": self.points[number],
            "cycles": result.cycles,
            "output": result.digest and outputs.setdefault(result.digest, len(outputs) + 1),
            "findings": result.findings,
            "error": result.failure and printable(result.failure.replace("\n", " ")),
            "metrics": dict(sorted(result.metrics.items())),
        }


def print_sweep(sweep: Sweep) -> None:
    console, rows = plain_console(), sweep.rows()
    columns = {key: [row["settings"][key] for row in rows] for key in sweep.points[0]}
    columns["cycles"] = [row["cycles"] for row in rows]
    if any(SAMPLE_ERROR in row["metrics"] for row in rows):
        columns["+-%"] = [round(row["metrics"].get(SAMPLE_ERROR, 0)) for row in rows]
    columns |= {name: [row["metrics"].get(name) for row in rows] for name in sweep.metrics}
    if outputs_differ := any(row["output"] == 2 for row in rows):
        columns["output"] = [row["output"] for row in rows]
    cells = zip(*(map(shown, values) for values in columns.values()), strict=True)
    heading, *lines = table([list(columns), *cells], str.rjust)

    console.print(sweep.title, style="bold")
    console.print(f"  {heading}", style="cyan")
    for line, row in zip(lines, rows, strict=True):
        console.print(f"  {line}  {row['error'] or ', '.join(row['findings'])}".rstrip())
    if outputs_differ:
        console.print("The settings change the output: points with the same number have the same one.")


def is_word(value: Any) -> bool:
    """A setting that is no number: a choice, a switch or a list."""
    return isinstance(value, str | bool | tuple)


def shown(value: Any) -> str:
    if is_word(value):
        return str(list(value) if isinstance(value, tuple) else value).lower()
    if value is None:
        return "-"
    return f"{value:,.6g}" if value < 100_000 else f"{round(value):,}"
