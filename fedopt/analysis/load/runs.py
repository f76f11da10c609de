"""A run as a report sees it, whichever trainer wrote it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fedopt.analysis.load.dialects import Columns
from fedopt.errors import InputError
from fedopt.metrics import direction

STATUSES = ("done", "running", "interrupted", "unfinished", "stopped", "diverged", "failed")
"""`unfinished` is for a run without a run.json, which may be running or may have been cut off."""


@dataclass(eq=False)
class Run:
    name: str
    folder: Path
    status: str
    settings: dict[str, Any]
    rounds: np.ndarray
    metrics: Columns
    """The columns that were asked for, with NaN where a round has no value."""
    columns: tuple[str, ...]
    """The names of all that the file has."""
    reason: str = ""
    labels: tuple[str, ...] = ()
    """The names of a sweep's methods that came to this run."""
    sweep: str = ""
    partition_follows_seed: bool = False
    """Whether its sweep's seeds vary the partition too."""
    data: dict[str, Any] = field(default_factory=dict)
    model: dict[str, Any] = field(default_factory=dict)
    code: dict[str, str] = field(default_factory=dict)
    """A digest of the user's code that it used, by the flag that selects it."""
    chosen: str = ""
    """When that code was last known to be the current one, in UTC."""
    roles: dict[str, str] = field(default_factory=dict)
    """Of its plug-ins' flags."""
    best_round: int | None = None
    """With --keep_best, the round whose model was tested."""
    halved_by: str = ""
    """The metric by which halving stopped it."""
    is_imported: bool = False
    """Whether it is another tool's plain CSV history."""
    file: Path | None = None
    """That history's file, which may hold other runs too."""
    counted_by: str = ""
    """The name of its column of rounds."""
    without_unit: tuple[str, ...] = ()
    """Its columns of which the file does not say whether they are shares or percentages."""
    in_percent: tuple[str, ...] = ()
    """The metrics that the user's code gave as percentages. `metrics` has them as shares."""
    notes: tuple[str, ...] = ()
    """What had to be assumed to read it."""

    @property
    def length(self) -> int:
        return int(self.rounds[-1]) if len(self.rounds) else 0

    @property
    def planned_length(self) -> int:
        """A run that stopped early by its own rule had as many rounds to use as the others."""
        is_early = self.status == "done" and self.settings.get("early_stopping_rounds")
        return self.settings["total_rounds"] if is_early else self.length

    @property
    def seed(self) -> Any:
        return self.settings.get("seed", self.settings.get("client_datasets_random_seed"))

    @property
    def headline(self) -> str | None:
        """The metric that its task names as the one to report, or the first of --evaluate."""
        if name := self.data.get("headline_metric"):
            return str(name)
        if "evaluate" not in self.code or "eval/accuracy" in self.columns:
            return None
        names = (c.removeprefix("eval/") for c in self.columns if c.startswith("eval/"))
        return next((name for name in names if name != "loss" and direction(name)), None)

    def values(self, column: str) -> np.ndarray:
        if column in self.metrics:
            return self.metrics[column]
        return np.full(len(self.rounds), np.nan)

    def curve(self, column: str) -> tuple[np.ndarray, np.ndarray]:
        """The rounds at which a metric was measured, and its values there."""
        values = self.values(column)
        measured = ~np.isnan(values)
        return self.rounds[measured], values[measured]


def in_order(path: Path, columns: Columns, key: str, *, allow_gaps: bool = False) -> Columns:
    """A file's columns with one row for each round, in order, even if somebody has sorted it."""
    order = np.argsort(columns[key], kind="stable")
    rounds = columns[key][order]
    if len(columns) < 2:
        raise InputError(f"{path} has no metrics, such as train/loss.")
    if not ((rounds >= 0) & (rounds < 2**53) & (rounds == np.floor(rounds))).all():
        raise InputError(f"{path} has a row whose {key} is not a whole number from 0 up.")
    steps = np.diff(rounds)
    if (wrong := np.flatnonzero(steps == 0 if allow_gaps else steps != 1)).size:
        number = int(rounds[wrong[0]])
        fault = f"lacks round {number + 1}" if steps[wrong[0]] else f"has round {number} twice"
        raise InputError(f"{path} {fault}.")
    return {name: values[order] for name, values in columns.items()}
