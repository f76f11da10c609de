"""Clients' records in the cache, as memory-mapped Arrow, so that a client costs only its bytes."""

import contextlib
import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fedopt.data import cache, fingerprint
from fedopt.data.clients import ClientData, Records, count
from fedopt.data.io.splits import POOL
from fedopt.errors import InputError


class Entry(NamedTuple):
    origin: Path
    client: str
    records: Records


class StoredClients(ClientData):
    def __init__(self, folder: Path) -> None:
        import pyarrow as pa

        index = json.loads((folder / "index.json").read_text())
        self.ids, self._forms = sorted(index["clients"]), index["features"]
        self._places = [index["clients"][client] for client in self.ids]
        if self._forms:
            self._file = pa.ipc.open_file(pa.memory_map(str(folder / "records.arrow")))

    def __getitem__(self, index: int) -> Records:
        number, size = self._places[index]
        if not size:
            return {
                name: np.empty((0, *shape), kind) for name, (kind, shape) in self._forms.items()
            }
        batch = self._file.get_batch(number)
        return {
            name: batch[name].flatten().to_numpy(False).reshape(size, *shape)
            for name, (_, shape) in self._forms.items()
        }

    def size(self, index: int) -> int:
        return self._places[index][1]


def _write(folder: Path, entries: Iterable[Entry]) -> None:
    """A batch of one row for each client, in which each feature is a list of all its values."""
    import pyarrow as pa

    places: dict[str, tuple[int, int]] = {}
    origins: dict[str, Path] = {}
    forms: dict[str, tuple[str, tuple[int, ...]]] = {}
    writer: Any = None
    with contextlib.ExitStack() as stack:
        for origin, client, records in entries:
            if client in origins:
                what = (
                    "Examples without a client are" if client == POOL else f"Client {client!r} is"
                )
                raise InputError(f"{what} in {origins[client]} and again in {origin}. Keep one.")
            written = writer.stats.num_record_batches if writer else 0
            origins[client], places[client] = origin, (written, count(records))
            columns = {}
            for name, values in sorted(records.items()) if count(records) else ():
                form = (values.dtype.name, values.shape[1:])
                if forms.setdefault(name, form) != form:
                    raise InputError(
                        f"In {origin}, each {name} of client {client!r} is {form[0]} of shape "
                        f"{form[1]}, but earlier ones are {forms[name][0]} of shape "
                        f"{forms[name][1]}."
                    )
                flat = pa.array(values.ravel(), pa.large_binary() if form[0] == "object" else None)
                columns[name] = pa.LargeListArray.from_arrays([0, len(flat)], flat)
            if columns:
                batch, path = pa.RecordBatch.from_pydict(columns), str(folder / "records.arrow")
                writer = writer or stack.enter_context(pa.ipc.new_file(path, batch.schema))
                writer.write_batch(batch)
    (folder / "index.json").write_text(json.dumps({"clients": places, "features": forms}))


def stored(paths: Sequence[Path], part: str, parse: Callable[[], Iterable[Entry]]) -> StoredClients:
    """The clients that `parse` finds in the files. It runs once for each `part` of them."""
    recipe = [fingerprint.of_files(paths), part, "arrow"]
    return StoredClients(cache.made("parsed", recipe, lambda folder: _write(folder, parse())))
