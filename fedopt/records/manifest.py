"""`run.json`: what a run is, and how it stands."""

import dataclasses
import datetime
import json
import math
import typing
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fedopt.errors import InputError
from fedopt.records import atomic, migrations
from fedopt.records.migrations import FORMAT_VERSION


def _now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")


def damaged(path: Path, problem: object) -> InputError:
    return InputError(
        f"{path} cannot be read: {problem}. Put back a sound copy, or remove the run's folders "
        "under results/ and checkpoints/ and run it again."
    )


@dataclass
class Manifest:
    status: str
    """running, done, diverged, failed, interrupted or stopped. A killed run stays `running`."""
    settings: dict[str, Any]
    """Every flag that applies to the run, with its value."""
    data: dict[str, Any]
    """`fingerprint`, `train_clients`, `test_clients`, `eval_split`, and `personal` if it is."""
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    """Its checkpoints carry it too."""
    reason: str = ""
    """Why the run is not done, or is done before its last round."""
    round_num: int = 0
    """The last round that was finished when the status changed."""
    finished_round: int | None = None
    """The round of the last finished result, which an extension keeps until it is done itself."""
    best_round: int | None = None
    """With --keep_best, once it is done: the round whose model is its result."""
    tables: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each CSV file, while the run is at rest."""
    model: dict[str, str] = field(default_factory=dict)
    """`backend`, and fingerprints of the weights' `shapes`, their `start` and the `frozen` ones."""
    engine: str = ""
    devices: list[str] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    code: dict[str, str] = field(default_factory=dict)
    """A digest of the user's code that the run uses, by the flag that selects it."""
    labels: dict[str, str] = field(default_factory=dict)
    """A sweep's `sweep` and `method`."""
    roles: dict[str, str] = field(default_factory=dict)
    """Of the plug-ins' flags, since a report never loads a plug-in."""
    started: str = field(default_factory=_now)
    updated: str = field(default_factory=_now)

    @property
    def result_round(self) -> float:
        """That of the model which stands for the run. If it is not done, the newest does."""
        if self.status != "done":
            return math.inf
        return self.round_num if self.best_round is None else self.best_round

    def _check_types(self) -> None:
        for entry in dataclasses.fields(self):
            origin = typing.get_origin(entry.type)
            kind: Any = origin if origin in (dict, list) else entry.type
            if not isinstance(getattr(self, entry.name), kind):
                raise TypeError(f"`{entry.name}` is of the wrong type")
        for name in (name for name, value in self.settings.items() if isinstance(value, dict)):
            raise TypeError(f"the setting `{name}` is of the wrong type")

    def write(self, path: Path) -> None:
        self.updated = _now()
        content = {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)}
        atomic.write_text(path, json.dumps(content, indent=2) + "\n")

    @classmethod
    def read(cls, path: Path) -> "Manifest":
        try:
            content = json.loads(path.read_bytes())
            if not isinstance(content, dict):
                raise TypeError("it is not a JSON object")
            content = migrations.manifest(content, path)
            known = {entry.name for entry in dataclasses.fields(cls)}
            names = {"status", "settings", "data", *known.intersection(content)}
            run = cls(**{name: content[name] for name in names})
            run._check_types()
            return run
        except InputError:
            raise
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}.") from error
        except KeyError as error:
            raise damaged(path, f"it lacks `{error.args[0]}`") from error
        except (ValueError, TypeError, AttributeError) as error:
            raise damaged(path, error) from error
