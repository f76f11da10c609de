"""Writes a file or folder that appears whole, and replaces nothing unasked."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from fedopt.errors import FlagError
from fedopt.prediction.stored import StoredRun
from fedopt.records import atomic
from fedopt.records.layout import REPLACED


def checked(out: str | os.PathLike[str], run: StoredRun, overwrite: bool) -> Path:
    """Refuses a place that cannot be written, before any work is done."""
    if not os.fspath(out) or "\0" in os.fspath(out):
        raise FlagError("out", f"must be a path, not {out!r}.")
    path = Path(out).expanduser()
    place, root = path.resolve(), run.files.root.resolve()
    if any(place.is_relative_to(root / part) for part in ("checkpoints", "frozen")) or (
        any(place.is_relative_to(root / part) for part in ("results", REPLACED)) and place.exists()
    ):
        raise FlagError("out", f"names {path}, among the runs' own files. Name another place.")
    for source in run.sources() if place.exists() else ():
        if place.samefile(source) or source.is_relative_to(place) or place.is_relative_to(source):
            raise FlagError(
                "out", f"names {path}, but {run.name} was made from {source}. Name another place."
            )
    if os.path.lexists(path) and not overwrite:
        raise FlagError("out", f"names {path}, which exists. Name another, or add --overwrite.")
    atomic.require_writable(place.parent, "out")
    return path


@contextlib.contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """A place to write, from which the file or folder is then moved to `path`."""
    path = path.resolve()
    with atomic.storing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(".partial", ".fedopt-", path.parent) as folder:
            draft = Path(folder, "new", path.name)
            draft.parent.mkdir()
            yield draft
            if path.exists():
                _check_replaceable(path, draft)
            if path.is_dir():
                path.rename(Path(folder, "old"))
            draft.replace(path)


def _check_replaceable(path: Path, draft: Path) -> None:
    """Even --overwrite removes no file that the new export does not replace."""
    if not (path.is_dir() if draft.is_dir() else path.is_file()):
        kind = "folder" if draft.is_dir() else "file"
        raise FlagError("out", f"names {path}, which is no {kind}. Name another.")
    for old in path.rglob("*") if path.is_dir() else ():
        if not (draft / old.relative_to(path)).exists():
            raise FlagError("out", f"names {path}, whose {old.name} would be lost. Name another.")
