"""Runs nvcc and the C compiler, leaving no process or file behind however they end."""

import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ptxsim.errors import Error
from ptxsim.scratch import Scratch, scratch

_WITH_OWN_FEATURES = 90  # from here on, compute_90a and its like add instructions such as wgmma
_SPECIAL_TO_A_SHELL = re.compile(r'[$`"]')  # within double quotes


@contextmanager
def compiled(command: list[str], what: str, parent: Path | None = None) -> Iterator[Path]:
    """Yield a compiler's output, which is deleted afterwards."""
    with ExitStack() as stack:
        try:
            place = stack.enter_context(scratch(parent))
            output = place.folder / "output"
            status, messages = _run([*command, "-o", str(output)], place)
        except OSError as error:
            raise Error(f"could not build {what}: {error.strerror}") from None
        if status:
            raise Error(f"{Path(command[0]).name} could not build {what}:\n{messages.rstrip()}")
        yield output


def nvcc_command(source: str, architecture: int) -> list[str]:
    """How to compile a file to PTX for a GPU, with the lines of the source marked."""
    if not Path(source).is_file():
        raise Error(f"{source}: No such file")
    path = os.path.abspath(source)
    if special := _SPECIAL_TO_A_SHELL.search(path):
        raise Error(f"{path}: nvcc hands the path to a shell, which would act on its {special[0]}; rename it")
    if not (nvcc := shutil.which("nvcc") or _nvcc_from_wheels()):
        raise Error(f"building {source} needs nvcc: put it on PATH, or pip install 'ptxsim[nvcc]'")
    listing = subprocess.run([nvcc, "--list-gpu-arch"], capture_output=True, text=True).stdout
    oldest = min(map(int, re.findall(r"compute_(\d+)", listing)), default=architecture)
    target = f"compute_{max(architecture, oldest)}" + "a" * (architecture >= _WITH_OWN_FEATURES)
    return [nvcc, "-lineinfo", f"-gencode=arch={target},code={target}", path]


def program_command(source: str, architecture: int) -> list[str]:
    """How to build a file into a program that uses the shared runtime."""
    command = nvcc_command(source, architecture)
    if command[0] != _nvcc_from_wheels():
        return [*command, "-cudart=shared"]
    libraries = Path(command[0]).parents[1] / "lib"  # which lacks the link named libcudart.so
    return [*command, "-cudart=none", f"-L{libraries}", "-l:libcudart.so.13"]


def _nvcc_from_wheels() -> str | None:
    return shutil.which(
        "nvcc", path=os.pathsep.join(f"{folder}/nvidia/cu13/bin" for folder in sys.path if folder)
    )


def _run(command: list[str], place: Scratch) -> tuple[int, str]:
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        env=os.environ | {"TMPDIR": str(place.folder)},
        process_group=0,
    ) as process:
        try:
            place.adopt(process.pid)
            messages, _ = process.communicate()
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise
    return process.returncode, messages
