"""ptxsim run"""

import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click

from ptxsim.cli import options
from ptxsim.cli.launching import LaunchOptions, launch_options, plan_of, title_of
from ptxsim.cli.values import files_in
from ptxsim.common.archives import check_outputs, new_archive, write_text
from ptxsim.common.arrays import Array
from ptxsim.common.errors import Error
from ptxsim.common.npy import write_array
from ptxsim.common.results import SAMPLED_BLOCKS, Report
from ptxsim.report.json import json_text
from ptxsim.report.launch import EndedLaunch
from ptxsim.report.profile import print_profile
from ptxsim.report.progress import progress_bar
from ptxsim.report.run import BufferChange, buffer_rows, print_run
from ptxsim.report.sarif import Sarif
from ptxsim.report.suppressions import Suppressions
from ptxsim.report.terminal import plain_console, say
from ptxsim.toolchain.names import demangled
from ptxsim.tools.plan import Plan


@click.command()
@launch_options
@options.mode_option
@options.seed_option
@options.registers_option
@options.sample_option
@options.time_only_option
@click.option("--save", type=options.OUTPUT, metavar="OUT.npz", help="Save the buffers.")
@options.profile_option
@options.html_option
@options.trace_option
@options.watch_option
@click.option(
    "--expect", multiple=True, metavar="NAME=FILE.npy", help="Compare a buffer with this afterwards."
)
@options.tolerance_options
@options.suppress_option
@options.sarif_option
@options.json_option
def run(
    given: LaunchOptions,
    mode: str,
    seed: int,
    registers: int | None,
    sample: bool,
    time_only: bool,
    save: Path | None,
    profile: bool,
    html: Path | None,
    trace: Path | None,
    watch: tuple[str, ...],
    expect: tuple[str, ...],
    suppress: Path | None,
    sarif: Path | None,
    as_json: bool,
    **tolerances: Any,
) -> None:
    """Run a kernel. Show what it changed, what it cost and what went wrong."""
    outputs = {"--save": save, "--html": html, "--trace": trace, "--sarif": sarif}
    check_outputs([*given.inputs, *files_in(expect), *options.named(suppress)], outputs)
    suppressions = Suppressions(suppress)
    if not expect and any(value is not None for value in tolerances.values()):
        raise Error("a tolerance needs --expect")
    if time_only and (save or expect):
        raise Error("--time-only computes no outputs, so it cannot go with --save or --expect")
    given = replace(given, assignments=options.with_registers(given.assignments, registers))
    plan = replace(plan_of(given), mode=mode, seed=seed, sample=sample, time_only=time_only)
    if expect:  # imported here to keep a plain run's start quick
        from ptxsim.cli.expecting import read_expected
        from ptxsim.tools.hardware.comparison import differences_from
        from ptxsim.tools.hardware.differences import Tolerance
        from ptxsim.tools.hardware.report import difference_fields, print_expectations

        expected = read_expected(expect, plan)
    with progress_bar(plan.blocks) as progress:
        wants_lines = profile or (mode == "timed" and bool(html or trace))
        report, results, _ = plan.run(progress=progress, watch=watch, profile=wants_lines, trace=bool(trace))
    suppressions.apply(report, plan.kernel, plan.tree, finished=results is not None)
    for warning in suppressions.warnings():
        say(f"warning: {warning}", err=True)
    changes, differences = None, []
    if results is not None:
        changes = [BufferChange(name, plan.buffers[name], after) for name, after in results.items()]
        if expect:
            differences = differences_from(expected, results, Tolerance(**tolerances), plan)

    compared = [(d.name, f"{d.differing:,} of {d.elements:,} differ from --expect") for d in differences]
    launch = _ended(given, plan, report, finished=changes is not None)
    buffers = [("buffers", "not computed")] if time_only and launch.finished else buffer_rows(changes)
    try:
        if as_json:
            fields = asdict(replace(report, lines=report.lines if profile else [], timeline={}))
            if expect:
                fields["expected"] = list(map(difference_fields, differences))
            click.echo(json_text(fields))
        else:
            _print(launch, buffers, profile)
            if differences:
                print_expectations(differences)
    finally:  # even if nobody reads the report to its end
        if save and results is not None:
            _save(save, results)
        if sarif:
            log = Sarif(given.file)
            log.add(report.findings, launch.kernel, plan.tree)
            write_text(sarif, log.text())
        if html:
            from ptxsim.report.page import launch_page

            write_text(html, launch_page(replace(launch, buffers=buffers + compared)))
        if trace:
            from ptxsim.report.trace import trace_json

            write_text(trace, trace_json(launch.title, launch.settings.sm.clock_mhz, [launch]))
    differs = any(found.differing for found in differences)
    sys.exit(1 if changes is None or differs or (given.check and report.findings) else 0)


def _ended(given: LaunchOptions, plan: Plan, report: Report, finished: bool) -> EndedLaunch:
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
    if SAMPLED_BLOCKS in report.metrics:
        facts.append("estimated from a sample, which cannot find stale reads")
    return EndedLaunch(
        kernel=demangled(plan.kernel),
        title=f"{title_of(given, plan)}, {plan.mode}" + (f", seed {plan.seed}" if plan.seed else ""),
        facts=facts,
        blocks=plan.blocks,
        report=report,
        finished=finished,
        settings=plan.machine.settings,
        module=plan.tree,
        folder=Path(plan.tree.path).parent,
    )


def _print(launch: EndedLaunch, buffers: list[tuple[str, str]], profile: bool) -> None:
    print_run(launch.title, launch.report, buffers, launch.verdict())
    if profile:
        print_profile(plain_console(), launch)


def _save(path: Path, arrays: dict[str, Array]) -> None:
    """Written member by member, since np.savez would take a buffer named `file` for its own argument."""
    with new_archive(path) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                write_array(member, array)
