"""Writes that either finish or leave the old file as it was."""

import contextlib
import csv
import io
import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from fedopt.errors import FlagError, StorageError


def require_writable(folder: Path, flag: str) -> None:
    """Refuses a folder that could be neither made nor written to."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise FlagError(flag, f"needs {nearest} to be a writable folder.")


@contextlib.contextmanager
def storing(path: Path) -> Iterator[None]:
    """Explains a failure to write `path`."""
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"Cannot write {path}: {error.strerror or error}. "
            "What was saved is intact; fix that, and run the same command again."
        ) from error


def _sync_folder(folder: Path) -> None:
    # Windows and some network file systems cannot do this, and do not need it.
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is whole and on disk."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.partial")
    with storing(path):
        try:
            with draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
            _sync_folder(path.parent)
        finally:
            draft.unlink(missing_ok=True)


def remove_drafts(folder: Path) -> None:
    """Clears what killed writers left. Only the holder of the folder's lock may call it."""
    for draft in folder.glob(".*.partial"):
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def csv_text(rows: Iterable[Iterable[Any]], newline: str = "\n") -> str:
    """Rows as CSV, with floats that read back exactly and None as an empty cell."""
    text = io.StringIO()
    csv.writer(text, lineterminator=newline).writerows(rows)
    return text.getvalue()


def save_npz(file: Path | IO[bytes], arrays: Mapping[str, np.ndarray]) -> None:
    # `np.savez` would take an array named `file` for its own argument.
    with zipfile.ZipFile(file, "w") as archive:
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, values, allow_pickle=False)
