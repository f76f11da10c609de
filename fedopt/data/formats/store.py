"""Clients' records end to end in the cache, memory-mapped so that a client costs only its bytes."""

import contextlib
import itertools
import json
import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fedopt.data import cache, fingerprint
from fedopt.data.clients import ClientData, Records, count
from fedopt.data.formats.splits import POOL
from fedopt.errors import InputError

_TEXT = "text"


class Entry(NamedTuple):
    origin: Path
    client: str
    records: Records


def _mapped(path: Path, dtype: Any) -> np.ndarray:
    return np.asarray(np.memmap(path, dtype, "r")) if path.stat().st_size else np.empty(0, dtype)


class StoredClients(ClientData):
    def __init__(self, folder: Path) -> None:
        index = json.loads((folder / "index.json").read_text())
        self.ids = sorted(index["clients"])
        self._spans = [index["clients"][client] for client in self.ids]
        self._features = {
            name: _reader(folder / name, dtype, tuple(shape))
            for name, (dtype, shape) in index["features"].items()
        }

    def __getitem__(self, index: int) -> Records:
        return {name: read(*self._spans[index]) for name, read in self._features.items()}

    def size(self, index: int) -> int:
        return self._spans[index][1]


def _reader(path: Path, dtype: str, shape: tuple[int, ...]) -> Callable[[int, int], np.ndarray]:
    width = math.prod(shape)
    values = _mapped(path, np.uint8 if dtype == _TEXT else dtype)
    ends = _mapped(path.with_suffix(".ends"), np.int64) if dtype == _TEXT else None

    def read(first: int, size: int) -> np.ndarray:
        start, stop = first * width, (first + size) * width
        if ends is None:
            return values[start:stop].reshape(size, *shape)
        edges = itertools.pairwise(ends[start : stop + 1].tolist())
        return np.array([values[a:b].tobytes() for a, b in edges], object).reshape(size, *shape)

    return read


def _append(path: Path, values: np.ndarray, file: Callable[[Path], Any]) -> None:
    if values.dtype != object:
        file(path).write(np.ascontiguousarray(values).data)
        return
    texts, ends = values.ravel().tolist(), file(path.with_suffix(".ends"))
    edges = np.cumsum([file(path).tell(), *map(len, texts)], dtype=np.int64)
    ends.write(edges[1:].data if ends.tell() else edges.data)
    file(path).write(b"".join(texts))


def _write(folder: Path, entries: Iterable[Entry]) -> None:
    spans: dict[str, tuple[int, int]] = {}
    origins: dict[str, Path] = {}
    features: dict[str, tuple[str, tuple[int, ...]]] = {}
    files: dict[Path, Any] = {}
    total = 0
    with contextlib.ExitStack() as stack:

        def file(path: Path) -> Any:
            if path not in files:
                files[path] = stack.enter_context(path.open("wb"))
            return files[path]

        for origin, client, records in entries:
            if client in origins:
                what = (
                    "Examples without a client are" if client == POOL else f"Client {client!r} is"
                )
                raise InputError(f"{what} in {origins[client]} and again in {origin}. Keep one.")
            origins[client], spans[client] = origin, (total, count(records))
            total += count(records)
            for name, values in records.items() if count(records) else ():
                form = (_TEXT if values.dtype == object else values.dtype.name, values.shape[1:])
                if features.setdefault(name, form) != form:
                    raise InputError(
                        f"In {origin}, each {name} of client {client!r} is {form[0]} of shape "
                        f"{form[1]}, but earlier ones are {features[name][0]} of shape "
                        f"{features[name][1]}."
                    )
                _append(folder / name, values, file)
    (folder / "index.json").write_text(json.dumps({"clients": spans, "features": features}))


def stored(paths: Sequence[Path], part: str, parse: Callable[[], Iterable[Entry]]) -> StoredClients:
    """The clients that `parse` finds in the files. It runs once for each `part` of them."""
    recipe = [fingerprint.of_files(paths), part]
    return StoredClients(cache.made("parsed", recipe, lambda folder: _write(folder, parse())))
