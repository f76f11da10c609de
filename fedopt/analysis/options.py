"""What a user may ask of a report, from the command line or from Python."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from fedopt.errors import FlagError, SettingError, did_you_mean
from fedopt.settings import Settings, setting, settings_of


@dataclass(frozen=True)
class ReportSettings(Settings):
    out: str | None = setting(
        "report", "The folder to write. Only an earlier report is overwritten."
    )
    compare: str | None = setting(
        None, "A run flag whose values become the columns of one table of all methods."
    )
    metric: str | None = setting(
        None, "The metric in the tables; by default the task's own, such as test/accuracy."
    )
    select_by: str | None = setting(
        None,
        "The metric that picks the best setting; by default the task's own on validation rows, "
        "or without those on training rows. `target` picks the first to reach --target.",
    )
    window: int | None = setting(
        None, "Last rounds to average; by default 100, or a tenth of the run if less.", at_least=1
    )
    best_round: bool = setting(
        False, "Report each run's best evaluation, as some papers do. That flatters the results."
    )
    target: tuple[str, ...] = setting(
        (), "VALUE or TASK=VALUE to count rounds to; by default near the best method's result."
    )
    interpolate: bool = setting(
        False, "Find where the best value so far crosses the target, between two evaluations."
    )
    baseline: str | None = setting(
        None, "A method: the others' costs to the target get their speed-up over it."
    )
    x: Literal["round", "bytes", "clock"] = setting(
        "round", "The curves' axis, and what is counted to the target."
    )
    methods: tuple[str, ...] = setting((), "A,B: the only methods to show, in this order.")
    rename: tuple[str, ...] = setting((), "OLD=NEW: a new name for a method or the compared flag.")
    by: tuple[str, ...] = setting((), "A run flag whose values get a row each, and do not compete.")
    replicate: tuple[str, ...] = setting(
        (), "A run flag, such as partition_seed, whose values count as seeds."
    )
    round_column: str | None = setting(
        None, "The column that counts the rounds in another tool's files, where that is unclear."
    )
    count_short_seeds: bool = setting(
        False, "Count another tool's seeds that end before the others, as with early stopping."
    )
    skip_damaged: bool = setting(False, "Leave out the runs that cannot be read, and go on.")
    plots: bool = setting(True, "Draw the plots; --noplots is quicker.")

    @classmethod
    def from_flags(cls, flags: Mapping[str, Any]) -> "ReportSettings":
        known = settings_of(cls)
        for name in flags.keys() - known.keys():
            raise FlagError(name, f"is not a flag of reports.{did_you_mean(name, known, '--{}')}")
        try:
            return cls(**flags)
        except SettingError as error:
            raise FlagError(error.name, error.problem) from None

    def validate(self) -> None:
        if self.out is not None and (not self.out or "\0" in self.out):
            raise SettingError("out", f"must be a path, not {self.out!r}.")
        if not self.targets() and self.select_by == "target":
            raise SettingError("select_by", "is target, so add --target, as in --target=90%.")
        for text in self.rename:
            if "=" not in text:
                raise SettingError("rename", f"must be like OLD=NEW, not {text!r}.")
        uses = {"compare": [self.compare], "by": self.by, "replicate": self.replicate}
        for first, second in (("compare", "by"), ("compare", "replicate"), ("by", "replicate")):
            for name in set(uses[first]) & set(uses[second]):
                raise SettingError(second, f"names {name}, and so does --{first}. Drop one.")

    def targets(self) -> dict[str, float]:
        """By the name of a table or a task, or under "" for all."""
        targets = {}
        for text in self.target:
            task, _, number = text.rpartition("=")
            try:
                value = float(f"{number[:-1]}e-2" if number.endswith("%") else number)
            except ValueError:
                value = math.nan
            if not math.isfinite(value):
                raise SettingError("target", f"must be like 0.9, 90% or digits=0.9, not {text!r}.")
            if task in targets:
                raise SettingError("target", f"is given twice for {task or 'all tasks'}. Drop one.")
            targets[task] = value
        return targets
