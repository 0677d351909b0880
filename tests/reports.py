"""Short ways to get a report from the command line."""

import shlex
from pathlib import Path

from click.testing import CliRunner
from harness import kernel_source

from ptxsim.cli import main

SAMPLES = Path(__file__).parents[1] / "samples"
SMALL_GPU = "--gpu v100 --set sm.count=2"
MESSAGE = "--grid 2 --block 1 --arg data=u32:7 --arg flags=u32:zeros:64 --arg seen=u32:zeros:2"


def run_file(path, options, *more):
    arguments = ["run", str(path), *shlex.split(options), *map(str, more)]
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def run_kernel(folder, body, options, *more, preamble=""):
    """The kernel has one pointer, in %x."""
    (folder / "k.ptx").write_text(kernel_source(body, ["x"], preamble))
    return run_file(folder / "k.ptx", options, *more)
