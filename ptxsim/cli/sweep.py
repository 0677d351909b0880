"""ptxsim sweep"""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import product
from math import prod
from pathlib import Path
from time import monotonic
from typing import Any

import click

from ptxsim.archives import check_outputs
from ptxsim.cli import BAD_INPUT, options
from ptxsim.cli.launching import LaunchOptions, launch_options, plan_of, title_of
from ptxsim.errors import Error, suggestion
from ptxsim.fan_out import Workers, fan_out
from ptxsim.plan import Plan
from ptxsim.report.json import json_text
from ptxsim.report.progress import tally
from ptxsim.report.sweep import Measurement, Sweep, print_sweep, write_csv
from ptxsim.report.sweep_plot import check_plot, write_plot
from ptxsim.rig import changed, load_machine

_MOST_POINTS = 10_000
_QUICK_SAVE_SECONDS = 0.05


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
@click.option(
    "--csv", type=options.OUTPUT, metavar="OUT.csv", help="Save every metric of each point, as it finishes."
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
    csv: Path | None,
    plot: Path | None,
    workers: Workers,
    as_json: bool,
) -> None:
    """Run a kernel under a grid of settings. Show what it costs under each."""
    check_outputs(given.inputs, {"--csv": csv, "--plot": plot})
    axes = _axes(given, vary)
    if plot:
        check_plot(plot, prod(map(len, list(axes.values())[1:])))
    plan = replace(plan_of(given), seed=seed)
    points = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    found = Sweep(title_of(given, plan), points, list(dict.fromkeys(metrics)))

    try:
        with (
            tally(len(points), "points") as count,
            _saving(found, csv) as save,
            fan_out(partial(_measurer, plan), points, workers.at_most(len(points))) as finished,
        ):
            for number, result in finished:
                found.results[number] = result
                count()
                save()
    finally:
        if found.measurements:
            if as_json:
                click.echo(json_text(found.rows()))
            else:
                print_sweep(found)
            if plot:
                write_plot(plot, found)
    sys.exit(_status(found, given.check))


def _axes(given: LaunchOptions, texts: tuple[str, ...]) -> dict[str, list[Any]]:
    """The values of each setting, all checked before anything runs."""
    machine = load_machine(given.gpu, fixed := options.overrides(given.assignments))
    axes: dict[str, list[Any]] = {}
    for text in texts:
        key, equals, values = (part.strip() for part in text.partition("="))
        if not equals:
            raise Error(f"--vary takes KEY=V1,V2,..., not {text!r}")
        if key not in machine.settings:
            raise Error(f"unknown setting {key}{suggestion(key, machine.settings)}")
        if key in axes or key in fixed:
            raise Error(f"--vary {key}: that setting is given twice")
        axes[key] = re.split(r"(?<=\])\s*," if values.startswith("[") else ",", values)
        if prod(map(len, axes.values())) > _MOST_POINTS:
            raise Error(f"a sweep may have {_MOST_POINTS:,} points at most")
        checked = (changed(machine, {key: options.setting_value(value)}).settings[key] for value in axes[key])
        axes[key] = list(dict.fromkeys(tuple(each) if isinstance(each, list) else each for each in checked))
    return axes


def _measurer(plan: Plan) -> Callable[[dict[str, Any]], Measurement]:
    def measure(point: dict[str, Any]) -> Measurement:
        run = replace(plan, machine=changed(plan.machine, point)).run()
        return Measurement(replace(run.report, output=""), run.digest())

    return measure


@contextmanager
def _saving(found: Sweep, path: Path | None) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each point. A long file takes a tenth of the time at most."""
    due = 0.0

    def save(is_last: bool = False) -> None:
        nonlocal due
        if path and found.measurements and ((start := monotonic()) >= due or is_last):
            write_csv(path, found)
            cost = monotonic() - start
            due = start + 10 * cost if cost > _QUICK_SAVE_SECONDS else 0.0

    try:
        yield save
    finally:
        save(is_last=True)


def _status(found: Sweep, check: bool) -> int:
    errors = [result for _, result in sorted(found.results.items()) if isinstance(result, Error)]
    if not found.measurements:
        raise errors[0]
    known = {name for each in found.measurements for name in each.report.metrics}
    for name in found.metrics:
        if name not in known:
            raise Error(f"--metric {name}: no point has that metric{suggestion(name, known)}")
    if errors:
        return BAD_INPUT
    return int(any(each.digest is None or (check and each.report.findings) for each in found.measurements))
