"""Describes a run, and makes sure that a folder's earlier run is the same experiment."""

import contextlib
import functools
import hashlib
import importlib.metadata
import itertools
import logging
import platform
import shlex
from pathlib import Path
from typing import Any

import fedopt
from fedopt import plugins
from fedopt.backend import Backend
from fedopt.data import fingerprint
from fedopt.data.clients import FederatedData
from fedopt.data.spelling import some_of
from fedopt.engines import runtime
from fedopt.errors import FlagError, InputError
from fedopt.flags import functions
from fedopt.flags.config import Config
from fedopt.metrics import direction
from fedopt.records import checkpoints, migrations
from fedopt.records.layout import RunFiles
from fedopt.records.manifest import Manifest
from fedopt.records.weights import read_weights
from fedopt.settings import REQUIRED
from fedopt.usercode import objects

_log = logging.getLogger(__name__)

_LIBRARIES = ("numpy", "keras", "tensorflow-federated", "dp-accounting")
_AFRESH = (
    "To start afresh, add --restart, which moves the old run aside, or choose another "
    "--experiment_name."
)
_FINGERPRINTS = {
    "fingerprint": "the data",
    "initial_weights": "--initial_weights",
    "client_speeds": "--client_speeds",
    "server_data": "--server_data_path",
    "protocol": "--topology",
    "partition": "--partition_file_path",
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
        _check_warm_start(Path(config.training.initial_weights), data)
    if config.modelling.model is not None:
        facts["model"] = config.code["model"]
    if config.modelling.client_model:
        facts["client_model"] = config.code["client_model"]
    if config.speeds.has_clock:
        facts["client_speeds"] = config.speeds.fingerprint()
    if config.data.server_path is not None:
        facts["server_data"] = fingerprint.of_path(config.data.server_path)
    for name, part in (("protocol", config.protocol), ("partition", config.partition)):
        if contents := part.fingerprint():
            facts[name] = contents
    if config.width is not None:
        facts["width"] = config.width
    if config.is_personal:
        facts["personal"] = True
    kept = (config.monitoring.keep_best or "").rpartition("/")[2]
    if headline := config.task.headline_metric or (
        kept if "evaluate" in config.code and direction(kept) else None
    ):
        facts["headline_metric"] = headline
    if data.input_names:
        facts["inputs"] = list(data.input_names)
    if data.class_names:
        facts["classes"] = list(data.class_names)
    return Manifest(
        "running", config.flatten(), facts, code=dict(config.code), roles=config.plugin_roles()
    )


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


def _difference(noun: str, theirs: list[str], ours: list[str]) -> str | None:
    if theirs == ours:
        return None
    shared = set(theirs) & set(ours)
    sides = [
        f"{some_of(own, _NAMES_SHOWN)} only {where}"
        for names, where in ((theirs, "there"), (ours, "here"))
        if (own := [name for name in names if name not in shared])
    ]
    if sides:
        return f"other {noun}: {'; '.join(sides)}"
    return f"these {noun} in another order: {some_of(theirs)}"


def _check_warm_start(initial_weights: Path, data: FederatedData) -> None:
    """Weights of the right shape may still have been trained on other columns or classes."""
    source = _run_holding(initial_weights)
    if source is None or source.data.get("fingerprint") == data.fingerprint:
        return
    advice = "Make the data match, or use the weights as they are: `fedopt export` them to a file."
    if data.input_names and "inputs" not in source.data:
        raise FlagError("initial_weights", f"does not say which columns it knows. {advice}")
    for fact, noun, ours in (
        ("inputs", "columns", data.input_names),
        ("classes", "classes", data.class_names),
    ):
        theirs = source.data.get(fact)
        if ours and theirs and (difference := _difference(noun, theirs, list(ours))):
            raise FlagError("initial_weights", f"was trained on {difference}. {advice}")


def is_taken(files: RunFiles) -> bool:
    has_results = any(path.exists() for path in (files.manifest, files.metrics, files.hparams))
    return has_results or checkpoints.exist(files.checkpoints)


def with_free_name(config: Config) -> Config:
    """A run's name leaves out defaults, so a run from when they were others may have it."""
    if config.resolved.given.get("experiment_name") is not None:
        return config
    candidates = (config.named(f"{config.name}_{number}") for number in itertools.count(2))
    for candidate in itertools.chain([config], candidates):
        if not candidate.files.manifest.exists():
            break
        differences = candidate.differences(Manifest.read(candidate.files.manifest).settings)
        # Those two are settled only once the data is loaded.
        if not differences.keys() - {"total_rounds", "clients_per_round", "dp_delta"}:
            break
    return candidate


def changed_code(config: Config, earlier: Manifest) -> list[str]:
    """What selects each piece of the user's code that is not as it was when the run began."""
    files = [program.root.path for program in plugins.load(config.extensions.plugin)]
    in_files = {
        flag: text
        for flag, text in config.resolved.values.items()
        if functions.names_one(flag, text) and flag not in config.resolved.objects
    }
    before, now = migrations.comparable_code(
        earlier.code, config.code, files, in_files.get("model")
    )
    now = dict(now)
    for flag, text in in_files.items():
        if before.get(flag, "").startswith(objects.PREFIX):
            # The run was given an object, which now comes from a file.
            now[flag] = functions.digest_of(flag, functions.named(flag, text))
    changed = (name for name in {**before, **now} if before.get(name) != now.get(name))
    return [f"--{name}" if name.isidentifier() else name for name in changed]


def earlier_run(config: Config, now: Manifest) -> Manifest | None:
    """The run that the folder holds, if any. Refuses another experiment, whatever its length."""
    files = config.files
    if not files.manifest.exists():
        if is_taken(files):
            raise InputError(
                f"{files.name} has results or checkpoints under {files.root}, but no run.json, "
                f"so it cannot be resumed. {_AFRESH}"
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
    edited = [] if differences.keys() & config.resolved.selected else changed_code(config, earlier)
    changes += [f"  {name}: {_edit_of(name)}" for name in edited]
    if changes:
        is_resumable = differences.keys() - {"total_rounds"} and not edited
        raise conflict(config, earlier, changes, _how_to_go_on(files) if is_resumable else "")
    return earlier


def conflict(
    config: Config, earlier: Manifest, changes: list[str], alternative: str = ""
) -> InputError:
    """The error for a folder that holds another experiment."""
    advice = f"{how_to_start_afresh(earlier)} {alternative}".rstrip()
    lines = [f"{config.files.results} holds another experiment:", *changes, advice]
    return InputError("\n".join(lines))


def check_model(config: Config, earlier: Manifest, model: dict[str, str], resuming: bool) -> None:
    """Notices a change in files that the user's code reads, by the starting weights that it gives.

    With --resume, the user has said that the run shall go on from its own weights.
    """
    changed = {part for part in model if earlier.model.get(part, model[part]) != model[part]}
    if "shapes" in changed:
        change = "  the model: its weights have other names or shapes now"
        raise conflict(config, earlier, [change])
    if any(part.startswith("client_model") for part in changed):
        change = "  --client_model: one has other layers, or starts from other weights now"
        raise conflict(config, earlier, [change])
    is_users = config.code.keys() & {"model", "client_model", "task"}
    if changed & {"start", "frozen"} and is_users and not resuming:
        change = "  the model: it starts from other weights now"
        raise conflict(config, earlier, [change], _how_to_go_on(config.files))


def how_to_start_afresh(earlier: Manifest) -> str:
    if "sweep" in earlier.labels:
        return "To start afresh, choose another grid name or --root_output_dir."
    return _AFRESH


def _how_to_go_on(files: RunFiles) -> str:
    return f"To go on with it as it was: fedopt run --resume={shlex.quote(str(files.results))}"


def warn_of_new_libraries(earlier: Manifest, now: Manifest) -> None:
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


def _edit_of(flag: str) -> str:
    return "its code or its contents have changed" if flag == "--data" else "its code has changed"
