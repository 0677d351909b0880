"""Writes files, such as .npz files and captures, so that a failure leaves the old file whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import ZIP_STORED, ZipFile

from ptxsim.errors import Error
from ptxsim.scratch import scratch


def check_folder(option: str, path: Path | None) -> None:
    """Before the work whose results go there."""
    if path and not path.parent.is_dir():
        raise Error(f"{option} {path}: there is no folder {path.parent}")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` once it is complete."""
    try:
        with scratch(path.parent) as place:
            unfinished = place.folder / "unfinished"
            yield unfinished
            unfinished.replace(path)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None


@contextmanager
def new_archive(path: Path, compression: int = ZIP_STORED) -> Iterator[ZipFile]:
    with replacing(path) as unfinished, ZipFile(unfinished, "w", compression) as archive:
        yield archive
