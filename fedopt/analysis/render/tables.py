"""A table as plain text, which each format escapes in its own way, and the text of its cells."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from fedopt.analysis.compare.costs import Unit
from fedopt.analysis.compare.measures import Measure, mean, spread
from fedopt.analysis.compare.outcome import MethodResult
from fedopt.analysis.compare.ranking import Ranking
from fedopt.analysis.render.words import NOTHING

Place: TypeAlias = tuple[int, int]
"""A row and a column, from 0."""
NumberFormat: TypeAlias = Callable[[float], str]

_MOST_DECIMALS = 6


@dataclass(frozen=True)
class TextTable:
    title: str
    caption: str
    header: list[str]
    rows: list[list[str]]
    bold: set[Place] = field(default_factory=set)
    italic: set[Place] = field(default_factory=set)
    key: str = ""
    """What bold and italics mean, for the formats that have them."""
    spanner: str = ""
    """A heading over all columns but the first."""
    can_wrap: bool = False
    """Whether columns that would not fit on paper may go on below."""

    @property
    def full_caption(self) -> str:
        return f"{self.caption} {self.key}".strip()


def number_format(metric: Measure, best: float | None) -> NumberFormat:
    """The same decimals for a whole column: enough for four digits of its best value."""
    decimals = 2 if metric.is_share or not best else max(3 - math.floor(math.log10(abs(best))), 0)

    def number(value: float) -> str:
        is_extreme = decimals > _MOST_DECIMALS or abs(value) >= 1e6
        return f"{value:.3e}" if is_extreme else f"{value * metric.scale:.{decimals}f}"

    return number


def result_format(ranking: Ranking) -> NumberFormat:
    return number_format(ranking.metric, ranking.best.result if ranking.best else None)


def mean_and_spread(values: list[float], number: NumberFormat) -> str:
    figures = (mean(values), spread(values))
    return " ± ".join(number(figure) for figure in figures if math.isfinite(figure)) or NOTHING


def result_text(outcome: MethodResult, number: NumberFormat) -> str:
    return outcome.failure or mean_and_spread(outcome.finals, number)


def marked_if_unfinished(text: str, outcome: MethodResult) -> str:
    return f"{text} †" if outcome.is_provisional else text


def target_text(ranking: Ranking) -> str:
    assert ranking.target is not None
    return ranking.curve.with_unit(ranking.target)


def _total_costs(ranking: Ranking, outcome: MethodResult) -> list[float]:
    return [float(ranking.cost.at(run, run.length)) for run in outcome.runs]


def cost_unit(rankings: Sequence[Ranking]) -> Unit:
    """One unit for all these scenarios, which suits their costliest winner."""
    totals = (cost for one in rankings for o in one.outcomes for cost in _total_costs(one, o))
    return rankings[0].cost.unit_for(max(filter(math.isfinite, totals), default=0))


def cost_heading(ranking: Ranking, unit: Unit) -> str:
    """Such as `Rounds to 90%`."""
    name = unit.name.capitalize() if unit.name.islower() else unit.name
    return f"{name} to {target_text(ranking)}"


def cost_text(ranking: Ranking, outcome: MethodResult, unit: Unit) -> str:
    """What it took to reach the target."""
    totals = _total_costs(ranking, outcome)
    if ranking.target is None or math.isnan(mean(totals)):
        return NOTHING
    if not all(map(ranking.curve.is_measured_in, outcome.runs)):
        return NOTHING
    costs = ranking.costs_to_target(outcome)
    reached = sum(map(math.isfinite, costs))
    if reached == len(costs):
        text, speedup = ranking.cost.text(mean(costs), unit), ranking.speedup(outcome)
        has_speedup = math.isfinite(speedup) and outcome.method.name != ranking.baseline
        return f"{text} ({speedup:.{1 if speedup >= 1 else 2}f}×)" if has_speedup else text
    if reached:
        return f"{reached} of {len(costs)} seeds"
    return f"> {ranking.cost.text(min(totals), unit)}" if min(totals) else "never"
