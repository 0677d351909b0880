"""A launch under a grid of settings, as a table, CSV and JSON."""

import csv
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ptxsim.archives import replacing
from ptxsim.errors import Error
from ptxsim.report.terminal import plain_console, table
from ptxsim.results import Report
from ptxsim.toolchain.names import demangled

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


class Measurement(NamedTuple):
    report: Report
    digest: bytes | None  # of the output; None if the launch did not finish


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
        """In the order of the grid. A launch that did not finish has no cost."""
        rows = []
        outputs: dict[bytes, int] = {}
        for number, result in sorted(self.results.items()):
            row: dict[str, Any] = {"settings": self.points[number], "cycles": None, "output": None}
            row |= {"findings": [], "error": None, "metrics": {}}
            rows.append(row)
            if isinstance(result, Error):
                row["error"] = demangled(str(result))
                continue
            report, digest = result
            row["findings"] = sorted({finding.kind for finding in report.findings})
            if digest is None:
                row["error"] = str(report.findings[0]).partition("\n")[0]
            else:
                row |= {"cycles": report.cycles, "metrics": report.metrics}
                row["output"] = outputs.setdefault(digest, len(outputs) + 1)
        return rows


def print_sweep(sweep: Sweep) -> None:
    console, rows = plain_console(), sweep.rows()
    columns = {key: [row["settings"][key] for row in rows] for key in sweep.points[0]}
    columns["cycles"] = [row["cycles"] for row in rows]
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


def write_csv(path: Path, sweep: Sweep) -> None:
    rows = sweep.rows()
    names = sorted({name for row in rows for name in row["metrics"]})
    with (
        replacing(path) as unfinished,
        unfinished.open("w", encoding="utf-8", errors="replace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow([*sweep.points[0], "cycles", "output", "findings", "error", *names])
        for row in rows:
            summary = row["cycles"], row["output"], " ".join(row["findings"]), row["error"]
            writer.writerow(
                map(_cell, [*row["settings"].values(), *summary, *map(row["metrics"].get, names)])
            )


def _cell(value: Any) -> Any:
    """A message may start with a file's name, which a spreadsheet must not take for a formula."""
    if isinstance(value, bool | tuple):
        return shown(value)
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value
