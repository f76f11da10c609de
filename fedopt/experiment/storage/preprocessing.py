"""Keeps beside a run's checkpoints what it takes to use its model without its data."""

import hashlib
import json
import logging
from typing import Any

from fedopt.data.clients import FederatedData
from fedopt.flags.config import Config, is_path
from fedopt.records import atomic
from fedopt.records.layout import RunFiles
from fedopt.rounds.training_setup import TrainingSetup
from fedopt.tasks.base import Task

_log = logging.getLogger(__name__)

FILE = "task.json"
FORMAT = 1
_MOST_CLIENTS = 1_000_000


def task_of(config: Config, data: FederatedData) -> Task:
    """The task whose rows the run's model is given."""
    return config.task.for_own_model(data) if config.modelling.has_own_model else config.task


def _checksum(content: dict[str, Any]) -> str:
    """Of what predictions depend on. The paths may be edited."""
    parts = [content.get(name) for name in ("task", "client_ids", "sizes")]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def keep(config: Config, data: FederatedData, setup: TrainingSetup) -> None:
    flags = config.portable()
    content: dict[str, Any] = {
        "format_version": FORMAT,
        "backend": setup.backend,
        "paths": {n: v for n, v in flags.items() if isinstance(v, str | list) and is_path(n, v)},
        "plugins": flags["plugin"],
        "task": task_of(config, data).kept(data),
    }
    # Checkpoints know a client only by its place.
    if config.is_personal and len(data.train) <= _MOST_CLIENTS:
        content |= {"client_ids": list(data.train.ids), "sizes": data.train.sizes().tolist()}
    content["checksum"] = _checksum(json.loads(json.dumps(content)))
    atomic.write_text(config.files.checkpoints / FILE, json.dumps(content))


def read(files: RunFiles) -> dict[str, Any]:
    """Empty if the file is not there, or of no use."""
    path = files.checkpoints / FILE
    try:
        content = json.loads(path.read_bytes())
        for name, kind in {"paths": dict, "plugins": list, "task": dict}.items():
            if not isinstance(content[name], kind):
                raise TypeError(f"`{name}` is of the wrong type")
        if content.get("checksum") not in (None, _checksum(content)):
            raise ValueError("it has been changed")
        return content if content["format_version"] == FORMAT else {}
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, TypeError, KeyError) as error:
        _log.warning("%s cannot be read (%s), so the training data is needed.", path, error)
        return {}
