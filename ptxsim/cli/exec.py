"""ptxsim exec"""

import json
import signal
import sys
from functools import partial
from pathlib import Path

import click

from ptxsim.archives import replacing
from ptxsim.cli import options
from ptxsim.device import MODES, Device
from ptxsim.errors import Error
from ptxsim.toolchain.formats import require_extra
from ptxsim.toolchain.names import demangling_errors

_SIGNALLED = 128  # plus the signal's number, as shells report it


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.argument("program")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[ARGS]...")
@options.gpu_option
@options.set_option
@click.option(
    "--mode", type=click.Choice(MODES), default="timed", help="Functional is faster, with no caches."
)
@click.option("--check", is_flag=True, help="Also look for races, uninitialised reads and barrier misuse.")
@click.option("--seed", default=0, metavar="N", help="Vary the schedule. 0 is the plain one.")
@click.option("--max-cycles", type=int, metavar="N", help="Give up on a launch after this many cycles.")
@click.option(
    "--report",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="OUT.json",
    help="Save the report of every launch.",
)
def exec_(
    program: str,
    arguments: tuple[str, ...],
    gpu: str,
    assignments: tuple[str, ...],
    mode: str,
    check: bool,
    seed: int,
    max_cycles: int | None,
    report: Path | None,
) -> None:
    """Run a CUDA program: a .cu file, or a binary built with `-cudart shared`.

    Options go before PROGRAM; all that follows it is the program's.
    """
    if sys.platform != "linux":
        raise Error("exec needs Linux")
    if report and not report.parent.is_dir():
        raise Error(f"--report {report}: there is no folder {report.parent}")
    require_extra()
    from ptxsim.runtime.journal import Journal  # here, so that other commands start quickly
    from ptxsim.runtime.program import run_program

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda received, _: sys.exit(_SIGNALLED + received))  # and so tidy up
    make_device = partial(
        Device, gpu, mode, check, seed, options.overrides(assignments), max_cycles=max_cycles
    )
    journal = Journal(keeps_launches=report is not None)
    with demangling_errors():
        status = run_program(program, arguments, make_device, journal)

    if status < 0:
        click.echo(f"ptxsim: {program} was ended by a signal: {signal.strsignal(-status)}", err=True)
        status = _SIGNALLED - status
    journal.summarise(f"{Path(gpu).stem}, {mode}" + (f", seed {seed}" if seed else ""))
    if report:
        with replacing(report) as unfinished:
            unfinished.write_text(json.dumps({"launches": journal.launches}, indent=2), encoding="utf-8")
    sys.exit(1 if journal.has_fault or (check and journal.places) else status)
