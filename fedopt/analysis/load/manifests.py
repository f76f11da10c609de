"""What a run's run.json tells a report."""

import json
import typing
from pathlib import Path

import numpy as np

from fedopt.analysis.load.runs import STATUSES, Run
from fedopt.analysis.sweeps import CHOSEN_LABEL, FOLLOWS_SEED, HALVING_LABEL, PARTITION_LABEL
from fedopt.errors import InputError
from fedopt.records import layout
from fedopt.records.manifest import Manifest, damaged
from fedopt.settings import Role


def read(path: Path) -> Manifest:
    """Refuses values that no run writes, so that nothing later trips over them."""
    manifest = Manifest.read(path)
    if problem := _problem(manifest):
        raise damaged(path, problem)
    return manifest


def sound(folder: Path) -> Manifest | None:
    """None if the run in this folder has no run.json, or a damaged one."""
    try:
        return read(folder / layout.MANIFEST_FILE)
    except InputError:
        return None


def _problem(manifest: Manifest) -> str | None:
    if manifest.status not in STATUSES or manifest.status == "unfinished":
        return f"{manifest.status!r} is no status"
    if type(manifest.settings.get("total_rounds")) is not int:
        return "`total_rounds` is not a whole number"
    for part in ("labels", "code", "roles"):
        if not all(isinstance(value, str) for value in getattr(manifest, part).values()):
            return f"`{part}` holds more than text"
    if odd := [role for role in manifest.roles.values() if role not in typing.get_args(Role)]:
        return f"{odd[0]!r} is no role"
    try:
        _methods(manifest)
    except (ValueError, TypeError):
        return "`methods` is not a list"
    return None


def _methods(manifest: Manifest) -> tuple[str, ...]:
    names = [manifest.labels.get("method"), *json.loads(manifest.labels.get("methods", "[]"))]
    return tuple(dict.fromkeys(str(name) for name in names if name))


def run_of(name: str, folder: Path, manifest: Manifest) -> Run:
    """The run, as yet without its rounds."""
    labels = manifest.labels
    run = Run(
        name,
        folder,
        manifest.status,
        manifest.settings,
        rounds=np.empty(0, np.int64),
        metrics={},
        columns=(),
        reason=manifest.reason,
        labels=_methods(manifest),
        sweep=labels.get("sweep", ""),
        partition_follows_seed=labels.get(PARTITION_LABEL) == FOLLOWS_SEED,
        data=manifest.data,
        model=manifest.model,
        code=manifest.code,
        chosen=labels.get(CHOSEN_LABEL, manifest.started),
        roles=manifest.roles,
        best_round=manifest.best_round,
    )
    if run.status == "stopped":
        run.halved_by = labels.get(HALVING_LABEL, "")
    if run.status == "running" and not layout.is_locked(folder):
        run.status, run.reason = layout.unrecorded_ending(folder)
    return run
