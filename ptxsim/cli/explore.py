"""ptxsim explore"""

import sys
from collections.abc import Callable, Hashable
from functools import partial
from hashlib import sha256
from typing import NamedTuple

import click

from ptxsim.cli import options
from ptxsim.cli.fan_out import fan_out, jobs_option, runs_option
from ptxsim.cli.launching import LaunchOptions, PreparedLaunch, launch_options
from ptxsim.ptx.types import Array
from ptxsim.report.outcomes import OUTCOMES_SHOWN, Difference, Outcome, outcomes_json, print_outcomes
from ptxsim.report.progress import tally
from ptxsim.report.terminal import BufferChange
from ptxsim.results import Finding


class _Run(NamedTuple):
    findings: list[Finding]
    buffers: list[tuple[str, Array]] | None  # None if the launch did not finish
    printed: list[str]  # sorted, since threads print in no promised order


class _Summary(NamedTuple):
    """What is kept of a run. Keeping the buffers of every outcome could fill the memory."""

    identity: Hashable
    failure: Finding | None
    kinds: set[str]


@click.command()
@launch_options
@runs_option
@jobs_option
@options.json_option
def explore(given: LaunchOptions, runs: int, jobs: int, as_json: bool) -> None:
    """Run a kernel under many schedules, and show each distinct outcome with a seed that replays it."""
    launch = PreparedLaunch(given)
    launch.mention_default_arguments()
    outcomes = _histogram(given, runs, jobs)
    listed = outcomes if as_json else outcomes[:OUTCOMES_SHOWN]
    _add_differences(given, [outcome for outcome in listed if not outcome.failure], jobs)

    if as_json:
        click.echo(outcomes_json(outcomes, given.warm))
    else:
        print_outcomes(launch.title, outcomes, given.warm)
    first, *others = outcomes
    sys.exit(1 if others or first.failure or (given.check and first.findings) else 0)


def _histogram(given: LaunchOptions, runs: int, jobs: int) -> list[Outcome]:
    outcomes: dict[Hashable, Outcome] = {}
    with (
        tally(runs) as count,
        fan_out(partial(_summariser, given), range(runs), min(jobs, runs)) as summaries,
    ):
        for seed, summary in enumerate(summaries):
            outcome = outcomes.setdefault(summary.identity, Outcome(seed, summary.failure))
            outcome.count += 1
            outcome.findings.update(summary.kinds)
            count()
    return sorted(outcomes.values(), key=lambda outcome: -outcome.count)


def _add_differences(given: LaunchOptions, finished: list[Outcome], jobs: int) -> None:
    """Replay each output to compare it with the first. A few replays are not worth starting processes."""
    if len(finished) < 2:
        return
    usual, *others = finished
    jobs = min(jobs, len(others) // OUTCOMES_SHOWN)
    with (
        tally(len(others), "replays") as count,
        fan_out(partial(_comparer, given, usual.seed), [each.seed for each in others], jobs) as comparisons,
    ):
        for outcome, comparison in zip(others, comparisons, strict=True):
            outcome.differences, outcome.prints_differ = comparison
            count()


def _run(launch: PreparedLaunch, seed: int) -> _Run:
    launch.restart(seed)
    report, changes = launch.run()
    if changes is None:
        return _Run(report.findings, None, [])
    buffers = [(change.name, change.after) for change in changes] + launch.variables()
    return _Run(report.findings, buffers, sorted(report.output.splitlines()))


def _summariser(given: LaunchOptions) -> Callable[[int], _Summary]:
    launch = PreparedLaunch(given)

    def summarise(seed: int) -> _Summary:
        findings, buffers, printed = _run(launch, seed)
        kinds = {finding.kind for finding in findings}
        if buffers is None:
            return _Summary((findings[0].kind, findings[0].details.get("line")), findings[0], kinds)
        digest = sha256(repr(printed).encode())
        for _, values in buffers:
            digest.update(values.tobytes())
        return _Summary(digest.digest(), None, kinds)

    return summarise


def _comparer(given: LaunchOptions, usual_seed: int) -> Callable[[int], tuple[list[Difference], bool]]:
    launch = PreparedLaunch(given)
    usual = _run(launch, usual_seed)

    def compare(seed: int) -> tuple[list[Difference], bool]:
        run, differences = _run(launch, seed), []
        for (name, expected), (_, values) in zip(usual.buffers or [], run.buffers or [], strict=True):
            if len(indices := BufferChange(name, expected, values).changed_indices()):
                first = int(indices[0])
                differences.append(
                    Difference(name, len(indices), first, values.flat[first], expected.flat[first])
                )
        return differences, run.printed != usual.printed

    return compare
