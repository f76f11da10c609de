"""A sweep's own settings. Each is a flag, and also a key in a table of the grid file."""

import re
from dataclasses import dataclass
from typing import Literal

from fedopt.errors import SettingError
from fedopt.flags.sections import FlagGroup
from fedopt.flags.table import group_flags
from fedopt.metrics import direction
from fedopt.settings import Settings, setting
from fedopt.sweep.slurm_options import Slurm


@dataclass(frozen=True)
class Halving(Settings):
    rounds: str | None = setting(None, "Rounds at which the worst settings stop, such as 20,60.")
    keep: float = setting(0.5, "Share of the settings that go on each time.", above=0, below=1)
    metric: str | None = setting(
        None,
        "The column that ranks them; by default eval/loss on validation rows, else train/loss.",
    )
    goal: Literal["min", "max"] | None = setting(
        None, "Which end is best; known for the usual metrics."
    )

    def validate(self) -> None:
        is_list = not self.rounds or re.fullmatch(
            r"[1-9][0-9]{0,17}(, ?[1-9][0-9]{0,17})*", self.rounds
        )
        if not is_list or self.rungs != sorted(set(self.rungs)):
            raise SettingError("rounds", f"must be rising rounds such as 20,60, not {self.rounds}.")
        if self.metric is None:
            return
        if not self.metric.startswith(("train/", "eval/")):
            raise SettingError("metric", f"must be a train/ or eval/ column, not {self.metric!r}.")
        if self.goal is None and direction(self.metric) is None:
            raise SettingError("metric", f"is {self.metric}, so set the goal too: min or max.")

    @property
    def rungs(self) -> list[int]:
        return [int(number) for number in self.rounds.split(",")] if self.rounds else []

    @property
    def lower_is_better(self) -> bool:
        return self.goal == "min" if self.goal else direction(self.metric or "loss") == -1


GROUPS = {
    "halving": FlagGroup("halving", "Successive halving", Halving, "halving_"),
    "slurm": FlagGroup("slurm", "With --executor=slurm", Slurm, "slurm_"),
}
FLAGS = group_flags(GROUPS["halving"]) | group_flags(GROUPS["slurm"])
