"""Finds the images under a folder, and what their folders say: split, client and class."""

import collections
import logging
import os
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from fedopt.data import spelling
from fedopt.data.formats import reading
from fedopt.data.formats.archives import MOST_FILES, extracted
from fedopt.data.formats.finding import HIDDEN, Found, is_data
from fedopt.data.formats.kinds import Kind, kind_of
from fedopt.data.formats.splits import POOL, UNSPLIT, is_split, split_of
from fedopt.data.spelling import some_of
from fedopt.errors import InputError

_log = logging.getLogger(__name__)

MOST_IMAGES = 5_000_000
_DEEPEST_FOLDER = 6
_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm"),
)
_UNREAD_SUFFIXES = (".heic", ".heif", ".avif", ".jp2", ".jxl", ".dcm", ".dng", ".svg")
_FORM = "Lay them out as class/image or client/class/image, perhaps under train/ and test/."


class Album(NamedTuple):
    """The images that lie in one folder."""

    folders: tuple[str, ...]
    files: list[str]
    split: str = UNSPLIT
    client: str = POOL
    label: str = ""

    def path(self, root: Path, number: int = 0) -> Path:
        return root.joinpath(*self.folders, self.files[number])


def _walk(root: Path, folders: tuple[str, ...] = ()) -> Iterator[Album]:
    """Each folder's visible files. They stay plain names, since there may be millions."""
    files: list[str] = []
    inner: list[str] = []
    with os.scandir(root.joinpath(*folders)) as entries:
        for entry in entries:
            if not entry.name.startswith(HIDDEN) and entry.name != "Thumbs.db":
                (inner if entry.is_dir() else files).append(entry.name)
    yield Album(folders, sorted(files))
    for name in sorted(inner) if len(folders) < _DEEPEST_FOLDER else ():
        yield from _walk(root, (*folders, name))


def _is_arrays(path: Path) -> bool:
    """Whether the file holds examples, beside which images are only sources or previews."""
    if not path.is_file():
        return False
    file = Found(path, kind_of(path), UNSPLIT)
    if file.kind is not Kind.ARCHIVE:
        return is_data(file, reading.KINDS)
    try:
        return bool(reading.files_at(path))
    except InputError:
        return False


def _split_level(albums: Sequence[Album]) -> int | None:
    """The depth at which the folders are splits. A class may be called `train` all the same."""
    for level in range(min(len(album.folders) for album in albums)):
        names = {album.folders[level] for album in albums}
        splits = set(map(split_of, names))
        if all(map(is_split, names)) or (UNSPLIT not in splits and len(splits) == len(names) > 1):
            return level
    return None


def _labelled(root: Path, albums: Sequence[Album]) -> list[Album]:
    level = _split_level(albums)
    splits = [UNSPLIT if level is None else split_of(album.folders[level]) for album in albums]
    paths = [
        [unicodedata.normalize("NFC", name) for at, name in enumerate(album.folders) if at != level]
        for album in albums
    ]
    # A folder that all images share, as an archive's top folder, says nothing.
    while all(len(path) > 1 and path[0] == paths[0][0] for path in paths):
        paths = [path[1:] for path in paths]
    depths: dict[str, tuple[int, Album]] = {}
    for album, split, path in zip(albums, splits, paths, strict=True):
        depth, first = depths.setdefault(split, (len(path), album))
        if len(path) != depth:
            raise InputError(
                f"{first.path(root)} and {album.path(root)} lie at different depths. {_FORM}"
            )
        if not path:
            raise InputError(f"{album.path(root)} is in no class's folder. {_FORM}")
    return [
        album._replace(split=split, client="/".join(path[:-1]) or POOL, label=path[-1])
        for album, split, path in zip(albums, splits, paths, strict=True)
    ]


def _with_one_spelling(albums: list[Album]) -> list[Album]:
    counts: collections.Counter[str] = collections.Counter()
    for album in albums:
        counts[album.label] += len(album.files)
    if usual := spelling.commonest(counts):
        _log.warning("The classes' spellings are merged, reading %s.", spelling.merges(usual))
    return [album._replace(label=usual.get(album.label, album.label)) for album in albums]


def find_albums(path: Path, skips_files: bool = False) -> tuple[Path, list[Album]] | None:
    """The folder and its images, or None if the path holds other data, or none."""
    is_archive = path.is_file() and kind_of(path) is Kind.ARCHIVE
    root = extracted(path) if is_archive else path
    if not root.is_dir():
        return None
    albums: list[Album] = []
    others: list[Path] = []
    try:
        for album in _walk(root):
            images = [name for name in album.files if name.lower().endswith(_SUFFIXES)]
            if images and album.folders:
                albums.append(album._replace(files=images))
            for name in sorted(set(album.files).difference(images if album.folders else ())):
                others.append(root.joinpath(*album.folders, name))
                if len(others) < MOST_FILES and _is_arrays(others[-1]):
                    return None
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error
    if not albums:
        return None
    if sum(len(album.files) for album in albums) > MOST_IMAGES:
        raise InputError(f"{path} holds over {MOST_IMAGES:,} images, the limit.")
    unread = [other for other in others if other.name.lower().endswith(_UNREAD_SUFFIXES)]
    if unread and not skips_files:
        raise InputError(
            f"{unread[0]} is an image in a format that is not read ({len(unread):,} in all). "
            f"Save it as PNG or JPEG. {reading.SKIP_ADVICE}"
        )
    if others:
        names = some_of([str(other.relative_to(root)) for other in others], 4)
        _log.warning("Not used, as no images in a class's folder (%d): %s.", len(others), names)
    return root, _with_one_spelling(_labelled(root, albums))
