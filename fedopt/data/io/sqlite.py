"""TFF's SQLite files: the tables `examples` and `client_metadata`. They are only ever read."""

import contextlib
import itertools
import logging
import sqlite3
import struct
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fedopt.data import cache, fingerprint
from fedopt.data.clients import ClientData, Records, take
from fedopt.data.io import example
from fedopt.data.io.kinds import damaged, head_of
from fedopt.data.io.splits import Splits
from fedopt.errors import InputError

_log = logging.getLogger(__name__)

_COLUMNS = {
    "examples": {"split_name", "client_id", "serialized_example_proto"},
    "client_metadata": {"split_name", "client_id", "num_examples"},
}
_INDEXED = """
    SELECT serialized_example_proto FROM examples
    WHERE split_name = ? AND client_id = ? ORDER BY rowid"""
_THROUGH_RUNS = """
    SELECT serialized_example_proto FROM side.runs CROSS JOIN examples
    ON examples.rowid BETWEEN first AND last
    WHERE split = ? AND client = ? ORDER BY first, examples.rowid"""
_IMAGES = {("pixels", 784): ((28, 28), np.float32), ("image", 3072): ((32, 32, 3), np.uint8)}
_QUICK_BYTES = 200 * 2**20


def is_whole(path: Path) -> bool:
    """Whether the file has all the pages that its header counts."""
    head = head_of(path)
    if len(head) < 100 or not head.startswith(b"SQLite"):
        return False
    page_bytes, pages = struct.unpack_from(">H10xI", head, 16)
    return path.stat().st_size >= (65536 if page_bytes == 1 else page_bytes) * pages


def _address(path: Path) -> str:
    # `immutable` keeps SQLite from making lock or journal files beside it.
    return f"{path.resolve().as_uri()}?mode=ro&immutable=1"


class _Connection(sqlite3.Connection):
    def __del__(self) -> None:
        self.close()


class _Database:
    """One connection for each thread, and our own index where the file has none."""

    def __init__(self, path: Path) -> None:
        self.path, self._local = path, threading.local()
        self._runs: Path | None = None
        if not is_whole(path):
            raise damaged(path, "it is shorter than its header says")
        if (log := path.with_name(f"{path.name}-wal")).exists() and log.stat().st_size:
            raise InputError(f"{path} has unsaved changes in {log.name}. Close what writes it.")
        for table, columns in _COLUMNS.items():
            found = {name for (name,) in self.rows("SELECT name FROM pragma_table_info(?)", table)}
            if missing := sorted(columns - found):
                raise InputError(f"{path} is SQLite, but not TFF's: no {table}.{missing[0]}.")
        if not self._has_index():
            recipe = [fingerprint.of_file(path), "runs"]
            self._runs = cache.made("parsed", recipe, self._write_runs) / "runs.sqlite"
            self._local = threading.local()

    def rows(self, query: str, *arguments: object) -> Iterator[Any]:
        try:
            if not hasattr(self._local, "connection"):
                connection = _Connection(_address(self.path), uri=True, check_same_thread=False)
                if self._runs:
                    connection.execute("ATTACH ? AS side", [_address(self._runs)])
                self._local.connection = connection
            yield from self._local.connection.execute(query, arguments)
        except sqlite3.Error as error:
            raise damaged(self.path, error) from error

    def _has_index(self) -> bool:
        plan = self.rows(f"EXPLAIN QUERY PLAN {_INDEXED}", "", "")
        return any("client_id=?" in step[-1] and "AUTOMATIC" not in step[-1] for step in plan)

    def _write_runs(self, folder: Path) -> None:
        """Notes each stretch of rows that belongs to one client."""
        if self.path.stat().st_size > _QUICK_BYTES:
            _log.info("Indexing %s, once", self.path)

        def runs() -> Iterator[tuple[str, str, int, int]]:
            rows = self.rows("SELECT split_name, client_id, rowid FROM examples ORDER BY rowid")
            for (split, client), members in itertools.groupby(rows, lambda row: row[:2]):
                numbers = [row[2] for row in members]
                yield split, client, numbers[0], numbers[-1]

        try:
            with contextlib.closing(sqlite3.connect(folder / "runs.sqlite")) as side, side:
                side.execute("CREATE TABLE runs (split TEXT, client TEXT, first INT, last INT)")
                side.executemany("INSERT INTO runs VALUES (?, ?, ?, ?)", runs())
                side.execute("CREATE INDEX by_client ON runs (split, client, first)")
        except sqlite3.OperationalError as error:
            raise OSError(error) from error

    def examples(self, split: str, client: str) -> list[bytes]:
        query = _THROUGH_RUNS if self._runs else _INDEXED
        return [row[0] for row in self.rows(query, split, client)]


def _in_shape(name: str, values: np.ndarray) -> np.ndarray:
    if values.ndim == 2 and (image := _IMAGES.get((name, values.shape[1]))):
        shape, dtype = image
        converted = values.astype(dtype, copy=False)
        fits = converted is values or np.array_equal(converted, values)
        return (converted if fits else values).reshape(-1, *shape)
    return values


class SqliteClients(ClientData):
    def __init__(self, database: _Database, split: str, sizes: dict[str, int]) -> None:
        self._database, self._split = database, split
        self.ids = sorted(sizes)
        self._sizes = [sizes[client] for client in self.ids]

    def __getitem__(self, index: int) -> Records:
        client, size = self.ids[index], self._sizes[index]
        examples = self._database.examples(self._split, client)
        where = f"In {self._database.path}, client {client!r} of {self._split!r}"
        if len(examples) != size:
            raise InputError(f"{where} has {len(examples)} examples; client_metadata says {size}.")
        if not size and any(self._sizes):
            return take(self[self._sizes.index(max(self._sizes))], np.arange(0))
        try:
            records = example.decode(examples)
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(f"{where} cannot be read as tf.train.Example: {error}.") from error
        return {name: _in_shape(name, values) for name, values in records.items()}

    def size(self, index: int) -> int:
        return self._sizes[index]


def read(path: Path) -> Splits:
    """Every split, under the name that the file has for it."""
    database = _Database(path)
    sizes: dict[str, dict[str, int]] = {}
    query = "SELECT split_name, client_id, CAST(num_examples AS INT) FROM client_metadata"
    for split, client, size in database.rows(query):
        sizes.setdefault(str(split), {})[str(client)] = size or 0
    return {split: SqliteClients(database, split, sizes[split]) for split in sizes}
