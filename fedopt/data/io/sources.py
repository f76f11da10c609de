"""Finds a benchmark's files: at the user's path, in our cache or TFF's, or by downloading them."""

import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from fedopt.data.clients import FederatedData
from fedopt.data.io import archives, downloads, reading, sqlite
from fedopt.data.io.downloads import Hosted
from fedopt.data.io.finding import files_under
from fedopt.data.io.kinds import Kind, kind_of
from fedopt.errors import InputError

_log = logging.getLogger(__name__)

_HOSTED = {
    "emnist": Hosted("emnist_all.sqlite.lzma"),
    "emnist_digits": Hosted("emnist_all.sqlite.lzma"),
    "cifar100": Hosted("cifar100.sqlite.lzma"),
    "shakespeare": Hosted(
        "shakespeare.tar.bz2", "0285be9906cb5f268092eee4edeeacfc2af4574f2941f7cc2f08a321d7f5c707"
    ),
    "stackoverflow": Hosted("stackoverflow.sqlite.lzma"),
    "stackoverflow.word_count": Hosted(
        "stackoverflow.word_count.tar.bz2",
        "1dc00256d6e527c54b9756d968118378ae14e6692c0b3b6cad470cdd3f0c519c",
    ),
    "stackoverflow.tag_count": Hosted(
        "stackoverflow.tag_count.tar.bz2",
        "6fe281cec490d9384a290d560072438e7e2b377bbb823876ce7bd6f82696772d",
    ),
}


def _copies_of_tff(file: Hosted) -> Iterator[Path]:
    """Whole copies that TFF has downloaded. It keeps what an interruption left, too."""
    root = Path(os.environ.get("FEDOPT_TFF_CACHE_DIR") or "~/.tff").expanduser()
    database = file.name.removesuffix(".lzma").removesuffix(".tar.bz2").removesuffix(".sqlite")
    for folder in (root, root / "datasets"):
        for path in filter(Path.is_file, [folder / f"{database}.sqlite", folder / file.name]):
            if path.suffix == ".sqlite":
                is_whole = sqlite.is_whole(path)
            else:
                is_whole = downloads.is_sound(file, path) and _unpacks(path)
            if is_whole:
                yield path
            else:
                _log.warning("%s is incomplete, so it is not used.", path)


def _unpacks(path: Path) -> bool:
    try:
        (archives.extracted if kind_of(path) is Kind.ARCHIVE else archives.decompressed)(path)
    except InputError:
        return False
    return True


def _obtain(name: str) -> Path:
    file = _HOSTED[name]
    copy = None if downloads.place_of(file).exists() else next(_copies_of_tff(file), None)
    return copy or downloads.fetch(file)


def open_dataset(name: str, path: Path | None) -> FederatedData:
    """The raw records of emnist, emnist_digits, cifar100, shakespeare or stackoverflow."""
    path = path or _obtain(name)
    splits, has_natural_clients, digest = reading.read(path, name)
    if missing := [split for split in ("train", "test") if split not in splits]:
        raise InputError(
            f"{path} has no {' and no '.join(missing)} split. Name a folder or archive that holds "
            "both, each with `train` or `test` in the name of its file or folder."
        )
    validation = splits.get("validation")
    return FederatedData(splits["train"], splits["test"], validation, digest, has_natural_clients)


def _within(path: Path, name: str) -> Path | None:
    """The file of this name, plain, compressed or archived, that is `path` or lies inside it."""
    if path.is_file() and kind_of(path) is Kind.ARCHIVE:
        path = archives.extracted(path)
    files = files_under(path) if path.is_dir() else [path]
    return _first_named(name, files)


def _first_named(name: str, files: Iterable[Path]) -> Path | None:
    endings = ("", ".gz", ".bz2", ".xz", ".tar.bz2", ".tar.gz", ".tar", ".zip")
    for file in sorted(files):
        if file.name in (name + ending for ending in endings):
            is_archive = kind_of(file) is Kind.ARCHIVE
            found = _within(file, name) if is_archive else archives.decompressed(file)
            if found is None:
                raise InputError(f"{file} does not hold {name}.")
            return found
    return None


def companion_file(name: str, path: Path | None) -> Path:
    """`stackoverflow.word_count` or `.tag_count`: from inside or beside `path`, else fetched."""
    if path is not None:
        beside = files_under(path.resolve().parent, depth=0)
        if found := _within(path, name) or _first_named(name, beside):
            return found
    archive = _obtain(name)
    if found := _within(archive, name):
        return found
    raise InputError(f"{archive} does not hold {name}. Delete it, and try again.")
