"""Finds the runs under some folders, and gives each a name of its own."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from fedopt.analysis.load import headings, paths
from fedopt.analysis.load.headings import Hints
from fedopt.analysis.render.folder import DIGESTS_FILE
from fedopt.errors import InputError
from fedopt.records import layout

METRICS_FILES = (layout.METRICS_FILE, f"{layout.METRICS_FILE}.bz2")
_OF_A_RUN = {*METRICS_FILES, layout.MANIFEST_FILE}
_OF_A_REPORT = {"summary.csv", "comparison.csv", "differences.csv"}
_ENDINGS = (".csv", ".tsv")
_SAMPLE_BYTES = 4096


class FoundRun(NamedTuple):
    name: str
    path: Path
    """A run's folder, or its file."""
    is_history: bool = False
    parts: tuple[str, ...] = ()
    """A history's path, from the folder that the user named."""
    problem: str = ""
    """Why a file or a folder, which may hold runs, cannot be opened."""


def find_runs(places: Iterable[str | os.PathLike[str]], hints: Hints) -> list[FoundRun]:
    found: dict[Path, FoundRun] = {}
    for place in places:
        if not isinstance(place, str | os.PathLike):
            raise InputError(f"Give each folder as an argument, not in a {type(place).__name__}.")
        for one in _at(Path(place).expanduser(), hints):
            real = one.path.parent if one.path.name in METRICS_FILES else one.path
            found.setdefault(real.resolve(), one)
    if not found:
        raise InputError("Name a folder that holds runs, such as `runs`.")
    uses = Counter(one.name for one in found.values())
    return [
        one if uses[one.name] == 1 else one._replace(name=one.path.as_posix())
        for one in found.values()
    ]


def _at(place: Path, hints: Hints) -> list[FoundRun]:
    if not os.path.exists(place):  # noqa: PTH110 (Path.exists can raise)
        raise InputError(f"{place} does not exist. Name a folder that holds runs.")
    if place.is_file():
        folder = place.parent.resolve()
        if _is_ours(place, hints):
            return [FoundRun(folder.name, place)]
        return [_history(place, (*folder.parts[1:], place.name), 1)]
    every = list(_under(place))
    found = [one for one in every if not one.is_history or _may_be_history(one.path, hints)]
    # With nothing else there, reading the other tables tells the user what they lack.
    if found := found or every[:1]:
        return found
    raise InputError(
        f"{place} holds no run: there is no {layout.METRICS_FILE} in or under it, and no other "
        "CSV file."
    )


def _first_lines(path: Path) -> list[list[str]]:
    """The ASCII of a file's first cells. It is enough to know a history, and spares a data set."""
    try:
        if not path.is_file():
            return []
        with path.open("rb") as file:
            start = re.sub(rb"[^\t\n\r -~]", b"", file.read(_SAMPLE_BYTES)).decode()
    except OSError:
        return []
    return [re.split(r"""[,;|\t"']""", line) for line in start.splitlines()]


def _may_be_history(path: Path, hints: Hints) -> bool:
    """Below a title it takes both rounds and a metric, since a data set's cells may be any word."""
    lines = _first_lines(path)
    if any(hints.is_round(cell) or hints.is_metric(cell) for line in lines[:1] for cell in line):
        return True
    cells = {cell for line in lines for cell in line}
    return any(map(hints.may_count_rounds, cells)) and any(map(hints.is_metric, cells))


def _is_ours(file: Path, hints: Hints) -> bool:
    cells = [cell for line in _first_lines(file) for cell in line]
    has_our_columns = "round_num" in map(headings.key, cells) and "/" in "".join(cells)
    if file.name in METRICS_FILES or has_our_columns:
        return True
    return not (file.name.lower().endswith(_ENDINGS) or _may_be_history(file, hints))


def _history(path: Path, parts: tuple[str, ...], inner: int) -> FoundRun:
    """The last `inner` parts lie inside the place that the user named."""
    return FoundRun("/".join(paths.naming_parts(parts, inner)), path, True, parts)


def _under(top: Path) -> Iterator[FoundRun]:
    errors: list[OSError] = []
    seen, outer = set(), top.resolve()
    for name, inner, files in os.walk(top, onerror=errors.append, followlinks=True):
        if (real := os.path.realpath(name)) in seen:
            inner.clear()
            continue
        seen.add(real)
        beside_results = ("checkpoints", "logdir", "replaced") if "results" in inner else ()
        inner[:] = sorted(folder for folder in inner if folder not in beside_results)
        folder = Path(name)
        relative = folder.relative_to(top)
        if not _OF_A_RUN.isdisjoint(files):
            own = relative.as_posix().removeprefix("results/") if relative.parts else outer.name
            yield FoundRun(own, folder)
            continue
        tables = {file for file in files if file.lower().endswith(_ENDINGS)}
        for file in sorted(tables - _OF_A_REPORT if DIGESTS_FILE in files else tables):
            parts = (*outer.parts[1:], *relative.parts, file)
            if os.access(path := folder / file, os.R_OK):
                yield _history(path, parts, len(relative.parts) + 1)
            else:
                yield FoundRun(str(path), path, problem="it is a broken link, or access is denied")
    for error in errors:
        yield FoundRun(error.filename, Path(error.filename), problem=str(error.strerror))
