"""Describes a run, and makes sure that a folder's earlier run is the same experiment."""

import contextlib
import functools
import hashlib
import importlib.metadata
import logging
import platform
from pathlib import Path
from typing import Any

import fedopt
from fedopt.data.clients import FederatedData
from fedopt.errors import InputError
from fedopt.flags.config import Config
from fedopt.records import checkpoints
from fedopt.records.manifest import Manifest
from fedopt.records.weights import read_weights
from fedopt.settings import REQUIRED

_log = logging.getLogger(__name__)

_LIBRARIES = ("numpy", "keras", "tensorflow-federated", "dp-accounting")
_MEND = "Choose another --experiment_name or --root_output_dir"


@functools.cache
def versions() -> dict[str, str]:
    found = {
        "fedopt": fedopt.__version__,
        "python": platform.python_version(),
        "tensorflow": fedopt.tf.__version__,
    }
    for library in _LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[library] = importlib.metadata.version(library)
    return found


def describe(config: Config, data: FederatedData) -> Manifest:
    facts: dict[str, Any] = {
        "fingerprint": data.fingerprint,
        "train_clients": len(data.train),
        "test_clients": len(data.test),
        "eval_split": "test" if data.validation is None else "validation",
    }
    if config.training.initial_weights is not None:
        digest = hashlib.sha256()
        for _, values in sorted(read_weights(Path(config.training.initial_weights)).items()):
            digest.update(values.tobytes())
        facts["initial_weights"] = digest.hexdigest()
    plugins, roles = dict(config.resolved.plugins), config.plugin_roles()
    return Manifest("running", config.flatten(), facts, plugins=plugins, roles=roles)


def earlier_run(config: Config, now: Manifest) -> Manifest | None:
    """The run that the folder holds, if any. Refuses one that this config cannot continue."""
    files = config.files
    if not files.manifest.exists():
        if files.metrics.exists() or files.hparams.exists() or checkpoints.exist(files.checkpoints):
            raise InputError(
                f"{files.name} has results or checkpoints under {files.root}, but no run.json, "
                f"so it cannot be resumed. {_MEND}."
            )
        return None
    earlier = Manifest.read(files.manifest)
    changes = [
        f"  --{name}: {_shown(before)} there, {_shown(after)} now"
        for name, (before, after) in config.differences(earlier.settings).items()
        if name in earlier.settings or not _selects_anew(config, earlier, name)
        if not (name == "total_rounds" and after > before and config.can_be_extended)
    ]
    if not config.can_be_extended and any("--total_rounds:" in line for line in changes):
        changes.append(
            "  (--dp_target_epsilon spends its whole budget on the rounds first asked for)"
        )
    for fact, what in (("fingerprint", "the data"), ("initial_weights", "--initial_weights")):
        before, after = (str(run.data.get(fact))[:12] for run in (earlier, now))
        if before != after:
            changes.append(f"  {what}: fingerprint {before} there, {after} now")
    if len(changes) == 1 and changes[0].startswith("  --total_rounds:"):
        raise InputError(
            f"{files.results} holds a longer run of this experiment:\n{changes[0]}\n"
            f"A run can be extended, but not shortened. {_mend(earlier)}."
        )
    if changes:
        lines = [f"{files.results} holds another experiment:", *changes, f"{_mend(earlier)}."]
        raise InputError("\n".join(lines))
    return earlier


def _mend(earlier: Manifest) -> str:
    return "Choose another grid name or --root_output_dir" if "sweep" in earlier.labels else _MEND


def warn_of_new_code(earlier: Manifest, now: Manifest) -> None:
    for plugin in earlier.plugins_unlike(now.plugins):
        _log.warning(
            "%s has changed since this run last trained, and the rounds so far are kept. %s "
            "to start afresh.",
            plugin,
            _mend(earlier),
        )
    for library, version in now.versions.items():
        if (before := earlier.versions.get(library, version)) != version:
            _log.warning("This run last trained with %s %s, not %s.", library, before, version)


def _selects_anew(config: Config, earlier: Manifest, name: str) -> bool:
    """Whether a flag is new only because its component is, which is reported by itself."""
    flag = config.resolved.table[name]
    selected = {key: earlier.settings.get(key, v) for key, v in config.resolved.selected.items()}
    return not flag.applies(selected)


def _shown(value: object) -> str:
    return "unset" if value is None or value is REQUIRED else str(value)
