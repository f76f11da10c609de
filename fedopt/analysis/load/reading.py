"""Reads the runs under some folders."""

import logging
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from fedopt.analysis.load import conventions, dialects, histories, manifests, sheets
from fedopt.analysis.load.dialects import Columns
from fedopt.analysis.load.finding import METRICS_FILES, FoundRun, find_runs
from fedopt.analysis.load.headings import Hints, NoHistory
from fedopt.analysis.load.runs import Run, in_order
from fedopt.analysis.render.words import counted, listed
from fedopt.errors import FlagError, InputError
from fedopt.records import integrity, layout
from fedopt.tasks.base import registry as tasks

_log = logging.getLogger(__name__)

_THREADS = 2
_NO_HINTS = Hints()


def read_runs(
    places: Iterable[str | os.PathLike[str]],
    keep: Callable[[str], bool] = lambda column: True,
    *,
    hints: Hints = _NO_HINTS,
    skip_damaged: bool = False,
) -> tuple[list[Run], dict[str, str]]:
    """The sound runs, and what is wrong with each of the others.

    A task's headline metric is always kept, and so are all the metrics in another tool's file.
    """
    runs, errors, every = [], {}, find_runs(places, hints)
    # Parsing is half of a large report's time, and PyArrow lets go of the GIL for it.
    pool = ThreadPoolExecutor(_THREADS)
    try:
        ours = {one: pool.submit(_read, one, keep) for one in every if not one.is_history}
        for found in every:
            try:
                if found.is_history:
                    runs += histories.read(found.name, found.path, found.parts, hints)
                else:
                    runs.append(ours[found].result())
            except FlagError:
                # The file is sound, and a table without it would mislead.
                raise
            except InputError as error:
                errors[found.name] = error
    finally:
        pool.shutdown(cancel_futures=True)
    # The table would lack a seed or a setting, and it may be the one that diverged, or the best.
    damaged = [name for name, error in errors.items() if not isinstance(error, NoHistory)]
    if runs and damaged and not skip_damaged:
        raise InputError(
            f"{errors[damaged[0]]} To go on without {counted(len(damaged), 'damaged run')} "
            f"({listed(damaged)}), add --skip_damaged."
        )
    skipped = {name: str(error) for name, error in errors.items()}
    first = None if runs else skipped.pop([*damaged, *skipped][0])
    for name, reason in skipped.items():
        _log.warning("Skipped the run %s: %s", name, reason)
    if first:
        raise InputError(f"No run can be read. {first}")
    imported = [run for run in runs if run.is_imported]
    _check_round_column(imported, hints)
    conventions.make_shares(imported)
    conventions.make_shares_of_own_metrics([run for run in runs if run.code])
    return runs, skipped


def _check_round_column(imported: list[Run], hints: Hints) -> None:
    used = {run.counted_by: None for run in imported}
    if hints.round_column is not None and not any(map(hints.is_named_round, used)):
        others = f" Their rounds are in {listed(used)}." if used else ""
        raise FlagError(
            "round_column",
            f"is {hints.round_column!r}, but no file of another tool has that column.{others}",
        )


def _read(found: FoundRun, keep: Callable[[str], bool]) -> Run:
    name, path = found.name, found.path
    if found.problem:
        raise InputError(f"{path} cannot be read: {found.problem}.")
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
        state = f"ends at round {run.length}" if has_rounds else "is missing or empty"
        raise InputError(f"{files[0]} {state}, but the run did {manifest.round_num} rounds.")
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
