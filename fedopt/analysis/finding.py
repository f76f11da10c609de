"""Finds the runs under some folders, and gives each a name of its own."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from fedopt.analysis import histories
from fedopt.analysis.folder import DIGESTS_FILE
from fedopt.errors import InputError
from fedopt.records import layout

_log = logging.getLogger(__name__)

METRICS_FILES = (layout.METRICS_FILE, f"{layout.METRICS_FILE}.bz2")
_OF_A_RUN = {*METRICS_FILES, layout.MANIFEST_FILE}
_OF_A_REPORT = {"summary.csv", "comparison.csv", "differences.csv"}


class Found(NamedTuple):
    name: str
    path: Path
    """A run's folder, or its file."""
    is_history: bool = False
    parts: tuple[str, ...] = ()
    """A history's path, from the folder that the user named."""


def find_runs(places: Iterable[str | os.PathLike[str]]) -> list[Found]:
    found: dict[Path, Found] = {}
    for place in places:
        if not isinstance(place, str | os.PathLike):
            raise InputError(f"Give each folder as an argument, not in a {type(place).__name__}.")
        for one in _at(Path(place).expanduser()):
            real = one.path.parent if one.path.name in METRICS_FILES else one.path
            found.setdefault(real.resolve(), one)
    if not found:
        raise InputError("Name a folder that holds runs, such as `runs`.")
    uses = Counter(one.name for one in found.values())
    return [
        one if uses[one.name] == 1 else one._replace(name=one.path.as_posix())
        for one in found.values()
    ]


def _at(place: Path) -> list[Found]:
    if not os.path.exists(place):  # noqa: PTH110 (Path.exists can raise)
        raise InputError(f"{place} does not exist. Name a folder that holds runs.")
    if place.is_file():
        folder = place.parent.resolve()
        cells = histories.first_cells(place)
        is_ours = place.name in METRICS_FILES or ("round_num" in cells and "/" in "".join(cells))
        if is_ours or not histories.is_history(cells):
            return [Found(folder.name, place)]
        return [_history(place, (*folder.parts[1:], place.name), 1)]
    if found := list(_under(place)):
        return found
    raise InputError(
        f"{place} holds no run: there is no {layout.METRICS_FILE} in or under it, and no CSV file "
        "with a column `round` and a metric such as `val_accuracy`."
    )


def _history(path: Path, parts: tuple[str, ...], inner: int) -> Found:
    """The last `inner` parts lie inside the place that the user named."""
    return Found("/".join(histories.naming_parts(parts, inner)), path, True, parts)


def _under(top: Path) -> Iterator[Found]:
    def complain(error: OSError) -> None:
        _log.warning("Skipped %s: %s.", error.filename, error.strerror)

    seen, outer = set(), top.resolve()
    for name, inner, files in os.walk(top, onerror=complain, followlinks=True):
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
            yield Found(own, folder)
            continue
        tables = {file for file in files if file.lower().endswith(histories.ENDINGS)}
        for file in sorted(tables - _OF_A_REPORT if DIGESTS_FILE in files else tables):
            if histories.is_history(histories.first_cells(folder / file)):
                parts = (*outer.parts[1:], *relative.parts, file)
                yield _history(folder / file, parts, len(relative.parts) + 1)
