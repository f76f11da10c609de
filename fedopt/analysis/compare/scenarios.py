"""A scenario has methods, a method has settings, and a setting has a run for each seed."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, TypeVar

from fedopt.analysis.load.runs import STATUSES, Run
from fedopt.analysis.render.words import assignments, shown, with_note
from fedopt.analysis.sweeps import FOLLOWS_SEED

T = TypeVar("T")

LENGTHS = ("total_rounds", "client_lr_total_steps", "server_lr_total_steps")
UNKNOWN_TASK = "unknown task"


@dataclass(eq=False)
class Candidate:
    """One setting of a method, with a run for each seed."""

    settings: dict[str, Any]
    runs: list[Run]

    @property
    def status(self) -> str:
        """A seed that diverged or was stopped tells against the whole setting."""
        statuses = {run.status for run in self.runs}
        return next(status for status in ("diverged", "stopped", *STATUSES) if status in statuses)

    @property
    def counted(self) -> list[Run]:
        """The seeds that make its figures: the finished ones, or failing those the unfinished."""
        if self.status in ("diverged", "stopped", "failed"):
            return []
        done = [run for run in self.runs if run.status == "done"]
        return done or [run for run in self.runs if run.status != "failed" and run.length]


@dataclass(eq=False)
class Method:
    """A row of a table."""

    family: str
    note: str
    """What tells it from the other rows of its family, such as `fedprox_mu=0.1`."""
    candidates: list[Candidate]
    axes: list[str]
    """The flags in which the candidates differ."""
    is_apart: bool = False
    """Whether it is one setting of a method that there is no sound way to tune."""

    @property
    def name(self) -> str:
        return with_note(self.family, self.note)

    @property
    def runs(self) -> list[Run]:
        return [run for candidate in self.candidates for run in candidate.runs]

    @property
    def is_personal(self) -> bool:
        return any(run.data.get("personal") for run in self.runs)

    @property
    def is_imported(self) -> bool:
        return self.runs[0].is_imported


@dataclass(eq=False)
class Scenario:
    """A task on one data set, under one set of conditions. Only within it do runs compete."""

    task: str
    settings: dict[str, Any]
    name: str = ""
    replicates: Sequence[str] = ()
    """The flags, beside the usual seeds, whose values count as seeds here."""
    methods: list[Method] = field(default_factory=list)
    repeats: list[tuple[Run, Run]] = field(default_factory=list)
    """Runs that are left out, each with the run of the same setting and seed that counts."""

    @property
    def runs(self) -> list[Run]:
        return list({run: None for method in self.methods for run in method.runs})

    @property
    def varies_partition(self) -> bool:
        return self.settings.get("partition_seed") == FOLLOWS_SEED

    def seed_key(self, run: Run) -> Hashable:
        """Equal for runs that draw the same random numbers."""
        cohorts = run.settings.get("client_datasets_random_seed", run.seed)
        others = [run.settings.get(name) for name in self.replicates]
        return tuple(map(hashable, [run.seed, cohorts, *others]))

    def seed_name(self, run: Run) -> str:
        return with_note(shown(run.seed), assignments(run.settings, self.replicates))


def eval_split_of(runs: Iterable[Run]) -> str | None:
    """What `eval/*` was measured on: validation or test. None if that is unknown, or differs."""
    splits = {str(run.data.get("eval_split")) for run in runs}
    return next((split for split in ("test", "validation") if splits == {split}), None)


def data_name(run: Run) -> str:
    file = PurePath(str(run.settings.get("data_path") or "data")).name
    return f"{file} {str(run.data.get('fingerprint') or 'unrecorded')[:10]}"


def hashable(value: Any) -> Hashable:
    return json.dumps(value, sort_keys=True) if isinstance(value, list | dict) else value


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def varying(settings: Sequence[Mapping[str, Any]], defaults: Mapping[str, Any]) -> list[str]:
    """The flags in which the settings differ. One that is absent counts as its default."""
    names = dict.fromkeys(name for one in settings for name in one)
    return [
        name
        for name in names
        if len({hashable(one.get(name, defaults.get(name))) for one in settings}) > 1
    ]
