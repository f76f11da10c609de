"""Brings runs of older formats up to date as they are read. No other file knows those formats.

The files on disk stay as they are until the run goes on.
"""

import csv
import hashlib
import itertools
import json
import math
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fedopt.errors import InputError

FORMAT_VERSION = 3

_FILE = "file "
"""Before format 3, code was known by whole files. Their names in `code` start with this."""
_MIXED = "several versions"


def _checked(version: int, path: Path) -> int:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {version}, and this fedopt reads up to {FORMAT_VERSION}. "
            "Upgrade fedopt."
        )
    return version


def manifest(content: dict[str, Any], path: Path) -> dict[str, Any]:
    """The content of a run.json, in today's format."""
    version = _checked(content["format_version"], path)
    if version < 2:
        content = _manifest_of_format_2(content, path.parent)
    if version < 3:
        content = _manifest_of_format_3(content)
    return content


def _manifest_of_format_2(run: dict[str, Any], folder: Path) -> dict[str, Any]:
    added: dict[str, Any] = {"model": {"backend": "tensorflow"}, "tables": {}}
    if run["status"] == "done":
        added["finished_round"] = run["round_num"]
    # There were no checksums, so a table counts as whole unless it is plainly cut short.
    lines = {"experiment.metrics.csv": run["round_num"] + 2, "hparams.csv": 1}
    for name, least in (lines | {"client_metrics.csv": 1}).items():
        text = (folder / name).read_bytes() if (folder / name).exists() else b""
        if text.endswith(b"\n") and text.count(b"\n") >= least:
            added["tables"][name] = hashlib.sha256(text.replace(b"\r\n", b"\n")).hexdigest()
    return run | added


def _manifest_of_format_3(run: dict[str, Any]) -> dict[str, Any]:
    settings, data = run["settings"], dict(run["data"])
    files = run.get("plugins", {}) | dict.fromkeys(run.get("edited_plugins", ()), _MIXED)
    if "model" in data:
        files["--model"] = data["model"]
    if settings.get("task") == "stackoverflow_word":
        data["headline_metric"] = "accuracy_without_out_of_vocab_or_end_of_sentence"
    origin = f"{run['started']} {settings['experiment_name']} {data.get('fingerprint')}"
    return run | {
        "id": hashlib.sha256(origin.encode()).hexdigest()[:32],
        "settings": settings | _old_defaults(settings, data, bool(run.get("plugins"))),
        "data": data,
        "code": {_FILE + name: digest for name, digest in files.items()},
    }


def _old_reading(task: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """By the task's field, which a plug-in's subclass of one of ours has too."""
    if f"{task}_objective" in settings and f"{task}_decimal" in settings:
        own: dict[str, Any] = {"keep_columns": ["*"]}
    elif f"{task}_max_tokens" in settings and f"{task}_sheet" in settings:
        own = {"ignore_split_columns": True}
        own |= {"tokens": "always_bos"} if settings[f"{task}_objective"] == "language_model" else {}
    elif task == "classification" or {f"{task}_scaling", f"{task}_test_fraction"} <= {*settings}:
        own = {"exact_labels": True, "ignore_tables": True}
        own |= {"layout": "image_or_flat"} if settings.get("model") else {}
    else:
        return {}
    return own | {"split_duplicates": True, "skip_other_files": True}


def _old_defaults(
    settings: Mapping[str, Any], data: Mapping[str, Any], has_plugins: bool
) -> dict[str, Any]:
    """What formats 1 and 2 did without a flag, wherever today's default would do otherwise."""
    task = str(settings.get("task"))
    added = {f"{task}_{name}": value for name, value in _old_reading(task, settings).items()}
    algorithm = settings.get("algorithm")
    passes = max(settings.get("client_epochs_per_round", 1), settings.get("finetune_epochs", 0))
    # A plug-in's algorithm may have epochs of its own, as FedRep has.
    if passes > 1 or algorithm == "fedrep" or has_plugins:
        added["client_batching"] = "across_epochs"
    for side in ("client", "server"):
        if settings.get(f"{side}_optimizer") == "adamw":
            added[f"{side}_adamw_bias_correction"] = False
        if settings.get(f"{side}_optimizer") == "ftrl":
            added[f"{side}_ftrl_warm_start"] = False
    is_adapted = settings.get("pretrained") and settings.get("adapter") != "full"
    if is_adapted and settings.get("precision") == "bfloat16":
        added["pretrained_dtype"] = "float32"
    if algorithm == "local":
        added["local_participation"] = "sampled"
    if algorithm == "pfedme":
        added["pfedme_scoring"] = "last_batch"
    if data.get("personal") and settings.get("corrupted_fraction"):
        added["score_corrupted_clients"] = True
    is_private = settings.get("dp_noise_multiplier") is not None or settings.get(
        "dp_target_epsilon"
    )
    if is_private:
        added |= {"dp_seed": settings["seed"], "dp_public_preprocessing": True}
    elif settings.get("aggregator", "mean") != "mean" or settings.get("clip_norm") is not None:
        added["statistics_aggregation"] = "mean"
    return added


def comparable_code(
    stored: Mapping[str, str], now: Mapping[str, str], plugins: Iterable[Path], model: str | None
) -> tuple[Mapping[str, str], Mapping[str, str]]:
    """A stored run's `code` and today's, as digests of one kind.

    `plugins` and `model` say where the files are now. Code that had no file cannot be compared.
    """
    if not any(name.startswith(_FILE) for name in stored):
        return stored, now
    found = {}
    if now.keys() - {"model"}:
        for path in plugins:
            digest = hashlib.sha256(path.read_bytes()).hexdigest()
            found[_FILE + (str(path) if _FILE + path.name in found else path.name)] = digest
    file, _, name = (model or "").rpartition(":")
    if file:
        source = Path(file).expanduser().read_bytes().replace(b"\r\n", b"\n")
        found[f"{_FILE}--model"] = hashlib.sha256(source + name.encode()).hexdigest()
    # A plug-in may have been renamed.
    unknown = {name: digest for name, digest in found.items() if digest not in stored.values()}
    return {name: stored.get(name, "") for name in unknown}, unknown


class CheckpointContents(NamedTuple):
    """What a checkpoint holds."""

    facts: dict[str, Any]
    """Its checkpoint.json."""
    read: Callable[[str], np.ndarray]
    rows: Callable[[], list[str] | None]
    """The run's rows so far, as lines of JSON, or None if they are lost."""
    is_from: Callable[[str, Path], bool]
    """Whether it was written by the run of this id, whose metrics file this is."""


def checkpoint(contents: CheckpointContents, path: Path) -> CheckpointContents:
    version = _checked(contents.facts["format_version"], path)
    if version < 2:
        contents = _checkpoint_of_format_2(contents)
    if version < 3:
        rows = contents.rows
        contents = contents._replace(is_from=lambda _, metrics: _begins_alike(rows(), metrics))
    return contents


def _checkpoint_of_format_2(old: CheckpointContents) -> CheckpointContents:
    """Format 1 held the rows itself, the final test among them, and only the algorithm's memory."""

    def rows() -> list[str]:
        *earlier, last = old.read("metrics").tobytes().decode().splitlines()
        trained = {c: value for c, value in json.loads(last).items() if not c.startswith("test/")}
        return [*earlier, json.dumps(trained)]

    def read(name: str) -> np.ndarray:
        return old.read(re.sub(r"^(memory/\d+)/algorithm", r"\1", name))

    return old._replace(read=read, rows=rows)


def _begins_alike(rows: list[str] | None, metrics: Path) -> bool:
    """A checkpoint did not name its run, but no two runs take the same time for a round."""
    column = "time/train_seconds"
    try:
        with metrics.open(newline="", encoding="utf-8") as file:
            _, written = itertools.islice(csv.DictReader(file), 2)
        _, saved, *_ = map(json.loads, rows or ())
        return math.isclose(saved[column], float(written[column]), rel_tol=1e-4)
    except (OSError, ValueError, KeyError, TypeError, csv.Error):
        return True  # A table that is lost or mangled is no sign of another run.
