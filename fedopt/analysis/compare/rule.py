"""How results are picked and measured, as far as the user has said."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from fedopt.analysis.compare.costs import COSTS, Cost
from fedopt.analysis.compare.measures import SPLITS, Measure
from fedopt.analysis.load.headings import has_split, standard_column
from fedopt.analysis.load.runs import Run
from fedopt.analysis.options import ReportSettings
from fedopt.errors import FlagError, did_you_mean
from fedopt.metrics import direction

HEADLINES = ("accuracy", "recall_at_5", "loss")
"""The metrics that a report takes by default, the preferred one first."""
_SIGNS = {"min:": -1, "max:": 1}


@dataclass(frozen=True)
class Rule:
    """What is None is chosen for each scenario."""

    asked: ReportSettings
    select_by: Measure | None
    metric: Measure | None
    names_split: bool
    """Whether `select_by` was given with its split, which is otherwise chosen for each method."""

    @classmethod
    def of(cls, asked: ReportSettings) -> "Rule":
        by_target = asked.select_by == "target"
        select_by = None if by_target else _parse_measure("select_by", asked.select_by, "train")
        metric = _parse_measure("metric", asked.metric, "test")
        return cls(asked, select_by, metric, names_split="/" in (asked.select_by or ""))

    @property
    def cost(self) -> Cost:
        return COSTS[self.asked.x]

    @property
    def measures(self) -> list[Measure]:
        return [measure for measure in (self.select_by, self.metric) if measure]

    def needs(self, column: str) -> bool:
        """Whether a report can show this column. The others need not stay in memory."""
        split, _, name = column.partition("/")
        asked = [measure.name for measure in self.measures]
        asked += [standard_column(name).partition("/")[2] for name in asked]
        if column in self.cost.columns:
            return True
        names = {name, name.removesuffix("_global")}
        return not names.isdisjoint(asked) or (split in SPLITS and not names.isdisjoint(HEADLINES))

    def in_terms_of(self, runs: Sequence[Run]) -> "Rule":
        """Takes a name from another tool's file, such as val_accuracy, for the column it became."""
        columns = {column for run in runs for column in run.columns}
        imported = {column for run in runs if run.is_imported for column in run.columns}

        def known(measure: Measure | None, text: str | None) -> Measure | None:
            if measure is None or text is None or measure.column in columns:
                return measure
            renamed = Measure(standard_column(_without_sign(text)), measure.sign)
            others = [renamed] if has_split(text) else map(renamed.on, SPLITS[::-1])
            return next((other for other in others if other.column in imported), measure)

        select_by = known(self.select_by, self.asked.select_by)
        names_split = self.names_split or (
            select_by != self.select_by and has_split(self.asked.select_by or "")
        )
        if select_by and not names_split and select_by.on("eval").column in columns:
            select_by = select_by.on("eval")
        metric = known(self.metric, self.asked.metric)
        return dataclasses.replace(
            self, select_by=select_by, metric=metric, names_split=names_split
        )


def _without_sign(text: str) -> str:
    return text[4:] if text[:4] in _SIGNS else text


def _parse_measure(flag: str, text: str | None, split: str) -> Measure | None:
    """Reads `[min:|max:][SPLIT/]METRIC`."""
    if text is None:
        return None
    sign, column = _SIGNS.get(text[:4]), _without_sign(text)
    column = column if "/" in column else f"{split}/{column}"
    if not (sign := sign or direction(standard_column(column))):
        hint = did_you_mean(column.partition("/")[2], HEADLINES)
        raise FlagError(
            flag,
            f"is {text!r}, and its name does not tell whether more is better.{hint} "
            f"For a metric of your own, write min:{column} or max:{column}.",
        )
    return Measure(column, sign)
