"""Options that several commands share."""

import tomllib
from typing import Any

import click

from ptxsim.errors import Error
from ptxsim.settings import PRESETS

gpu_option = click.option(
    "--gpu", default="h100", show_default=True, metavar="NAME", help=f"{', '.join(PRESETS)}, or a TOML file."
)
set_option = click.option(
    "--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Override a GPU setting."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")


def shape(option: str, text: str) -> list[int]:
    try:
        return [int(size) for size in text.split(",")]
    except ValueError:
        raise Error(f"{option} takes X, X,Y or X,Y,Z in whole numbers, not {text!r}") from None


def overrides(assignments: tuple[str, ...]) -> dict[str, Any]:
    """Values are written as in a preset, except that a word needs no quotes."""
    config = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise Error(f"--set takes KEY=VALUE, not {assignment!r}")
        try:
            config[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            config[key] = text
    return config
