"""Reads the runs under some folders."""

import json
import logging
import os
import typing
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from fedopt.analysis import dialects, histories, sheets
from fedopt.analysis.dialects import Columns
from fedopt.analysis.finding import METRICS_FILES, find_runs
from fedopt.analysis.runs import STATUSES, Run, in_order
from fedopt.analysis.sweeps import FOLLOWS_SEED, HALVING_LABEL, PARTITION_LABEL
from fedopt.errors import InputError
from fedopt.records import integrity, layout
from fedopt.records.manifest import Manifest
from fedopt.settings import Role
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
    manifest = _manifest(folder / layout.MANIFEST_FILE)
    settings = manifest.settings if manifest else _hparams(folder / layout.HPARAMS_FILE)
    is_closed = manifest is None or manifest.status in integrity.AT_REST
    raw = _longest(files, is_closed)
    columns, is_tested = dialects.standardized(raw, settings.get("total_rounds"))
    status, reason = ("done", "") if is_tested else ("unfinished", "it has no final test")
    if dialects.has_diverged(columns):
        status, reason = "diverged", "its last round is not finite"
    rounds = columns.pop("round_num").astype(np.int64)
    run = Run(name, folder, status, settings, rounds, {}, tuple(columns), reason)
    if manifest is not None:
        _add_manifest(run, manifest)
    elif (task := str(settings.get("task"))) in tasks:
        run.data = {"headline_metric": tasks[task].headline_metric}
    for column, values in columns.items():
        if keep(column) or column.partition("/")[2].removesuffix("_global") == run.headline:
            run.metrics[column] = values
    if manifest is None:
        return run
    if run.status == "done" and (not len(rounds) or run.length != manifest.round_num):
        found = f"ends at round {run.length}" if len(rounds) else "is missing or empty"
        raise InputError(f"{files[0]} {found}, but the run did {manifest.round_num} rounds.")
    return run


def _longest(files: list[Path], is_closed: bool) -> Columns:
    """An unpacked copy may be older than the archive beside it."""
    copies = []
    for file in filter(Path.exists, files):
        columns = sheets.read_numbers(file, "round_num", dialects.is_metric, is_closed=is_closed)
        copies.append(in_order(file, columns, "round_num"))
    return max(copies, key=lambda copy: len(copy["round_num"]), default={"round_num": np.empty(0)})


def _add_manifest(run: Run, manifest: Manifest) -> None:
    run.status, run.reason, run.data = manifest.status, str(manifest.reason), manifest.data
    run.labels = _labels(manifest, run.folder / layout.MANIFEST_FILE)
    run.plugins, run.edited_plugins = manifest.plugins, tuple(map(str, manifest.edited_plugins))
    run.sweep = str(manifest.labels.get("sweep", ""))
    run.partition_follows_seed = manifest.labels.get(PARTITION_LABEL) == FOLLOWS_SEED
    run.roles, run.model = manifest.roles, manifest.model
    if run.status == "stopped":
        run.halved_by = str(manifest.labels.get(HALVING_LABEL, ""))
    if run.status == "running" and not layout.is_locked(run.folder):
        run.status, run.reason = layout.unrecorded_ending(run.folder)


def _manifest(path: Path) -> Manifest | None:
    if not path.exists():
        return None
    manifest = Manifest.read(path)
    for part in ("settings", "data", "model", "labels", "plugins", "roles"):
        if not isinstance(getattr(manifest, part), dict):
            raise InputError(f"{path} cannot be read: `{part}` is not an object.")
    if not isinstance(manifest.edited_plugins, list):
        raise InputError(f"{path} cannot be read: `edited_plugins` is not a list.")
    if odd := [role for role in manifest.roles.values() if role not in typing.get_args(Role)]:
        raise InputError(f"{path} cannot be read: {odd[0]!r} is no role.")
    if manifest.status not in STATUSES:
        raise InputError(f"{path} cannot be read: {manifest.status!r} is no status.")
    return manifest


def _labels(manifest: Manifest, path: Path) -> tuple[str, ...]:
    try:
        names = [manifest.labels.get("method"), *json.loads(manifest.labels.get("methods", "[]"))]
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} cannot be read: `methods` is not a list.") from error
    return tuple(dict.fromkeys(str(name) for name in names if name))


def _hparams(path: Path) -> dict[str, Any]:
    return dialects.applicable(sheets.read_settings(path)) if path.exists() else {}
