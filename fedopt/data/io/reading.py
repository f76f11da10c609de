"""Reads clients' records from a path, in whichever format it has."""

import logging
from collections.abc import Sequence
from pathlib import Path

from fedopt.data import fingerprint
from fedopt.data.io import idx, layout, leaf, npz, sqlite
from fedopt.data.io.archives import decompressed
from fedopt.data.io.finding import Found, find, preferred, several_data_sets
from fedopt.data.io.hdf5 import Hdf5Clients
from fedopt.data.io.kinds import Kind
from fedopt.data.io.splits import UNSPLIT, Contents, Splits, split_of
from fedopt.errors import InputError

_log = logging.getLogger(__name__)

KINDS = (Kind.SQLITE, Kind.HDF5, Kind.JSON, Kind.NPZ, Kind.IDX)
SKIP_ADVICE = "To go on without it, add --classification_skip_other_files."
_ORDER = ("train", "test", "validation", UNSPLIT)
_WANTED = "TFF's SQLite or HDF5, LEAF JSON, NPZ or IDX"


def _only(names: Sequence[object], origin: Path, what: str) -> None:
    if len(names) > 1:
        listed = ", ".join(map(str, names[:5]))
        raise InputError(f"{origin} holds more than one {what}: {listed}. Keep or name just one.")


def _database_splits(path: Path, dataset: str | None) -> Splits:
    named = sqlite.read(path)
    names = preferred(list(named), dataset)
    splits = {}
    for split in dict.fromkeys(map(split_of, names)):
        members = [name for name in names if split_of(name) == split]
        if split == UNSPLIT and len(members) < len(names):
            _log.warning("In %s, these splits are not used: %s.", path, ", ".join(members))
            continue
        _only(members, path, "set of examples for one split")
        splits[split] = named[members[0]]
    return splits


def _contents(origin: Path, files: Sequence[Found], dataset: str | None) -> Contents:
    kind = files[0].kind
    if kind is Kind.NPZ:
        return npz.read(origin, files)
    if kind is Kind.SQLITE:
        _only([file.path.name for file in files], origin, "database")
        return Contents(_database_splits(files[0].path, dataset))
    groups: dict[str, list[Path]] = {}
    for file in files:
        groups.setdefault(file.split, []).append(file.path)
    if kind is Kind.HDF5:
        for paths in groups.values():
            _only([path.name for path in paths], origin, "HDF5 file for one split")
        return Contents({split: Hdf5Clients(paths[0]) for split, paths in groups.items()})
    reader = leaf.read if kind is Kind.JSON else idx.read
    return Contents({split: reader(paths) for split, paths in groups.items()}, kind is Kind.JSON)


def files_at(path: Path, dataset: str | None = None, skips_files: bool = True) -> list[Found]:
    """The files to read, each with its split. A benchmark's name picks its own among others."""
    files = find(path, KINDS, _WANTED, dataset)
    if len({file.kind for file in files}) > 1:
        raise several_data_sets(path, files)
    files, unused = layout.with_splits(path, files)
    if unused and not skips_files:
        raise InputError(f"In {path}, {layout.without_a_split(unused, files)} {SKIP_ADVICE}")
    if unused:
        _log.warning("%s", layout.passed_over(unused))
    if files[0].kind in (Kind.SQLITE, Kind.HDF5, Kind.NPZ):
        return [file._replace(path=decompressed(file.path)) for file in files]
    return files


def read_files(path: Path, files: Sequence[Found], dataset: str | None = None) -> Contents:
    contents = _contents(path, files, dataset)
    if not any(len(clients) for clients in contents.splits.values()):
        raise InputError(f"{path} holds no examples.")
    if UNSPLIT in contents.splits and len(contents.splits) > 1:
        raise InputError(f"{path} holds examples with a split in their name, and some without.")
    splits = {split: contents.splits[split] for split in _ORDER if split in contents.splits}
    ordered = sorted(files, key=lambda file: _ORDER.index(file.split))
    digest = fingerprint.of_files(file.path for file in ordered)
    if contents.fingerprint:
        digest = fingerprint.of_value([digest, contents.fingerprint])
    return Contents(splits, contents.has_natural_clients, digest)


def read(path: Path, dataset: str | None = None) -> Contents:
    """The splits at `path`."""
    return read_files(path, files_at(path, dataset), dataset)
