"""LEAF's JSON: `user_data` maps each client to its lists `x` and `y`."""

import collections
import json
import logging
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fedopt.data.clients import ClientData, MappedClients, Records
from fedopt.data.io.kinds import content_of
from fedopt.data.io.store import Entry, stored
from fedopt.errors import InputError

_log = logging.getLogger(__name__)

MOST_BYTES = 2 * 2**30


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        repeated = collections.Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"the key {repeated!r} occurs twice in one object")
    return mapping


def _document(path: Path) -> Any:
    content = content_of(path, MOST_BYTES)
    try:
        return json.loads(content, object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is cut short or is not valid JSON: {error}.") from error


def _array(items: Any, number: type) -> np.ndarray:
    """Numbers as `number`, and texts as bytes."""
    if not isinstance(items, list):
        raise ValueError("is missing, or is no list")
    try:
        values = np.array(items)
    except ValueError:
        raise ValueError("has entries of different lengths") from None
    if values.dtype.kind in "biuf":
        return values.astype(number)
    entries = np.array(items, object).ravel().tolist()
    if odd := [entry for entry in entries if not isinstance(entry, str)]:
        words = [entry for entry in entries if isinstance(entry, str)]
        strays = [entry for entry in odd if not isinstance(entry, int | float)]
        stray = (strays or min(words or odd, odd, key=len))[0]
        raise ValueError(f"must be all numbers or all texts, but holds {stray!r:.60}")
    texts = [entry.encode(errors="replace") for entry in entries]
    return np.array(texts, object).reshape(values.shape)


def _records(path: Path, client: str, data: Any) -> Records:
    records = {}
    for name, number in (("x", np.float32), ("y", np.float64)):
        try:
            records[name] = _array(data.get(name) if isinstance(data, dict) else None, number)
        except ValueError as error:
            raise InputError(f"In {path}, the {name} of client {client!r} {error}.") from None
    if len(records["x"]) != len(records["y"]):
        raise InputError(
            f"In {path}, client {client!r} has {len(records['x'])} x but {len(records['y'])} y."
        )
    return records


def _ids(names: Iterable[object]) -> set[str]:
    return {unicodedata.normalize("NFC", str(name)) for name in names}


def _entries(path: Path) -> Iterator[Entry]:
    document = _document(path)
    clients = document.get("user_data") if isinstance(document, dict) else None
    if not isinstance(clients, dict):
        raise InputError(f"{path} is not LEAF JSON, which is an object with `user_data` in it.")
    listed = document.get("users", document.get("user", list(clients)))
    if not isinstance(listed, list):
        raise InputError(f"In {path}, `users` must be a list of ids.")
    if odd := sorted(_ids(listed) ^ _ids(clients)):
        raise InputError(f"In {path}, {odd[0]!r} is in only one of `users` and `user_data`.")
    # `num_samples` is not consulted: LEAF's own Shakespeare files have it wrong.
    for client, data in clients.items():
        yield Entry(path, client, _records(path, client, data))


def read(paths: Sequence[Path]) -> ClientData:
    """The clients of all the files. `y` is int64 if it is whole throughout, as 5.0 is."""

    def parse() -> Iterator[Entry]:
        _log.info("Parsing the JSON in %s, once", paths[0].parent if paths[1:] else paths[0])
        for path in paths:
            yield from _entries(path)

    clients = stored(paths, "leaf", parse)
    if not clients.sizes().any():
        raise InputError(f"{paths[0]} holds no examples.")
    if all(_is_whole(records["y"]) for records in clients):
        return MappedClients(clients, lambda records: records | {"y": records["y"].astype("i8")})
    return clients


def _is_whole(values: np.ndarray) -> bool:
    return values.dtype != object and bool(
        ((values == values.round()) & (abs(values) < 2**53)).all()
    )
