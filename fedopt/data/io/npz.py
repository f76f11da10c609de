"""NumPy's NPZ files: inputs, labels and perhaps clients, for one split or several."""

import functools
import json
import logging
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedopt.data import cache, copies, fingerprint
from fedopt.data.clients import GroupedClients, count
from fedopt.data.io import layout, pooled
from fedopt.data.io.finding import Found
from fedopt.data.io.kinds import Kind, damaged, opened
from fedopt.data.io.splits import POOL, UNSPLIT, Contents, Splits, split_of, without_split
from fedopt.data.io.store import Entry, stored
from fedopt.data.spelling import shown
from fedopt.errors import InputError

_log = logging.getLogger(__name__)

MOST_BYTES = 8 * 2**30
_ROLES = {
    "x": ("x", "image", "input", "feature", "data"),
    "y": ("y", "label", "target"),
    "client": ("client", "clientid", "user", "userid", "group"),
}
_FORM = "Name them x, y and perhaps client; or x_train, y_train, x_test and so on."


class _Part(NamedTuple):
    """The arrays that one file has for one split."""

    file: Found
    split: str
    names: Mapping[str, str]
    owner: str = POOL


def names_in(path: Path) -> list[str]:
    """Of the file's arrays."""
    with opened(path) as file, zipfile.ZipFile(file) as archive:
        members = archive.infolist()
    if sum(member.file_size for member in members) > MOST_BYTES:
        raise InputError(f"{path} holds over 8 GiB of arrays, the limit for NPZ.")
    return [member.filename.removesuffix(".npy") for member in members]


def role_of(name: str) -> str | None:
    """`x` for x_test or images; likewise `y` and `client`."""
    word = without_split(name).removesuffix("s")
    return next((role for role, words in _ROLES.items() if word in words), None)


def _is_pickled(path: Path, name: str) -> bool:
    with opened(path) as file, zipfile.ZipFile(file) as zipped, zipped.open(f"{name}.npy") as array:
        return b"'descr': '|O'" in array.read(128)


def _names(path: Path, default_split: str, warns: bool) -> dict[str, dict[str, str]]:
    """The arrays' names by split and role."""
    names = names_in(path)
    found: dict[str, dict[str, str]] = {}
    unused = []
    for name in names:
        if role := role_of(name):
            split = default_split if split_of(name) == UNSPLIT else split_of(name)
            if (other := found.setdefault(split, {}).setdefault(role, name)) != name:
                raise InputError(f"In {path}, both {other} and {name} could be {role}. Keep one.")
        else:
            unused.append(name)
    if not found or any({"x", "y"} - roles.keys() for roles in found.values()):
        if len(names) == 1 and _is_pickled(path, names[0]):
            raise InputError(
                f"In {path}, {shown(names[0])} is a pickled Python object, which is never loaded. "
                "If you trust these files, save each again: "
                f"d = np.load(f, allow_pickle=True)[{json.dumps(names[0])}].item(), "
                'then np.savez(f, x=d["x"], y=d["y"])'
            )
        listed = ", ".join(names) or "none"
        raise InputError(f"{path} lacks inputs or labels; its arrays are: {listed}. {_FORM}")
    if unused and warns:
        _log.warning("In %s, these arrays are not used: %s. %s", path, ", ".join(unused), _FORM)
    return found


def _parts(files: Sequence[Found], warns: bool = False) -> list[_Part]:
    return [
        _Part(file, split, names)
        for file in files
        for split, names in _names(file.path, file.split, warns).items()
    ]


def read_array(path: Path, name: str) -> np.ndarray:
    with opened(path) as file, np.load(file, allow_pickle=False) as arrays:
        try:
            values = arrays[name]
        except (ValueError, MemoryError) as error:
            if "allow_pickle" not in str(error):
                raise damaged(path, error) from error
            raise InputError(
                f"In {path}, {name} holds pickled Python objects, which are never loaded. "
                "Save it as numbers, or as text with .astype(str)."
            ) from error
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "biufSU" or not values.ndim:
        raise InputError(f"In {path}, {name} must hold numbers or texts, one entry an example.")
    if values.dtype.kind in "SU":
        return (np.char.encode(values) if values.dtype.kind == "U" else values).astype(object)
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def _entries(path: Path, names: Mapping[str, str], owner: str) -> Iterator[Entry]:
    """A file's clients. Where no array names them, its examples are all `owner`'s."""
    pool = {role: read_array(path, name) for role, name in names.items()}
    if len({len(values) for values in pool.values()}) > 1:
        lengths = ", ".join(f"{names[role]} {len(values):,}" for role, values in pool.items())
        raise InputError(f"In {path}, the arrays differ in length: {lengths}.")
    if (ids := pool.pop("client", None)) is None:
        yield Entry(path, owner, pool)
        return
    if ids.size != len(ids) or (ids != ids).any():
        raise InputError(f"In {path}, {names['client']} must hold one id for each example.")
    distinct, owners = np.unique(ids.ravel(), return_inverse=True)
    clients = GroupedClients(pool, owners, [as_id(value) for value in distinct.tolist()])
    for client, records in zip(clients.ids, clients, strict=True):
        yield Entry(path, client, records)


def as_id(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value).removesuffix(".0")


def _joined(parts: Sequence[_Part]) -> Iterator[Entry]:
    """The clients of one split, in number types that hold every file's values."""

    def entries() -> Iterator[Entry]:
        for part in parts:
            yield from _entries(part.file.path, part.names, part.owner)

    types = {"x": set[np.dtype](), "y": set[np.dtype]()}
    for entry in entries() if len(parts) > 1 else ():
        for role, values in entry.records.items() if count(entry.records) else ():
            types[role].add(values.dtype)
    wider = {
        role: np.result_type(*found)
        for role, found in types.items()
        if len(found) > 1 and np.dtype(object) not in found
    }
    is_empty = True
    for origin, client, records in entries():
        is_empty &= not count(records)
        yield Entry(origin, client, records | {r: records[r].astype(t) for r, t in wider.items()})
    if is_empty:
        raise InputError(f"In {parts[0].file.path}, {parts[0].names['x']} is empty.")


def _keys(part: _Part) -> np.ndarray:
    """A number for each example, whatever number type its file holds it in."""
    x = read_array(part.file.path, part.names["x"])
    if x.dtype == object:
        return np.array([copies.key_of(repr(one).encode()) for one in x.tolist()], np.uint64)
    with np.errstate(over="ignore"):
        return np.array([copies.key_of(one.astype(np.float32).tobytes()) for one in x], np.uint64)


def without_pools(files: Sequence[Found], skips_files: bool) -> list[Found]:
    """Less any file that is the clients' files over again. Only with NPZ may a file be a client."""
    if files[0].kind is not Kind.NPZ or len(files) < pooled.FEWEST_FILES:
        return list(files)
    parts = _parts(files)

    def build(folder: Path) -> None:
        np.savez(folder / "keys.npz", *map(_keys, parts))

    recipe = ["keys", [(fingerprint.of_file(part.file.path), part.names["x"]) for part in parts]]
    with np.load(cache.made("parsed", recipe, build) / "keys.npz") as keys:
        examples = [
            pooled.Examples("/".join(part.file.name), part.split, keys[f"arr_{place}"])
            for place, part in enumerate(parts)
        ]
    pools = pooled.left_out(examples, "classification", skips_files)
    unused = {parts[place].file: warning for place, warning in pools.items()}
    # Its test arrays may be the only ones, or differ from the clients'.
    for place, part in enumerate(parts):
        if part.file in unused and place not in pools and not skips_files:
            raise InputError(
                f"{part.file.path} pools the other files' examples, but not in {part.names['x']}. "
                "Save those arrays in a file of their own; or, to go on without the file, add "
                "--classification_skip_other_files."
            )
    for warning in unused.values():
        _log.warning("%s", warning)
    return [file for file in files if file not in unused]


def read(origin: Path, files: Sequence[Found]) -> Contents:
    """Of several files of training examples, each is a client, unless an array names those.

    The fingerprint is only of what the files' names add to their contents.
    """
    parts = _parts(files, warns=True)
    training = [part for part in parts if part.split in ("train", UNSPLIT)] or parts
    has_ids = any("client" in part.names for part in training)
    are_clients = not has_ids and len({part.file for part in training}) > 1
    if are_clients:
        owners = dict(zip(files, layout.clients_of(origin, files), strict=True))
        parts = [part._replace(owner=owners[part.file]) for part in parts]
    splits: Splits = {}
    for split in dict.fromkeys(part.split for part in parts):
        members = [part for part in parts if part.split == split]
        recipe = repr([(part.names, part.owner) for part in members])
        parse = functools.partial(_joined, members)
        splits[split] = stored([part.file.path for part in members], recipe, parse)
    # A test set may well be central, though the training examples have clients.
    has_clients = are_clients or has_ids
    names = [(part.split, part.owner) for part in parts]
    return Contents(splits, has_clients, fingerprint.of_value(names) if are_clients else "")
