"""Options that several commands share."""

import os
import re
import tomllib
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from ptxsim.common.errors import Error
from ptxsim.config.loading import PRESETS
from ptxsim.system.system import MODES

Command = Callable[..., None]

OUTPUT = click.Path(dir_okay=False, path_type=Path)
_MOST_JOBS_BY_DEFAULT = 8
_MOST_GPUS = 72

gpu_option = click.option(
    "--gpu", default="h100", show_default=True, metavar="NAME", help=f"{', '.join(PRESETS)}, or a TOML file."
)
set_option = click.option(
    "--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Override a GPU setting."
)
gpus_option = click.option(
    "--gpus",
    type=click.IntRange(1, _MOST_GPUS),
    default=1,
    help="How many GPUs a whole program has.",
    metavar="N",
)
warm_option = click.option("--warm", is_flag=True, help="Start each L1 with copies of the buffers.")
sample_option = click.option(
    "--sample",
    is_flag=True,
    help="Estimate a large launch's time from some of its blocks. The rest just run.",
)
time_only_option = click.option(
    "--time-only", is_flag=True, help="Like --sample, but run no other blocks, and change no buffer."
)
watch_option = click.option(
    "--watch", multiple=True, metavar="NAME[INDEX]", help="List every event on this element."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
mode_option = click.option(
    "--mode", type=click.Choice(MODES), default="timed", help="Functional is faster, with no caches."
)
seed_option = click.option(
    "--seed", type=click.IntRange(0), default=0, metavar="N", help="Vary the schedule. 0 is the plain one."
)
check_option = click.option(
    "--check", is_flag=True, help="Also look for races, uninitialised reads and barrier misuse."
)
max_cycles_option = click.option(
    "--max-cycles", type=int, metavar="N", help="Give up on a launch, as on a hang, after this many cycles."
)
registers_option = click.option(
    "--registers", type=int, metavar="N", help="Registers for each thread, as `ptxas -v` counts them."
)
profile_option = click.option(
    "--profile", is_flag=True, help="Show where the time goes: units, stalls, occupancy and lines."
)
html_option = click.option(
    "--html", type=OUTPUT, metavar="OUT.html", help="Write the report as one web page."
)
trace_option = click.option("--trace", type=OUTPUT, metavar="OUT.json", help="Write a timeline for Perfetto.")
suppress_option = click.option(
    "--suppress",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Only count the findings that it lists.",
)
sarif_option = click.option(
    "--sarif", type=OUTPUT, metavar="OUT", help="Write the findings as SARIF, for code review."
)
runs_option = click.option(
    "--runs",
    type=click.IntRange(1, 10**9),
    default=200,
    show_default=True,
    metavar="N",
    help="Try seeds 0 to N-1.",
)


def workers_options(command: Command) -> Command:
    """Give a command --jobs and --scheduler, gathered in its argument `workers`."""
    from ptxsim.tools.fan_out import Workers  # here, so that other commands start quickly

    @click.option(
        "--jobs",
        type=click.IntRange(1, 256),
        default=min(os.cpu_count() or 1, _MOST_JOBS_BY_DEFAULT),
        metavar="N",
        help=f"Processes to use. By default, one for each core, up to {_MOST_JOBS_BY_DEFAULT}.",
    )
    @click.option("--scheduler", metavar="ADDRESS", help="Use this Dask cluster instead of local processes.")
    @wraps(command)
    def gathering(*arguments: Any, jobs: int, scheduler: str | None, **given: Any) -> None:
        if scheduler is not None and not scheduler.strip():
            raise Error("--scheduler needs an address, such as tcp://HOST:8786")
        command(*arguments, workers=Workers(jobs, scheduler), **given)

    return gathering


def tolerance_options(command: Command) -> Command:
    for name, kind, metavar, text in [
        ("--ulps", click.IntRange(0, 2**63), "N", "Let floats differ by this many units in the last place."),
        ("--atol", click.FloatRange(0), "X", "Let floats differ by this much."),
        ("--rtol", click.FloatRange(0), "X", "Let floats differ by this fraction of the expected value."),
    ]:
        command = click.option(name, type=kind, metavar=metavar, help=text)(command)
    return command


def preset_files(gpu: str) -> list[str]:
    return [] if gpu in PRESETS else [gpu]


def named(path: Path | None) -> list[str]:
    return [str(path)] if path else []


def shape(option: str, text: str) -> list[int]:
    if padded := re.search(r"(?<![\d_])0[\d_]+", text):
        raise Error(
            f"{option} {text}: {padded[0]} has a leading zero. Commas part X, Y and Z, "
            "so write each with no thousands separator, as in 1024 or 1,24"
        )
    try:
        return [int(size) for size in text.split(",")]
    except ValueError:
        raise Error(f"{option} takes X, X,Y or X,Y,Z in whole numbers, not {text!r}") from None


def with_registers(assignments: tuple[str, ...], registers: int | None) -> tuple[str, ...]:
    return assignments if registers is None else (*assignments, f"compiler.registers={registers}")


def overrides(assignments: tuple[str, ...]) -> dict[str, Any]:
    config = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise Error(f"--set takes KEY=VALUE, not {assignment!r}")
        config[key] = setting_value(text)
    return config


def setting_value(text: str) -> Any:
    """Written as in a preset, except that a word needs no quotes."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text.strip()
