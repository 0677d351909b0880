"""Writes files, such as .npz files and captures, so that a failure leaves the old file whole."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from zipfile import ZIP_STORED, ZipFile

from ptxsim.errors import Error
from ptxsim.scratch import scratch


def check_outputs(source: str, outputs: Mapping[str, Path | None]) -> None:
    """Before the work: each option's file can be written, and is neither the input nor another's."""
    owners = {os.path.realpath(source): "the input"}
    for option, path in outputs.items():
        if path is None:
            continue
        if not path.parent.is_dir():
            raise Error(f"{option} {path}: there is no folder {path.parent}")
        if path.exists() and not path.is_file():
            raise Error(f"{option} {path}: it is not a plain file")
        if not os.access(path.parent, os.W_OK):
            raise Error(f"{option} {path}: cannot write in {path.parent}")
        if (owner := owners.setdefault(os.path.realpath(path), option)) != option:
            raise Error(f"{option} {path}: that file is also {owner}")


def write_text(path: Path, text: str) -> None:
    with replacing(path) as unfinished:
        unfinished.write_text(text, encoding="utf-8", errors="replace")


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
