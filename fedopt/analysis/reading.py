"""Reads the runs under some folders."""

import logging
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from fedopt.analysis import dialects, histories, manifests, sheets
from fedopt.analysis.dialects import Columns
from fedopt.analysis.finding import METRICS_FILES, find_runs
from fedopt.analysis.runs import Run, in_order
from fedopt.errors import InputError
from fedopt.records import integrity, layout
from fedopt.tasks.base import registry as tasks

_log = logging.getLogger(__name__)

_THREADS = 2


def read_runs(
    places: Iterable[str | os.PathLike[str]],
    keep: Callable[[str], bool] = lambda column: True,
    *,
    compared: str | None = None,
) -> tuple[list[Run], dict[str, str]]:
    """The sound runs, and what is wrong with each of the others.

    A task's headline metric is always kept. `compared` is a flag that another tool's file may have
    as a column.
    """
    runs, skipped, every = [], {}, find_runs(places)
    # Parsing is half of a large report's time, and PyArrow lets go of the GIL for it.
    pool = ThreadPoolExecutor(_THREADS)
    try:
        ours = {
            one: pool.submit(_read, one.name, one.path, keep) for one in every if not one.is_history
        }
        for found in every:
            try:
                if found.is_history:
                    runs += histories.read(found.name, found.path, found.parts, keep, compared)
                else:
                    runs.append(ours[found].result())
            except InputError as error:
                skipped[found.name] = str(error)
                _log.warning("Skipped the run %s: %s", found.name, error)
    finally:
        pool.shutdown(cancel_futures=True)
    if not runs:
        raise InputError(f"No run can be read. {next(iter(skipped.values()))}")
    return runs, skipped


def _read(name: str, path: Path, keep: Callable[[str], bool]) -> Run:
    folder = path.parent if path.is_file() else path
    files = [path] if path.is_file() else [folder / file for file in METRICS_FILES]
    described = folder / layout.MANIFEST_FILE
    manifest = manifests.read(described) if described.exists() else None
    settings = manifest.settings if manifest else _hparams(folder / layout.HPARAMS_FILE)
    is_closed = manifest is None or manifest.status in integrity.AT_REST
    raw = _longest(files, is_closed)
    columns, is_tested = dialects.standardized(raw, settings.get("total_rounds"))
    if manifest is None:
        run = _without_manifest(name, folder, settings, columns, is_tested)
    else:
        run = manifests.run_of(name, folder, manifest)
    run.rounds = columns.pop("round_num").astype(np.int64)
    run.columns = tuple(columns)
    for column, values in columns.items():
        if keep(column) or column.partition("/")[2].removesuffix("_global") == run.headline:
            run.metrics[column] = values
    has_rounds = len(run.rounds) > 0
    if manifest and run.status == "done" and (not has_rounds or run.length != manifest.round_num):
        found = f"ends at round {run.length}" if has_rounds else "is missing or empty"
        raise InputError(f"{files[0]} {found}, but the run did {manifest.round_num} rounds.")
    return run


def _without_manifest(
    name: str, folder: Path, settings: dict[str, Any], columns: Columns, is_tested: bool
) -> Run:
    status, reason = ("done", "") if is_tested else ("unfinished", "it has no final test")
    if dialects.has_diverged(columns):
        status, reason = "diverged", "its last round is not finite"
    run = Run(name, folder, status, settings, np.empty(0), {}, (), reason)
    if (task := str(settings.get("task"))) in tasks:
        run.data = {"headline_metric": tasks[task].headline_metric}
    return run


def _longest(files: list[Path], is_closed: bool) -> Columns:
    """An unpacked copy may be older than the archive beside it."""
    copies = []
    for file in filter(Path.exists, files):
        columns = sheets.read_numbers(file, "round_num", dialects.is_metric, is_closed=is_closed)
        copies.append(in_order(file, columns, "round_num"))
    return max(copies, key=lambda copy: len(copy["round_num"]), default={"round_num": np.empty(0)})


def _hparams(path: Path) -> dict[str, Any]:
    return dialects.applicable(sheets.read_settings(path)) if path.exists() else {}
