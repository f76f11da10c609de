"""Finds the files of one data set in a file, folder or archive."""

import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from fedopt.data.io.archives import MOST_FILES, extracted
from fedopt.data.io.kinds import Kind, head_of, kind_of, not_fetched
from fedopt.data.io.splits import UNSPLIT, is_split, split_of
from fedopt.errors import InputError

_log = logging.getLogger(__name__)

_DEEPEST_FOLDER = 4
COMPRESSED = (".gz", ".bz2", ".xz", ".lzma")
_COMPANIONS = ("stackoverflow.word_count", "stackoverflow.tag_count")
_NOT_DATA = ("readme", "license", "licence", "sources")
_PROSE_AND_CODE = (
    *(".md", ".rst", ".names", ".html", ".doc", ".docx", ".odt", ".ppt", ".pptx", ".db"),
    *(".py", ".ipynb", ".r", ".sh", ".yaml", ".yml", ".toml"),
)
HIDDEN = (".", "__", "~$")
_HINTS = {
    Kind.PARQUET: " For a table, use --task=tabular.",
    Kind.TEXT: " For a table, use --task=tabular.",
    Kind.ARFF: " For a table, use --task=tabular.",
    Kind.SPREADSHEET: " For a table, use --task=tabular.",
    Kind.IMAGE: " For images, use --task=classification on a folder with a folder for each class.",
    Kind.NPY: " Save inputs and labels together: numpy.savez(file, x=..., y=...).",
    Kind.NPZ: " For arrays, use --task=classification.",
    Kind.IDX: " For arrays, use --task=classification.",
}


class Found(NamedTuple):
    path: Path
    kind: Kind
    split: str
    name: tuple[str, ...] = ()
    """Its folders and its own name, from the path that the user gave."""
    is_assumed: bool = False
    """Whether it is for training only because nothing else is."""


def files_under(folder: Path, depth: int = _DEEPEST_FOLDER) -> Iterator[Path]:
    """The visible files, in a fixed order."""
    try:
        entries = sorted(e for e in folder.iterdir() if not e.name.startswith(HIDDEN))
    except OSError as error:
        raise InputError(f"Cannot read {folder}: {error.strerror}.") from error
    folders = [entry for entry in entries if entry.is_dir()]
    yield from (entry for entry in entries if entry not in folders)
    # Beside train/ and test/, LEAF keeps every earlier stage of its preprocessing.
    splits = [inner for inner in folders if is_split(inner.name)]
    for inner in (splits if len(splits) > 1 else folders) if depth else ():
        yield from files_under(inner, depth - 1)


def preferred(names: Sequence[str], dataset: str | None) -> list[str]:
    """Of several data sets' files or splits, those of this benchmark, as far as names tell."""
    stem, _, variant = (dataset or "").partition("_")
    names = [name for name in names if stem in name.lower()] or list(names)
    return [name for name in names if ("digits" in name.lower()) == (variant == "digits")] or names


def alone(path: Path) -> Found:
    """A file that the user named."""
    return Found(path, kind_of(path), split_of(path.name), (path.name,))


def described(folder: Path, paths: Iterable[Path]) -> list[Found]:
    """Those of a folder's files that may be data, each with its kind and split."""
    found: list[Found] = []
    for path in paths:
        if len(found) == MOST_FILES:
            raise InputError(f"{folder} holds over {MOST_FILES:,} files. Name the data's own.")
        is_copy = path.suffix in COMPRESSED and path.with_suffix("").is_file()
        if path.name.lower().startswith(_NOT_DATA):
            if path.suffix.lower() in (".csv", ".npz"):
                _log.warning("Not used, since it is named like a note on the data: %s.", path)
        elif not is_copy and not path.name.lower().startswith(_COMPANIONS):
            *folders, name = path.relative_to(folder).parts
            split = split_of(*filter(is_split, reversed(folders)), name, *reversed(folders))
            found.append(Found(path, kind_of(path), split, (*folders, name)))
    return found


def is_data(file: Found, kinds: Collection[Kind]) -> bool:
    """Whether a file in a folder has one of the kinds, and may hold examples."""
    if Kind.TEXT in kinds:
        return file.kind in kinds and file.path.suffix.lower() not in _PROSE_AND_CODE
    if file.kind is Kind.JSON and file.split == UNSPLIT:
        keys = (b'"user', b'"num_samples"', b'"hierarchies"')
        return file.kind in kinds and any(key in head_of(file.path) for key in keys)
    return file.kind in kinds


def _narrowed(files: list[Found], dataset: str | None) -> list[Found]:
    if all(file.kind not in (Kind.SQLITE, Kind.HDF5, Kind.ARCHIVE) for file in files):
        return files
    names = preferred([file.path.name for file in files], dataset)
    return [file for file in files if file.path.name in names]


def listed(files: Sequence[Found]) -> str:
    names = [f"{file.path.name} ({file.kind.value})" for file in files[:4]]
    return ", ".join(names) + (f" and {len(files) - 4:,} more" if files[4:] else "")


def _wrong_kind(file: Found, wanted: str) -> InputError:
    if file.kind is Kind.LFS_POINTER:
        return not_fetched(file.path)
    hint = _HINTS.get(file.kind, "")
    return InputError(f"{file.path} is {file.kind.value}; this task reads {wanted}.{hint}")


def find(
    path: Path, kinds: Collection[Kind], wanted: str, dataset: str | None = None, nesting: int = 2
) -> list[Found]:
    """The files that have one of the `kinds`, which `wanted` puts into words."""
    if not path.is_dir():
        return _in_file(path, kinds, wanted, dataset, nesting)
    everything = described(path, files_under(path))
    usable = [file for file in everything if is_data(file, kinds) or file.kind is Kind.ARCHIVE]
    usable = _narrowed(usable, dataset)
    files = [file for file in usable if file.kind is not Kind.ARCHIVE]
    archives = [file for file in usable if file.kind is Kind.ARCHIVE]
    # A download often comes with a codebook or metadata beside it.
    side_kinds = (Kind.SPREADSHEET, Kind.JSON) if Kind.TEXT in kinds else ()
    if len(archives) == 1 and all(file.kind in side_kinds for file in files):
        if files:
            _log.warning("Reading %s, and not %s.", archives[0].path, listed(files))
        return find(archives[0].path, kinds, wanted, dataset, nesting)
    if not files:
        raise several_data_sets(path, usable) if usable else _no_data(path, everything, wanted)
    _refuse_broken_parts(files, everything, wanted)
    return files


def several_data_sets(path: Path, files: Sequence[Found]) -> InputError:
    return InputError(f"{path} holds several data sets: {listed(files)}. Name one of them.")


def _refuse_broken_parts(files: list[Found], everything: list[Found], wanted: str) -> None:
    """A file that lies and is named like the data's must not drop out unnoticed."""
    places = {(file.path.parent, file.path.suffix) for file in files}
    suffixes = {file.path.suffix for file in files}
    kinds = {file.kind for file in files} | {Kind.ARCHIVE}
    for other in everything:
        is_alike = other.path.suffix and (other.path.parent, other.path.suffix) in places
        is_part = is_alike or (other.split != UNSPLIT and other.path.suffix in suffixes)
        if is_part and other.kind not in kinds:
            raise _wrong_kind(other, wanted)


def _in_file(
    path: Path, kinds: Collection[Kind], wanted: str, dataset: str | None, nesting: int
) -> list[Found]:
    file = alone(path)
    if file.kind in kinds:
        return [file]
    if file.kind is not Kind.ARCHIVE or not nesting:
        raise _wrong_kind(file, wanted)
    folder = extracted(path)
    try:
        return find(folder, kinds, wanted, dataset, nesting - 1)
    except InputError as error:
        raise InputError(str(error).replace(str(folder), str(path))) from error


def _no_data(path: Path, files: list[Found], wanted: str) -> InputError:
    for pointer in (file for file in files if file.kind is Kind.LFS_POINTER):
        return not_fetched(pointer.path)
    hint = _HINTS.get(files[0].kind, "") if files else ""
    return InputError(f"{path} holds {listed(files) or 'no data'}; this task reads {wanted}.{hint}")
