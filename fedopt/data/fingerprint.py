"""Digests that tell whether a run's data has changed."""

import contextlib
import hashlib
import json
import logging
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from fedopt.data import cache
from fedopt.data.clients import ClientData

_log = logging.getLogger(__name__)

_ALWAYS_READ_BYTES = 8 * 2**20
_QUICK_BYTES = 2**30


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def of_file(path: Path) -> str:
    """A file's SHA-256. That of a large file is remembered until its size or times change."""
    status = path.stat()
    if status.st_size <= _ALWAYS_READ_BYTES:
        return _sha256(path)
    stamp = repr((str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    note = cache.folder() / "digests" / hashlib.sha256(stamp.encode()).hexdigest()[:32]
    with contextlib.suppress(OSError, ValueError):
        if re.fullmatch("[0-9a-f]{64}", known := note.read_text()):
            return known
    if status.st_size > _QUICK_BYTES:
        _log.info("Taking the fingerprint of %s, once", path)
    digest = _sha256(path)
    # A cache that cannot be written only costs time.
    with contextlib.suppress(OSError):
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_text(digest)
    return digest


def of_files(paths: Iterable[Path]) -> str:
    """A digest of the files' contents, wherever they lie."""
    return hashlib.sha256(b"".join(bytes.fromhex(of_file(path)) for path in paths)).hexdigest()


def of_path(path: Path) -> str:
    """Of a file, or of all the files in a folder."""
    return of_files(sorted(filter(Path.is_file, [path, *path.rglob("*")])))


def of_value(value: object) -> str:
    """A digest of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def of_clients(*splits: ClientData | None) -> str:
    """A digest of every id and record."""
    digest = hashlib.sha256()
    for split in filter(None, splits):
        for client, records in zip(split.ids, split, strict=True):
            for name, values in sorted(records.items()):
                digest.update(repr((client, name, values.dtype.str, values.shape)).encode())
                is_text = values.dtype == np.dtype(object)
                digest.update(repr(values.tolist()).encode() if is_text else values.tobytes())
    return digest.hexdigest()
