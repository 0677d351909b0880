"""ptxsim exec"""

import json
import signal
import sys
from functools import partial
from pathlib import Path

import click

from ptxsim.archives import check_folder, replacing
from ptxsim.cli import SIGNALLED, options
from ptxsim.errors import Error
from ptxsim.rig import Rig, load_machine
from ptxsim.toolchain.formats import require_extra
from ptxsim.toolchain.names import demangling_errors


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.argument("program")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[ARGS]...")
@options.gpu_option
@options.set_option
@options.mode_option
@options.check_option
@options.seed_option
@options.max_cycles_option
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
    check_folder("--report", report)
    require_extra()
    from ptxsim.runtime.journal import Journal  # here, so that other commands start quickly
    from ptxsim.runtime.program import run_program

    machine = load_machine(gpu, options.overrides(assignments))
    make_device = partial(Rig, machine, mode=mode, check=check, seed=seed, max_cycles=max_cycles)
    journal = Journal(keeps_launches=report is not None)
    with demangling_errors():
        status = run_program(program, arguments, make_device, journal)

    if status < 0:
        click.echo(f"ptxsim: {program} was ended by a signal: {signal.strsignal(-status)}", err=True)
        status = SIGNALLED - status
    journal.summarise(f"{machine.name}, {mode}" + (f", seed {seed}" if seed else ""))
    if report:
        with replacing(report) as unfinished:
            unfinished.write_text(json.dumps({"launches": journal.launches}, indent=2), encoding="utf-8")
    sys.exit(1 if journal.has_fault or (check and journal.places) else status)
