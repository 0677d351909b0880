"""Runs nvcc and the C compiler, leaving no process or file behind however they end."""

import os
import re
import shutil
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from ptxsim.errors import Error

_WITH_OWN_FEATURES = 90  # from here on, compute_90a and its like add instructions such as wgmma


@contextmanager
def compiled(command: list[str], what: str, parent: Path | None = None) -> Iterator[Path]:
    """Yield a compiler's output, which is deleted afterwards."""
    try:
        scratch = TemporaryDirectory(prefix="ptxsim-", dir=parent)
    except OSError as error:
        raise Error(f"could not build {what}: {error.strerror}") from None
    with scratch as folder:
        output = Path(folder, "output")
        status, messages = _run([*command, "-o", str(output)], folder)
        if status:
            raise Error(f"{Path(command[0]).name} could not build {what}:\n{messages.rstrip()}")
        yield output


def nvcc_command(source: str, architecture: int) -> list[str]:
    """How to compile a file to PTX for a GPU, with the lines of the source marked."""
    if not Path(source).is_file():
        raise Error(f"{source}: No such file")
    if not (nvcc := shutil.which("nvcc")):
        raise Error(f"building {source} needs nvcc, which is not on PATH; install the CUDA toolkit")
    listing = subprocess.run([nvcc, "--list-gpu-arch"], capture_output=True, text=True).stdout
    oldest = min(map(int, re.findall(r"compute_(\d+)", listing)), default=architecture)
    target = f"compute_{max(architecture, oldest)}" + "a" * (architecture >= _WITH_OWN_FEATURES)
    return [nvcc, "-lineinfo", f"-gencode=arch={target},code={target}", os.path.abspath(source)]


def _run(command: list[str], folder: str) -> tuple[int, str]:
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        env=os.environ | {"TMPDIR": folder},
        process_group=0,
    ) as process:
        try:
            messages, _ = process.communicate()
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise
    return process.returncode, messages
