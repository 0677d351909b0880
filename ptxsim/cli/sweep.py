"""ptxsim sweep"""

import re
import sys
from dataclasses import replace
from math import prod
from operator import attrgetter
from pathlib import Path
from typing import Any

import click

from ptxsim.cli import BAD_INPUT, options
from ptxsim.cli.launching import LaunchOptions, launch_options, plan_of, title_of
from ptxsim.common.archives import check_outputs
from ptxsim.common.errors import Error, suggestion
from ptxsim.config.machine import changed
from ptxsim.config.overrides import by_key
from ptxsim.report.json import json_text
from ptxsim.report.sweep import MOST_POINTS, Sweep, print_sweep
from ptxsim.report.sweep_plot import check_plot, write_plot
from ptxsim.tools.fan_out import Workers
from ptxsim.tools.plan import Plan
from ptxsim.tools.sweep import check_metrics, points_of, run_sweep


@click.command()
@launch_options
@click.option(
    "--vary",
    multiple=True,
    required=True,
    metavar="KEY=V1,V2,...",
    help="Try each value of a setting. With several, try every combination.",
)
@click.option(
    "--metric", "metrics", multiple=True, metavar="NAME", help="Add a metric to the table and plot."
)
@options.seed_option
@options.sample_option
@options.time_only_option
@click.option(
    "--csv",
    type=options.OUTPUT,
    metavar="OUT.csv",
    help="Save each point as it finishes, and resume from those.",
)
@click.option(
    "--plot", type=options.OUTPUT, metavar="OUT.png", help="Draw against the first setting: PNG, SVG or PDF."
)
@options.workers_options
@options.json_option
def sweep(
    given: LaunchOptions,
    vary: tuple[str, ...],
    metrics: tuple[str, ...],
    seed: int,
    sample: bool,
    time_only: bool,
    csv: Path | None,
    plot: Path | None,
    workers: Workers,
    as_json: bool,
) -> None:
    """Run a kernel under a grid of settings. Show what it costs under each."""
    check_outputs(given.inputs, {"--csv": csv, "--plot": plot})
    plan = replace(plan_of(given), seed=seed, sample=sample, time_only=time_only)
    axes = _axes(plan, options.overrides(given.assignments), vary)
    if metrics:
        check_metrics(metrics, max(axes.get("group.size", [plan.machine.settings.group.size])))
    if plot:
        check_plot(plot, prod(map(len, list(axes.values())[1:])))
    found = Sweep(title_of(given, plan), points_of(axes), list(dict.fromkeys(metrics)))
    try:
        run_sweep(found, plan, csv, workers)
    finally:
        if found.measurements:
            if as_json:
                click.echo(json_text(found.rows()))
            else:
                print_sweep(found)
            if plot:
                write_plot(plot, found)
    sys.exit(_status(found, given.check))


def _axes(plan: Plan, fixed: dict[str, Any], texts: tuple[str, ...]) -> dict[str, list[Any]]:
    """The values of each setting, all checked before anything runs."""
    machine, known = plan.machine, by_key(plan.machine.settings)
    axes: dict[str, list[Any]] = {}
    for text in texts:
        key, equals, values = (part.strip() for part in text.partition("="))
        if not equals:
            raise Error(f"--vary takes KEY=V1,V2,..., not {text!r}")
        if key not in known:
            raise Error(f"unknown setting {key}{suggestion(key, known)}")
        if key in axes or key in fixed:
            raise Error(f"--vary {key}: that setting is given twice")
        axes[key] = re.split(r"(?<=\])\s*," if values.startswith("[") else ",", values)
        if prod(map(len, axes.values())) > MOST_POINTS:
            raise Error(f"a sweep may have {MOST_POINTS:,} points at most")
        checked = (changed(machine, {key: options.setting_value(value)}).settings for value in axes[key])
        axes[key] = list(dict.fromkeys(map(attrgetter(key), checked)))
    return axes


def _status(found: Sweep, check: bool) -> int:
    errors = [result for _, result in sorted(found.results.items()) if isinstance(result, Error)]
    if not found.measurements:
        raise errors[0]
    if errors:
        return BAD_INPUT
    return int(any(each.digest is None or (check and each.findings) for each in found.measurements))
