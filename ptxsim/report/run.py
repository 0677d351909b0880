"""What a launch changed, what it cost and what went wrong, short enough to read at a glance."""

from collections.abc import Sequence
from typing import NamedTuple

import click

from ptxsim.common.arrays import Array, unequal
from ptxsim.common.results import SAMPLE_ERROR, SAMPLED_BLOCKS, Report
from ptxsim.report.terminal import counted, finding_text, plain_console, print_rows
from ptxsim.report.watch import watch_table

_VALUES_SHOWN = 8
_FINDINGS_SHOWN = 5
L1_LOADS = "l1tex__t_sectors_pipe_lsu_mem_global_op_ld"
GROUP_LOADS = "group__t_sectors_op_ld"
L2_READS = "lts__t_sectors_srcunit_tex_op_read"


class BufferChange(NamedTuple):
    name: str
    before: Array
    after: Array


def print_run(
    title: str, report: Report, buffers: Sequence[tuple[str, str]], verdict: Sequence[tuple[str, str]]
) -> None:
    console, is_sampled = plain_console(), SAMPLED_BLOCKS in report.metrics
    if report.output:
        click.echo(report.output.removesuffix("\n").encode(errors="surrogateescape"))
    console.print(title, style="bold")
    rows = [*buffers, *cost_rows(report), *verdict]
    if not report.findings:
        rows.append(("findings", "none, but a sample cannot find stale reads" if is_sampled else "none"))
    if report.suppressed:
        rows.append(("suppressed", counted(len(report.suppressed), "finding")))
    print_rows(console, rows)
    for location, events in report.watched.items():
        console.print(f"\nwatch {location}", style="bold")
        console.out("\n".join(f"  {row}" for row in watch_table(events)), highlight=False)
    for finding in report.findings[:_FINDINGS_SHOWN]:
        console.print(finding_text(finding))
    if len(report.findings) > _FINDINGS_SHOWN:
        console.print(f"\nand {len(report.findings) - _FINDINGS_SHOWN} more findings; --json lists them all")


def buffer_rows(changes: list[BufferChange] | None) -> list[tuple[str, str]]:
    """`changes` is None if the launch did not finish."""
    if changes is None:
        return [("buffers", "untouched: the launch did not finish")]
    rows = []
    for change in changes:
        if len(indices := unequal(change.before, change.after)):
            values = change.after.ravel()
            rows.append(
                (change.name, f"{_glimpse(values, indices)}  ({len(indices):,} of {len(values):,} changed)")
            )
    return rows or [("buffers", "none changed")]


def _glimpse(values: Array, changed: Array) -> str:
    """A small buffer whole; otherwise a run from the first change, or scattered changes one by one."""
    first = 0 if len(values) <= _VALUES_SHOWN or changed[0] < _VALUES_SHOWN // 2 else changed[0]
    shown = changed[: _VALUES_SHOWN // 2]
    if shown[-1] >= first + _VALUES_SHOWN:
        text = ", ".join(f"[{index}] = {values[index]!s}" for index in shown)
        return text + " ..." * (len(changed) > len(shown))
    text = " ".join(map(str, values[first : first + _VALUES_SHOWN]))
    return (f"[{first}:] = " if first else "= ") + text + " ..." * int(first + _VALUES_SHOWN < len(values))


def cost_rows(report: Report) -> list[tuple[str, str]]:
    metrics, work = report.metrics, counted(report.warp_instructions, "warp instruction")
    if report.cycles is None:
        return [("work", work)]
    rows = [("time", f"{report.cycles:,} cycles, {metrics['gpu__time_duration.sum'] / 1000:,.2f} us, {work}")]
    if SAMPLED_BLOCKS in metrics:
        blocks = counted(int(metrics[SAMPLED_BLOCKS]), "block")
        rows.append(
            ("sample", f"{blocks}; the time is an estimate, give or take {metrics[SAMPLE_ERROR]:.0f}%")
        )
    private = [("L1 loads", L1_LOADS)]
    if f"{GROUP_LOADS}.sum" in metrics:
        private = [("L0 loads", L1_LOADS), ("L1 loads", GROUP_LOADS)]
    for label, name in (*private, ("L2 reads", L2_READS)):
        if sectors := int(metrics[f"{name}.sum"]):
            hits = int(metrics[f"{name}_lookup_hit.sum"])
            rows.append((label, f"{hits / sectors:.0%} hit ({hits:,} of {counted(sectors, 'sector')})"))
    return rows
