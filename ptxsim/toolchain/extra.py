"""The libraries that only the `programs` extra installs."""

from importlib.util import find_spec

from ptxsim.errors import Error


def require_extra() -> None:
    if not all(map(find_spec, ("elftools", "lz4", "zstandard"))):
        raise Error("reading CUDA binaries needs more libraries: pip install 'ptxsim[programs]'")
