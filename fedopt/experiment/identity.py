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
from fedopt.backend import Backend
from fedopt.data.clients import FederatedData
from fedopt.data.spelling import some_of
from fedopt.engines import runtime
from fedopt.errors import FlagError, InputError
from fedopt.flags import modelling
from fedopt.flags.config import Config
from fedopt.records import checkpoints
from fedopt.records.layout import RunFiles
from fedopt.records.manifest import Manifest
from fedopt.records.weights import read_weights
from fedopt.settings import REQUIRED

_log = logging.getLogger(__name__)

_LIBRARIES = ("numpy", "keras", "tensorflow-federated", "dp-accounting")
_CHOOSE_ANOTHER = "Choose another --experiment_name or --root_output_dir"
_FINGERPRINTS = {
    "fingerprint": "the data",
    "initial_weights": "--initial_weights",
    "model": "--model",
    "client_speeds": "--client_speeds",
}
_NAMES_SHOWN = 5


@functools.cache
def versions(framework: Backend) -> dict[str, str]:
    found = {
        "fedopt": fedopt.__version__,
        "python": platform.python_version(),
        framework: runtime.of(framework).version(),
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
        _check_inputs(Path(config.training.initial_weights), data)
    if config.modelling.model is not None:
        facts["model"] = modelling.fingerprint_of(config.modelling.model)
    if config.speeds.has_clock:
        facts["client_speeds"] = config.speeds.fingerprint()
    if config.is_personal:
        facts["personal"] = True
    if data.input_names:
        facts["inputs"] = list(data.input_names)
    if data.class_names:
        facts["classes"] = list(data.class_names)
    plugins, roles = dict(config.resolved.plugins), config.plugin_roles()
    return Manifest("running", config.flatten(), facts, plugins=plugins, roles=roles)


def _run_holding(path: Path) -> Manifest | None:
    """The run that a results folder, checkpoint folder or checkpoint belongs to."""
    folder = path.absolute() if path.is_dir() else path.absolute().parent
    for up in folder.parents:
        if up.name in ("results", "checkpoints"):
            with contextlib.suppress(InputError):
                return Manifest.read(
                    RunFiles(up.parent, folder.relative_to(up).as_posix()).manifest
                )
    return None


def _difference(theirs: list[str], ours: list[str]) -> str | None:
    if theirs == ours:
        return None
    shared = set(theirs) & set(ours)
    sides = [
        f"{some_of(own, _NAMES_SHOWN)} only {where}"
        for names, where in ((theirs, "there"), (ours, "here"))
        if (own := [name for name in names if name not in shared])
    ]
    if sides:
        return f"other columns: {'; '.join(sides)}"
    return f"these columns in another order: {some_of(theirs)}"


def _check_inputs(initial_weights: Path, data: FederatedData) -> None:
    """Weights of the right shape may still have been trained on other columns."""
    source = _run_holding(initial_weights)
    if source is None or not data.input_names or source.data.get("fingerprint") == data.fingerprint:
        return
    if "inputs" not in source.data:
        _log.warning("--initial_weights does not say which columns it was trained on. Check them.")
        return
    if difference := _difference(source.data["inputs"], list(data.input_names)):
        raise FlagError(
            "initial_weights",
            f"was trained on {difference}. Make the table match, or give the weights as an .npz "
            "file to use them as they are.",
        )
    if (classes := source.data.get("classes", [])) != list(data.class_names):
        _log.warning(
            "--initial_weights was trained on other classes: %s.", ", ".join(classes[:_NAMES_SHOWN])
        )


def earlier_run(config: Config, now: Manifest, data: FederatedData) -> Manifest | None:
    """The run that the folder holds, if any. Refuses another experiment, whatever its length."""
    files = config.files
    if not files.manifest.exists():
        if files.metrics.exists() or files.hparams.exists() or checkpoints.exist(files.checkpoints):
            raise InputError(
                f"{files.name} has results or checkpoints under {files.root}, but no run.json, "
                f"so it cannot be resumed. {_CHOOSE_ANOTHER}."
            )
        return None
    earlier = Manifest.read(files.manifest)
    differences = config.differences(earlier.settings)
    if config.can_be_extended:
        differences.pop("total_rounds", None)
    changes = [
        f"  --{name}: {_shown(before)} there, {_shown(after)} now"
        for name, (before, after) in differences.items()
        if name in earlier.settings or not _selects_anew(config, earlier, name)
    ]
    if "total_rounds" in differences:
        changes.append(
            "  (--dp_target_epsilon spends its whole budget on the rounds first asked for)"
        )
    for fact, what in _FINGERPRINTS.items():
        before, after = (str(run.data.get(fact))[:12] for run in (earlier, now))
        if before != after:
            changes.append(f"  {what}: fingerprint {before} there, {after} now")
    if changes:
        raise conflict(config, earlier, changes)
    return earlier


def conflict(
    config: Config, earlier: Manifest, changes: list[str], alternative: str = ""
) -> InputError:
    """The error for a folder that holds another experiment."""
    advice = f"{choose_another(earlier)}. {alternative}".rstrip()
    lines = [f"{config.files.results} holds another experiment:", *changes, advice]
    return InputError("\n".join(lines))


def check_model(config: Config, earlier: Manifest, model: dict[str, str]) -> None:
    """Notices an edit of code that no flag names, by the starting weights that it gives."""
    stored = earlier.model
    if stored and stored["shapes"] != model["shapes"]:
        change = "  the model: its weights have other names or shapes now"
        raise conflict(config, earlier, [change])
    if stored and any(stored[part] != model[part] for part in ("start", "frozen")):
        _log.warning(
            "The model's starting weights have changed since this run began, and the rounds so far "
            "are kept. %s to start afresh.",
            choose_another(earlier),
        )


def choose_another(earlier: Manifest) -> str:
    return (
        "Choose another grid name or --root_output_dir"
        if "sweep" in earlier.labels
        else _CHOOSE_ANOTHER
    )


def warn_of_new_code(earlier: Manifest, now: Manifest) -> None:
    for plugin in earlier.plugins_unlike(now.plugins):
        _log.warning(
            "%s has changed since this run last trained, and the rounds so far are kept. %s "
            "to start afresh.",
            plugin,
            choose_another(earlier),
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
