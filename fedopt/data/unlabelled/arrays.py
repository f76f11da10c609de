"""Reads arrays that are to be predicted, from any file or object. They need no labels."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fedopt.data.clients import InMemoryClients, Records, count, join
from fedopt.data.io import idx, npz, reading
from fedopt.data.io.kinds import Kind, damaged, kind_of, opened
from fedopt.data.io.splits import POOL, split_of
from fedopt.data.spelling import some_of
from fedopt.errors import InputError


class RecordGroup(NamedTuple):
    """Records that lie together: a split's, or a client's."""

    records: Records
    split: str = ""
    client: str = POOL


class Unlabelled(NamedTuple):
    """Records, each one's client if that is told, and columns that say where each came from."""

    records: Records
    clients: Sequence[str] | None
    origins: dict[str, Sequence[str]]


def _role(name: str) -> str:
    """`x` for x_test or images, as in training; else the name itself."""
    return "x" if name == "pixels" else npz.role_of(name) or name


def _npy(path: Path) -> np.ndarray:
    with opened(path) as file:
        try:
            return np.load(file, allow_pickle=False)
        except (ValueError, MemoryError) as error:
            raise damaged(path, error) from error


def _npz(path: Path, wanted: Collection[str]) -> list[RecordGroup]:
    """Unlike in training, the rows keep their order."""
    names = npz.names_in(path)
    if len(names) == 1 and len(wanted) == 1:
        return [RecordGroup({min(wanted): npz.read_array(path, names[0])})]
    used = [name for name in names if name in wanted or _role(name) in (*wanted, "client")]
    if not used:
        raise _lacking(path, min(wanted), names)
    splits: dict[str, Records] = {}
    for name in used:
        splits.setdefault(split_of(name), {})[name] = npz.read_array(path, name)
    return [RecordGroup(records, split) for split, records in splits.items()]


def _as_array(values: Any) -> np.ndarray:
    try:
        return np.asarray(values)
    except ValueError as error:
        raise InputError(f"The examples differ in shape: {error}") from error


def _parts(source: Any, wanted: Collection[str]) -> list[RecordGroup]:
    if isinstance(source, Mapping):
        return [RecordGroup(InMemoryClients({"the dict": dict(source)})[0])] if source else []
    if not isinstance(source, Path):
        return [RecordGroup({min(wanted): _as_array(source)})]
    kind = None if source.is_dir() else kind_of(source)
    if kind in (Kind.NPY, Kind.IDX):
        return [RecordGroup({min(wanted): (_npy if kind is Kind.NPY else idx.read_array)(source)})]
    if kind is Kind.NPZ:
        return _npz(source, wanted)
    return [
        RecordGroup(clients[index], split, clients.ids[index])
        for split, clients in reading.read(source).splits.items()
        for index in filter(clients.size, range(len(clients)))
    ]


def _lacking(where: object, feature: str, names: Sequence[str]) -> InputError:
    return InputError(f"{where} needs one array `{feature}`, and has {some_of(names) or 'none'}.")


def _feature(records: Records, wanted: str, where: object) -> np.ndarray:
    names = [wanted] if wanted in records else [n for n in records if _role(n) == wanted]
    names = names or [n for n in records if f"x/{n}" == wanted]
    if len(names) != 1:
        raise _lacking(where, wanted, list(records))
    if not records[names[0]].ndim:
        raise InputError(f"{where} must hold an entry for each example, not one value.")
    return records[names[0]]


def _clients(part: RecordGroup, where: object) -> list[str]:
    if "client" not in map(_role, part.records):
        return [part.client] * count(part.records)
    return [npz.as_id(value) for value in _feature(part.records, "client", where).ravel().tolist()]


def read(source: Any, wanted: Collection[str], where: object) -> Unlabelled:
    """The `wanted` features of every record. Messages call the source `where`."""
    parts, pieces, clients = _parts(source, wanted), [], []
    for part in parts:
        pieces.append({name: _feature(part.records, name, where) for name in wanted})
        clients.append(_clients(part, where))
        if set(map(len, pieces[-1].values())) != {len(clients[-1])}:
            raise InputError(f"In {where}, the arrays differ in length.")
    for name in wanted:
        if len(shapes := {piece[name].shape[1:] for piece in pieces}) > 1:
            raise InputError(f"In {where}, `{name}` differs in shape: {sorted(shapes)}.")
    owners = [client for some in clients for client in some]
    if not owners:
        raise InputError(f"{where} holds no examples.")
    origins: dict[str, Sequence[str]] = {}
    if len({part.split for part in parts}) > 1:
        origins["split"] = [p.split for p, some in zip(parts, clients, strict=True) for _ in some]
    if any(part.client != POOL for part in parts):
        origins["client_id"] = owners
    return Unlabelled(join(pieces), None if set(owners) == {POOL} else owners, origins)
