"""The command line: a thin layer over the Python API."""

import sys
from typing import Any

import click

import ptxsim
from ptxsim.cli.campaign import campaign
from ptxsim.cli.compare import compare
from ptxsim.cli.exec import exec_
from ptxsim.cli.explore import explore
from ptxsim.cli.info import info
from ptxsim.cli.litmus import litmus
from ptxsim.cli.record import record
from ptxsim.cli.run import run
from ptxsim.timing.core import gpu

_BAD_INPUT, _INTERRUPTED = 2, 130


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ptxsim.Error as error:
            click.echo(f"error: {error}", err=True)
        except MemoryError:
            click.echo("error: this computer does not have the memory for that launch", err=True)
        except KeyboardInterrupt as interrupt:
            click.echo("\n".join(getattr(interrupt, "__notes__", ["stopped"])), err=True)
            sys.exit(_INTERRUPTED)
        sys.exit(_BAD_INPUT)


def _version() -> str:
    is_compiled = not gpu.__file__.endswith(".py")
    return f"{ptxsim.__version__} ({'compiled' if is_compiled else 'uncompiled'} timing core)"


@click.group(
    cls=_Commands,
    commands=[run, exec_, info, explore, litmus, record, compare, campaign],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(_version(), prog_name="ptxsim", message="%(prog)s %(version)s")
def main() -> None:
    """Run PTX kernels with no GPU, through a timing model whose caches hold real values."""
