"""ptxsim compare, and the options that `run --expect` shares with it."""

import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

from ptxsim.cli import options
from ptxsim.device import MODES, Device
from ptxsim.errors import Error
from ptxsim.hardware.capture import SUFFIX
from ptxsim.report.json import strict
from ptxsim.settings import load_settings

_DIFFERS, _BAD_INPUT = 1, 2


def tolerance_options(command: Callable[..., None]) -> Callable[..., None]:
    for name, kind, metavar, text in [
        ("--ulps", click.IntRange(0, 2**63), "N", "Let floats differ by this many units in the last place."),
        ("--atol", click.FloatRange(0), "X", "Let floats differ by this much."),
        ("--rtol", click.FloatRange(0), "X", "Let floats differ by this fraction of the expected value."),
    ]:
        command = click.option(name, type=kind, metavar=metavar, help=text)(command)
    return command


@click.command()
@click.argument("captures", nargs=-1, required=True, metavar="CAPTURE...", type=click.Path(path_type=Path))
@click.option("--gpu", metavar="NAME", help="A preset. By default, the nearest to the recorded GPU.")
@options.set_option
@click.option("--mode", type=click.Choice(MODES), default="timed", help="Functional is faster, with no time.")
@click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="Vary the schedule.")
@tolerance_options
@options.json_option
def compare(
    captures: tuple[Path, ...],
    gpu: str | None,
    assignments: tuple[str, ...],
    mode: str,
    seed: int,
    as_json: bool,
    **tolerances: Any,
) -> None:
    """Replay captures, or folders of them, and show where the simulator and the GPU differ."""
    from ptxsim.hardware import comparison
    from ptxsim.hardware.capture_file import read_capture
    from ptxsim.hardware.differences import Tolerance
    from ptxsim.report.comparison import comparison_fields, print_comparison

    overrides = options.overrides(assignments)
    load_settings(gpu or "h100", overrides)  # a mistake in these is reported once
    results: list[dict[str, Any]] = []
    for path in _files(captures):
        try:
            capture = read_capture(path)
            preset, config = (gpu, {}) if gpu else comparison.nearest_preset(capture.gpu.architecture)
            make_device = partial(Device, preset, mode, seed=seed, config=config | overrides)
            compared = comparison.compare(capture, make_device, Tolerance(**tolerances))
        except Error as error:
            problem = str(error).removeprefix(f"{path}: ")
            click.echo(f"error: {path}: {problem}", err=True)
            results.append({"capture": str(path), "error": problem})
            continue
        results.append({"capture": str(path), **comparison_fields(compared)})
        if not as_json:
            print_comparison(str(path), Path(preset).stem, compared)

    verdicts = [result.get("agrees") for result in results]
    if as_json:
        click.echo(json.dumps(strict(results), indent=2))
    elif len(results) > 1:
        agree, differ, failed = map(verdicts.count, (True, False, None))
        click.echo(
            f"\n{agree:,} agree, {differ:,} differ" + f", {failed:,} could not be replayed" * bool(failed)
        )
    sys.exit(_BAD_INPUT if None in verdicts else _DIFFERS if False in verdicts else 0)


def _files(places: tuple[Path, ...]) -> list[Path]:
    files = []
    for place in places:
        if not (found := sorted(place.rglob(f"*{SUFFIX}")) if place.is_dir() else [place]):
            raise Error(f"{place} holds no {SUFFIX} file")
        files += found
    return files
