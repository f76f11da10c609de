"""Finds the images under a folder, and what their folders say: split, client and class."""

import collections
import logging
import os
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from fedopt.data import spelling
from fedopt.data.io import reading
from fedopt.data.io.archives import MOST_FILES, extracted
from fedopt.data.io.finding import HIDDEN, Found, is_data
from fedopt.data.io.kinds import Kind, kind_of
from fedopt.data.io.splits import POOL, UNSPLIT, is_split, split_of
from fedopt.data.spelling import some_of
from fedopt.errors import InputError

_log = logging.getLogger(__name__)

MOST_IMAGES = 5_000_000
_DEEPEST_FOLDER = 6
SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm"),
)
_UNREAD_SUFFIXES = (".heic", ".heif", ".avif", ".jp2", ".jxl", ".dcm", ".dng", ".svg")
_FORM = "Lay them out as class/image or client/class/image, perhaps under train/ and test/."


class ImageFolder(NamedTuple):
    """The images that lie in one folder."""

    folders: tuple[str, ...]
    files: list[str]
    split: str = UNSPLIT
    client: str = POOL
    label: str = ""

    def path(self, root: Path, number: int = 0) -> Path:
        return root.joinpath(*self.folders, self.files[number])


class Scan(NamedTuple):
    root: Path
    """The path, or where it was unpacked."""
    image_folders: list[ImageFolder]
    """The images below the top folder, as yet without their classes."""
    others: list[Path]


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def unpacked(path: Path) -> Path:
    """The path itself, or an archive's folder."""
    return extracted(path) if path.is_file() and kind_of(path) is Kind.ARCHIVE else path


def walk(root: Path, folders: tuple[str, ...] = ()) -> Iterator[ImageFolder]:
    """Each folder's visible files. They stay plain names, since there may be millions."""
    files: list[str] = []
    inner: list[str] = []
    try:
        with os.scandir(root.joinpath(*folders)) as entries:
            for entry in entries:
                if not entry.name.startswith(HIDDEN) and entry.name != "Thumbs.db":
                    (inner if entry.is_dir() else files).append(entry.name)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error
    yield ImageFolder(folders, sorted(files))
    for name in sorted(inner) if len(folders) < _DEEPEST_FOLDER else ():
        yield from walk(root, (*folders, name))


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


def _split_level(image_folders: Sequence[ImageFolder]) -> int | None:
    """The depth at which the folders are splits. A class may be called `train` all the same."""
    for level in range(min(len(folder.folders) for folder in image_folders)):
        names = {folder.folders[level] for folder in image_folders}
        splits = set(map(split_of, names))
        if all(map(is_split, names)) or (UNSPLIT not in splits and len(splits) == len(names) > 1):
            return level
    return None


def _labelled(root: Path, image_folders: Sequence[ImageFolder]) -> list[ImageFolder]:
    level = _split_level(image_folders)
    splits = [
        UNSPLIT if level is None else split_of(folder.folders[level]) for folder in image_folders
    ]
    paths = [
        [
            unicodedata.normalize("NFC", name)
            for at, name in enumerate(folder.folders)
            if at != level
        ]
        for folder in image_folders
    ]
    # A folder that all images share, as an archive's top folder, says nothing.
    while all(len(path) > 1 and path[0] == paths[0][0] for path in paths):
        paths = [path[1:] for path in paths]
    depths: dict[str, tuple[int, ImageFolder]] = {}
    for folder, split, path in zip(image_folders, splits, paths, strict=True):
        depth, first = depths.setdefault(split, (len(path), folder))
        if len(path) != depth:
            raise InputError(
                f"{first.path(root)} and {folder.path(root)} lie at different depths. {_FORM}"
            )
        if not path:
            raise InputError(f"{folder.path(root)} is in no class's folder. {_FORM}")
    return [
        folder._replace(split=split, client="/".join(path[:-1]) or POOL, label=path[-1])
        for folder, split, path in zip(image_folders, splits, paths, strict=True)
    ]


def _with_one_spelling(image_folders: list[ImageFolder]) -> list[ImageFolder]:
    counts: collections.Counter[str] = collections.Counter()
    for folder in image_folders:
        counts[folder.label] += len(folder.files)
    if usual := spelling.commonest(counts):
        _log.warning("The classes' spellings are merged, reading %s.", spelling.merges(usual))
    return [
        folder._replace(label=usual.get(folder.label, folder.label)) for folder in image_folders
    ]


def scanned(path: Path, yields_to_arrays: bool) -> Scan | None:
    """What lies at the path. None if it yields to a file of arrays, and there is one."""
    scan = Scan(unpacked(path), [], [])
    for folder in walk(scan.root) if scan.root.is_dir() else ():
        images = list(filter(is_image, folder.files))
        if images and folder.folders:
            scan.image_folders.append(folder._replace(files=images))
        for name in sorted(set(folder.files).difference(images if folder.folders else ())):
            scan.others.append(scan.root.joinpath(*folder.folders, name))
            if yields_to_arrays and len(scan.others) < MOST_FILES and _is_arrays(scan.others[-1]):
                return None
    if sum(len(folder.files) for folder in scan.image_folders) > MOST_IMAGES:
        raise InputError(f"{path} holds over {MOST_IMAGES:,} images, the limit.")
    return scan


def if_in_classes(scan: Scan) -> list[ImageFolder]:
    """The folders with their classes, or none if they cannot be classes."""
    try:
        image_folders = _labelled(scan.root, scan.image_folders) if scan.image_folders else []
    except InputError:
        return []
    return image_folders if len({folder.label for folder in image_folders}) > 1 else []


def in_classes(scan: Scan, skips_files: bool) -> list[ImageFolder]:
    """The folders with what their names say."""
    root, image_folders, others = scan
    unread = [other for other in others if other.name.lower().endswith(_UNREAD_SUFFIXES)]
    if unread and not skips_files:
        raise InputError(
            f"{unread[0]} is an image in a format that is not read ({len(unread):,} in all). "
            f"Save it as PNG or JPEG. {reading.SKIP_ADVICE}"
        )
    if others:
        names = some_of([str(other.relative_to(root)) for other in others], 4)
        _log.warning("Not used, as no images in a class's folder (%d): %s.", len(others), names)
    return _with_one_spelling(_labelled(root, image_folders))
