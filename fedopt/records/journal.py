"""Notes on the progress of long work, which a kill can cut short but never falsify."""

import json
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedopt.records import atomic


def _line(entry: Any) -> bytes:
    text = json.dumps(entry).encode()
    return b"%08x %s\n" % (zlib.crc32(text), text)


class Journal:
    """Entries of JSON, each with its checksum. A journal on another `subject` counts as empty."""

    def __init__(self, path: Path, subject: str) -> None:
        self._path, self._subject = path, subject

    def read(self) -> list[Any]:
        """The entries before the first damaged one."""
        entries = []
        for line in self._path.read_bytes().splitlines() if self._path.exists() else ():
            checksum, _, text = line.partition(b" ")
            if not text or checksum != b"%08x" % zlib.crc32(text):
                break
            entries.append(json.loads(text))
        return entries[1:] if entries[:1] == [self._subject] else []

    def replace(self, entries: Sequence[Any]) -> None:
        with atomic.replacing(self._path) as file:
            file.writelines(map(_line, [self._subject, *entries]))

    def append(self, entry: Any) -> None:
        """Only after `replace`, which removes a damaged end."""
        with atomic.storing(self._path), self._path.open("ab") as file:
            file.write(_line(entry))
