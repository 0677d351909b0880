"""Writes ZIP files, such as .npz files and captures, so that a failure leaves the old file whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZIP_STORED, ZipFile

from ptxsim.errors import Error


@contextmanager
def new_archive(path: Path, compression: int = ZIP_STORED) -> Iterator[ZipFile]:
    try:
        with TemporaryDirectory(dir=path.parent) as folder:
            unfinished = Path(folder, "unfinished")
            with ZipFile(unfinished, "w", compression) as archive:
                yield archive
            unfinished.replace(path)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None
