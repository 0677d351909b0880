"""The kernels of a PTX file, a .cu file or a binary."""

import re
from contextlib import suppress
from pathlib import Path

from ptxsim.errors import Error
from ptxsim.ptx.parse import parse, parse_file
from ptxsim.ptx.syntax import Function, Module
from ptxsim.toolchain.formats import ELF_MAGIC, FATBIN_MAGIC, require_extra
from ptxsim.toolchain.names import demangled, matching

_ENTRY = re.compile(r"\.entry\s+([\w$]+)")


def load_modules(file: str, architecture: int, kernel: str | None = None) -> list[Module]:
    """A binary has a module for each source file. Those without the wanted kernel may be left out."""
    if file.endswith(".cu"):
        texts = [_compiled_ptx(file, architecture)]
    elif _is_binary(Path(file)):
        texts = _embedded_ptx(file, architecture)
    else:
        return [parse_file(file)]
    if kernel is not None:
        texts = [text for text in texts if matching(kernel, _ENTRY.findall(text))] or texts
    return [parse(text, f"{file}[ptx]") for text in texts]


def find_kernels(file: str, modules: list[Module], name: str | None) -> list[tuple[Module, Function]]:
    """Those that a PTX or C++ name may mean, or all of them."""
    kernels = {kernel.name: (module, kernel) for module in modules for kernel in module.kernels}
    if name is None:
        return list(kernels.values())
    if not (names := matching(name, kernels)):
        raise Error(f"{file} has no kernel {name}; it has {demangled(', '.join(kernels)) or 'none'}")
    return [kernels[name] for name in names]


def _is_binary(path: Path) -> bool:
    with suppress(OSError):  # the PTX reader reports it
        if path.is_file():  # looking into a pipe would use it up
            with path.open("rb") as file:
                return file.read(len(ELF_MAGIC)) in (ELF_MAGIC, FATBIN_MAGIC)
    return False


def _compiled_ptx(file: str, architecture: int) -> str:
    from ptxsim.toolchain.compilers import compiled, nvcc_command  # here, so that PTX loads quickly

    with compiled([*nvcc_command(file, architecture), "-ptx"], file) as output:
        return output.read_text(encoding="utf-8", errors="replace")


def _embedded_ptx(file: str, architecture: int) -> list[str]:
    require_extra()
    from ptxsim.toolchain.binary import read_binary
    from ptxsim.toolchain.fatbin import no_ptx, ptx_for

    entries = (ptx_for(fatbin, architecture) for fatbin in read_binary(Path(file)).fatbins)
    if not (texts := [entry.text() for entry in entries if entry]):
        raise no_ptx(file, architecture)
    return texts
