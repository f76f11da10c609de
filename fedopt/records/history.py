"""A run's rows, as its checkpoint folder holds them: lines of JSON that are only ever appended.

A checkpoint names how many of the lines are its own, and their checksum. There are two copies,
since both checkpoints rest on them.
"""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from fedopt.records import atomic

_COPIES = ("rows.jsonl", "rows.copy.jsonl")


def read(folder: Path, count: int, digest: str) -> list[str] | None:
    """The first lines of a copy that has them unharmed."""
    for name in _COPIES:
        if (path := folder / name).exists():
            lines = path.read_bytes().splitlines(keepends=True)[:count]
            if hashlib.sha256(b"".join(lines)).hexdigest() == digest:
                return [line.decode().rstrip("\n") for line in lines]
    return None


class History:
    """Use it only while holding the run's lock."""

    def __init__(self, folder: Path) -> None:
        self._paths = [folder / name for name in _COPIES]
        self._digest = hashlib.sha256()
        self._count = self._size = 0

    def save(self, lines: Sequence[str]) -> str:
        """Makes both copies hold these lines, which extend the last call's. Gives the checksum."""
        added = "".join(f"{line}\n" for line in lines[self._count :]).encode()
        for path in self._paths:
            if self._count and path.exists() and path.stat().st_size >= self._size:
                self._append(path, added)
            else:
                atomic.write_text(path, "".join(f"{line}\n" for line in lines))
        self._digest.update(added)
        self._count, self._size = len(lines), self._size + len(added)
        return self._digest.hexdigest()

    def _append(self, path: Path, added: bytes) -> None:
        with atomic.storing(path), path.open("r+b") as file:
            file.truncate(self._size)
            file.seek(self._size)
            file.write(added)
            file.flush()
            os.fsync(file.fileno())
