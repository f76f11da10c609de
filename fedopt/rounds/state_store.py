"""What clients remember between rounds."""

import contextlib
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from fedopt import nest
from fedopt.backend import Tree
from fedopt.records import atomic

_CHUNK_BYTES = 16 * 2**20

_Entry = bytes | int
"""A client's record, or its place in the file."""


class ClientStateStore:
    """Each client's arrays. Writes are staged, so a round that is cut short leaves no trace.

    Records beyond `most_bytes` go to a nameless file in `folder`, which even a kill removes.
    """

    def __init__(
        self, initial: Tree, most_bytes: int | None = None, folder: Path | None = None
    ) -> None:
        self.initial = initial
        leaves = [(name, np.asarray(leaf)) for name, leaf in nest.named_leaves(initial, "")]
        self.is_used = bool(leaves)
        self._record = np.dtype([(name, v.dtype, v.shape) for name, v in leaves], align=True)
        self._size = max(self._record.itemsize, 1)
        self._room = float("inf") if most_bytes is None else most_bytes // self._size
        self._folder = folder or Path(tempfile.gettempdir())
        self._file: IO[bytes] | None = None
        self._free_places: list[int] = []
        self._places = 0
        self._lock = threading.Lock()
        self._kept: dict[int, _Entry] = {}
        self._staged: dict[int, _Entry] = {}

    @property
    def groups(self) -> Sequence["ClientStateStore"]:
        """If clients keep models of different architectures, the store of each."""
        return [self]

    @property
    def bytes_per_client(self) -> int:
        return self._size

    @property
    def bytes_on_disk(self) -> int:
        return self._places * self._size

    def get(self, client: int) -> Tree:
        """The latest value, staged or not."""
        entry = self._staged.get(client, self._kept.get(client))
        if entry is None:
            return self.initial
        record = np.frombuffer(self._read(entry), self._record)
        return nest.fill(self.initial, "", lambda name: record[name][0, ...])

    def stage(self, client: int, memory: Tree) -> None:
        record = np.zeros(1, self._record)
        for name, leaf in nest.named_leaves(memory, ""):
            record[name][0] = np.asarray(leaf)
        self._release(self._staged.pop(client, None))
        self._staged[client] = self._store(record.tobytes())

    def commit(self) -> None:
        for client in self._staged:
            self._release(self._kept.get(client))
        self._kept |= self._staged
        self._staged = {}

    def arrays(self) -> Iterator[tuple[str, np.ndarray]]:
        """All that is committed, by name, for a checkpoint: a few megabytes at a time."""
        clients, step = sorted(self._kept), max(_CHUNK_BYTES // self._size, 1)
        yield "memory_clients", np.array(clients, np.int64)
        for start in range(0, len(clients), step):
            chunk = b"".join(self._read(self._kept[c]) for c in clients[start : start + step])
            records = np.frombuffer(chunk, self._record)
            for name in self._record.names or ():
                yield f"memory/{start}{name}", records[name]

    def restore(self, read: Callable[[str], np.ndarray]) -> None:
        while self._kept:
            self._release(self._kept.popitem()[1])
        clients, start = read("memory_clients").tolist(), 0
        while self.is_used and start < len(clients):
            columns = {name: read(f"memory/{start}{name}") for name in self._record.names or ()}
            records = np.zeros(len(next(iter(columns.values()))), self._record)
            for name, column in columns.items():
                records[name] = column
            for row, client in enumerate(clients[start : start + len(records)]):
                self._kept[client] = self._store(records[row : row + 1].tobytes())
            start += len(records)

    def close(self) -> None:
        if self._file is not None:
            # Closing flushes again what a full disk has refused, and that is reported already.
            with contextlib.suppress(OSError):
                self._file.close()

    def _store(self, record: bytes) -> _Entry:
        with self._lock, atomic.storing(self._folder):
            if self._room >= 1:
                self._room -= 1
                return record
            if self._file is None:
                self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
            if not self._free_places:
                self._free_places.append(self._places)
                self._places += 1
            place = self._free_places.pop()
            self._file.seek(place * self._size)
            self._file.write(record)
            self._file.flush()
            return place

    def _read(self, entry: _Entry) -> bytes:
        if isinstance(entry, bytes):
            return entry
        assert self._file is not None
        with self._lock, atomic.storing(self._folder):
            self._file.seek(entry * self._size)
            return self._file.read(self._size)

    def _release(self, entry: _Entry | None) -> None:
        with self._lock:
            if isinstance(entry, bytes):
                self._room += 1
            elif entry is not None:
                self._free_places.append(entry)


def in_group(number: int, name: str) -> str:
    """An array's name in a checkpoint."""
    return f"group_{number}/{name}" if number else name


def reading_group(number: int, read: Callable[[str], np.ndarray]) -> Callable[[str], np.ndarray]:
    return lambda name: read(in_group(number, name))
