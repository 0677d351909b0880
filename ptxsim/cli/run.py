"""ptxsim run"""

import os
import sys
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import click
import numpy as np

from ptxsim.archives import check_folder, new_archive, replacing
from ptxsim.cli import options
from ptxsim.cli.launching import LaunchOptions, launch_options, plan_of, title_of
from ptxsim.errors import Error
from ptxsim.plan import Plan
from ptxsim.ptx.types import Array
from ptxsim.report.analysis import Analysis
from ptxsim.report.json import run_json
from ptxsim.report.progress import progress_bar
from ptxsim.report.terminal import BufferChange, buffer_rows, print_run
from ptxsim.results import Report
from ptxsim.toolchain.names import demangled

_OUTPUT = click.Path(dir_okay=False, path_type=Path)


@click.command()
@launch_options
@options.mode_option
@options.seed_option
@click.option(
    "--registers", type=int, metavar="N", help="Registers for each thread, in place of the estimate."
)
@click.option("--save", type=_OUTPUT, metavar="OUT.npz", help="Save the buffers.")
@click.option("--profile", is_flag=True, help="Show where the time goes: units, stalls, occupancy and lines.")
@click.option("--html", type=_OUTPUT, metavar="OUT.html", help="Write the report as one web page.")
@click.option("--trace", type=_OUTPUT, metavar="OUT.json", help="Write a timeline for Perfetto.")
@click.option("--watch", multiple=True, metavar="NAME[INDEX]", help="List every event on this element.")
@click.option(
    "--expect", multiple=True, metavar="NAME=FILE.npy", help="Compare a buffer with this afterwards."
)
@options.tolerance_options
@options.json_option
def run(
    given: LaunchOptions,
    mode: str,
    seed: int,
    registers: int | None,
    save: Path | None,
    profile: bool,
    html: Path | None,
    trace: Path | None,
    watch: tuple[str, ...],
    expect: tuple[str, ...],
    as_json: bool,
    **tolerances: Any,
) -> None:
    """Run a kernel, and show what it changed, what it cost and what went wrong."""
    _check_outputs(given.file, {"--save": save, "--html": html, "--trace": trace})
    if not expect and any(value is not None for value in tolerances.values()):
        raise Error("a tolerance needs --expect")
    if registers is not None:
        given = replace(given, assignments=(*given.assignments, f"compiler.registers={registers}"))
    plan = replace(plan_of(given), mode=mode, seed=seed)
    if expect:  # imported here to keep a plain run's start quick
        from ptxsim.cli.expecting import differences_from, read_expected
        from ptxsim.hardware.differences import Tolerance
        from ptxsim.report.comparison import expectations_json, print_expectations

        expected = read_expected(expect, plan)
    with progress_bar(prod(plan.grid)) as progress:
        wants_lines = profile or (mode == "timed" and bool(html or trace))
        report, results, _ = plan.run(progress=progress, watch=watch, profile=wants_lines, trace=bool(trace))
    changes, differences = None, []
    if results is not None:
        changes = [BufferChange(name, plan.buffers[name], after) for name, after in results.items()]
        if expect:
            differences = differences_from(expected, results, Tolerance(**tolerances), plan)

    title = f"{title_of(given, plan)}, {mode}" + (f", seed {seed}" if seed else "")
    try:
        if as_json:
            shown = replace(report, lines=report.lines if profile else [], timeline={})
            click.echo(expectations_json(shown, differences) if expect else run_json(shown))
        else:
            _print(title, plan, report, changes, profile)
            if differences:
                print_expectations(differences)
    finally:  # even if nobody reads the report to its end
        if save and results is not None:
            _save(save, results)
        if html:
            compared = [
                (d.name, f"{d.differing:,} of {d.elements:,} differ from --expect") for d in differences
            ]
            _write(html, _page(given, plan, report, buffer_rows(changes) + compared, changes is not None))
        if trace:
            from ptxsim.report.trace import trace_json

            clock_mhz = plan.machine.settings["sm.clock_mhz"]
            _write(trace, trace_json(title, report, plan.tree, clock_mhz, prod(plan.grid)))
    differs = any(found.differing for found in differences)
    sys.exit(1 if changes is None or differs or (given.check and report.findings) else 0)


def _check_outputs(file: str, outputs: dict[str, Path | None]) -> None:
    owners = {os.path.realpath(file): "the input"}
    for option, path in outputs.items():
        if path is None:
            continue
        check_folder(option, path)
        if path.exists() and not path.is_file():
            raise Error(f"{option} {path}: it is not a plain file")
        if not os.access(path.parent, os.W_OK):
            raise Error(f"{option} {path}: cannot write in {path.parent}")
        if (owner := owners.setdefault(os.path.realpath(path), option)) != option:
            raise Error(f"{option} {path}: that file is also {owner}")


def _analysis(plan: Plan, report: Report) -> Analysis | None:
    return None if report.cycles is None else Analysis(report.metrics, plan.machine.settings, prod(plan.grid))


def _print(title: str, plan: Plan, report: Report, changes: list[BufferChange] | None, profile: bool) -> None:
    analysis = _analysis(plan, report)
    print_run(title, report, changes, analysis.summary_rows() if analysis and changes is not None else [])
    if analysis and profile:
        from ptxsim.report.listing import source_lines
        from ptxsim.report.profile import print_profile

        print_profile(analysis, report.metrics, source_lines(report.lines, plan.tree.path))


def _page(
    given: LaunchOptions, plan: Plan, report: Report, buffers: list[tuple[str, str]], finished: bool
) -> str:
    from ptxsim.report.listing import source_lines
    from ptxsim.report.page import Heading, page_html

    shapes = {
        "grid": given.grid,
        "block": given.block,
        "cluster": given.cluster,
        "shared": given.shared,
        "seed": plan.seed,
    }
    facts = [Path(given.file).name, plan.machine.name, plan.mode]
    facts += [f"{name} {value}" for name, value in shapes.items() if value]
    facts += [*["warm"] * given.warm, *["checked"] * given.check, *given.assignments]
    heading, lines = (
        Heading(demangled(plan.kernel), facts, finished),
        source_lines(report.lines, plan.tree.path),
    )
    return page_html(heading, report, buffers, plan.machine.settings, _analysis(plan, report), lines)


def _write(path: Path, text: str) -> None:
    with replacing(path) as unfinished:
        unfinished.write_text(text, encoding="utf-8", errors="replace")


def _save(path: Path, arrays: dict[str, Array]) -> None:
    """Written member by member, since np.savez would take a buffer named `file` for its own argument."""
    with new_archive(path) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
