"""Finds the tables that hold or list images, and the files that they list."""

import collections
import functools
import os
import re
import unicodedata
from pathlib import Path, PurePosixPath

from fedopt.data.images import folders
from fedopt.data.io import finding
from fedopt.data.io.archives import decompressed
from fedopt.data.io.finding import Found
from fedopt.data.io.kinds import Kind, opened
from fedopt.data.io.splits import UNSPLIT, split_of
from fedopt.data.spelling import shown
from fedopt.errors import InputError

_KINDS = (Kind.TEXT, Kind.PARQUET, Kind.SPREADSHEET, Kind.JSON)
_ENDINGS = "|".join(map(re.escape, folders.SUFFIXES))
IMAGE_NAME = rf"(?is:.*({_ENDINGS}))"
_MENTION = re.compile(rf"(?i)({_ENDINGS})\b".encode())
_TOP_BYTES = 2**16


def _may_have_images(file: Found) -> bool:
    """A quick look, which spares parsing the other files."""
    if file.kind in (Kind.PARQUET, Kind.SPREADSHEET):
        return True
    with opened(file.path) as content:
        return bool(_MENTION.search(content.read(_TOP_BYTES).replace(b"\0", b"")))


def is_named_as_table(file: Found) -> bool:
    return file.path.suffix.lower() in (".csv", ".tsv", ".jsonl", ".parquet")


def candidates(root: Path, is_asked: bool) -> tuple[list[Found], list[Found]]:
    """The tables at `root` that are worth opening, and those that are passed over.

    Unless the user asked for a table, it must mention an image.
    """
    if root.is_dir():
        paths = []
        for folder in folders.walk(root):
            images = set(filter(folders.is_image, folder.files))
            # A file that is named after an image is a note on that one.
            stems = {name.rpartition(".")[0] for name in images} | images
            rest = (name for name in folder.files if name not in images)
            names = (name for name in rest if name.rpartition(".")[0] not in stems)
            paths += [root.joinpath(*folder.folders, name) for name in names]
        files = finding.described(root, paths)
    else:
        files = [finding.alone(root)]
    wanted, others = [], []
    for file in files:
        is_table = finding.is_data(file, _KINDS)
        if is_table and (is_asked or _may_have_images(file)):
            is_parquet = file.kind is Kind.PARQUET
            wanted.append(file._replace(path=decompressed(file.path)) if is_parquet else file)
        elif is_named_as_table(file) or (is_table and file.split != UNSPLIT):
            others.append(file)
    return wanted, others


class Locator:
    """Finds the file that a cell names. `root` is the folder or table that the user named."""

    def __init__(self, root: Path) -> None:
        self._root = root

    @functools.cached_property
    def _by_name(self) -> dict[str, list[tuple[str, ...]]]:
        places = collections.defaultdict(list)
        for folder in folders.walk(self._root) if self._root.is_dir() else ():
            for name in folder.files:
                places[_composed(name)].append((*folder.folders, name))
        return places

    def path_of(self, cell: str, table: Found, where: str) -> str:
        """From the table's folder; or else the one file under `root` whose path ends so."""
        written = PurePosixPath(cell.replace("\\", "/"))
        beside = os.path.normpath(table.path.parent / written)
        if os.path.isfile(beside):  # noqa: PTH113, as a path that is too long is just no file.
            return beside
        ending = tuple(map(_composed, written.parts))
        found = [
            steps
            for steps in self._by_name.get(_composed(written.name), ())
            if tuple(map(_composed, steps[-len(ending) :])) == ending
        ]
        if len(found) > 1 and table.split != UNSPLIT:
            found = [steps for steps in found if split_of(*steps[:-1]) == table.split] or found
        if len(found) == 1:
            return os.path.normpath(self._root.joinpath(*found[0]))
        if found:
            first, second = (shown("/".join(steps), 80) for steps in found[:2])
            problem = f"which could be {first} or {second}. Write its path from the table's folder"
        elif self._root.is_dir():
            problem = f"but no such file lies in {self._root}"
        else:
            problem = "but no such file lies beside the table. Name a folder that holds both"
        raise InputError(f"{where} holds {cell[:200]!r}, {problem}.")


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)
