"""A paper's main table: methods down, and the values of one flag across."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from fedopt.analysis.compare.differences import differences_of
from fedopt.analysis.compare.measures import mean, spread
from fedopt.analysis.compare.outcome import MethodResult
from fedopt.analysis.compare.ranking import Ranking
from fedopt.analysis.compare.scenarios import Scenario, grouped, hashable
from fedopt.analysis.compare.summary import shared_figures
from fedopt.analysis.render import captions, tables
from fedopt.analysis.render.tables import Place, TextTable
from fedopt.analysis.render.words import (
    NOTHING,
    assignments,
    is_number,
    natural_order,
    shown,
    with_note,
)


@dataclass(eq=False)
class Comparison:
    flag: str
    flag_label: str
    """The flag as it is shown."""
    context: dict[str, Any]
    """The settings that tell it from the report's other comparisons."""
    title: str = ""
    rankings: list[Ranking] = field(default_factory=list)
    """One for each column."""
    methods: list[str] = field(default_factory=list)

    def value(self, ranking: Ranking) -> Any:
        return ranking.scenario.settings.get(self.flag)

    def row(self, method: str) -> list[tuple[Ranking, MethodResult | None]]:
        return [
            (ranking, next((o for o in ranking.outcomes if o.method.name == method), None))
            for ranking in self.rankings
        ]

    @property
    def has_one_metric(self) -> bool:
        return len({ranking.metric for ranking in self.rankings}) == 1


def comparisons_of(
    rankings: Sequence[Ranking], flag: str, flag_label: str, methods: Sequence[str]
) -> list[Comparison]:
    """One, unless the scenarios differ in more than the flag. Gives their columns one target."""
    comparisons = []
    for of_task in grouped(rankings, lambda one: flag == "task" or one.scenario.task):
        _share_target(of_task)
        found = _arrange(of_task, flag, flag_label)
        for comparison in found:
            comparison.rankings.sort(key=lambda one: _value_order(one.scenario.settings.get(flag)))
            present = {o.method.name for one in comparison.rankings for o in one.outcomes}
            comparison.methods = [name for name in methods if name in present]
            task = "Results" if flag == "task" else of_task[0].scenario.task
            note = assignments(comparison.context, comparison.context)
            comparison.title = f"{with_note(task, note)} by {flag_label}"
        for alike in grouped(found, lambda one: one.title):
            for number, comparison in enumerate(alike[1:], 2):
                comparison.title += f", data set {number}"
        comparisons += found
    return comparisons


def _value_order(value: Any) -> tuple:
    return value is None, value if is_number(value) else math.inf, natural_order(shown(value))


def _share_target(rankings: Sequence[Ranking]) -> None:
    """The easiest of the default targets, so that the best of each column reaches it."""
    free = [ranking for ranking in rankings if ranking.given_target is None]
    for alike in grouped(free, lambda one: (one.scenario.task, one.curve)):
        targets = [ranking.target for ranking in alike if ranking.target is not None]
        easiest = min if alike[0].curve.sign > 0 else max
        for ranking in alike:
            ranking.set_target(easiest(targets, default=None))


def _arrange(rankings: Sequence[Ranking], flag: str, flag_label: str) -> list[Comparison]:
    """A scenario to which a setting does not apply, such as no attack, joins each such table."""
    contexts = _contexts([ranking.scenario for ranking in rankings], flag)
    comparisons: list[Comparison] = []
    for ranking in sorted(rankings, key=lambda one: -len(contexts[one.scenario])):
        context, value = contexts[ranking.scenario], ranking.scenario.settings.get(flag)
        homes = [
            comparison
            for comparison in comparisons
            if all(item in comparison.context.items() for item in context.items())
            and value not in map(comparison.value, comparison.rankings)
        ]
        if not homes:
            homes.append(Comparison(flag, flag_label, context))
            comparisons += homes
        for comparison in homes:
            comparison.rankings.append(ranking)
    return comparisons


def _contexts(scenarios: Sequence[Scenario], flag: str) -> dict[Scenario, dict[str, Any]]:
    """Each scenario's values of the flags that differ even where the compared flag does not."""
    settings = {scenario: dict(scenario.settings) for scenario in scenarios}
    if any(len(same) > 1 for same in grouped(scenarios, lambda one: hashable(one.settings))):
        for scenario in scenarios:
            settings[scenario]["data_path"] = scenario.runs[0].settings.get("data_path")
    columns = grouped(settings.values(), lambda one: hashable(one.get(flag)))
    names = {name for column in columns for name in _differing(column)}
    return {s: {k: v for k, v in settings[s].items() if k in names} for s in scenarios}


def _differing(settings: Sequence[dict[str, Any]]) -> list[str]:
    """The flags that have several values among the settings that have them."""
    names = dict.fromkeys(name for one in settings for name in one)
    return [n for n in names if len({hashable(one[n]) for one in settings if n in one}) > 1]


def _header(comparison: Comparison) -> list[str]:
    return ["Method", *(shown(comparison.value(ranking)) for ranking in comparison.rankings)]


def table_of(comparison: Comparison) -> TextTable:
    rankings = comparison.rankings
    ties = {one.outcome for ranking in rankings for one in differences_of(ranking) if one.is_tie}
    rows: list[list[str]] = []
    bold: set[Place] = set()
    italic: set[Place] = set()
    for method in comparison.methods:
        cells, shared = [method], [f"{method}, shared model"]
        for column, (ranking, outcome) in enumerate(comparison.row(method), 1):
            number = tables.result_format(ranking)
            shared.append(tables.mean_and_spread(outcome.shared_finals if outcome else [], number))
            if outcome is None:
                cells.append(NOTHING)
                continue
            cells.append(tables.marked_if_unfinished(tables.result_text(outcome, number), outcome))
            if ranking.is_best(outcome):
                bold.add((len(rows), column))
            elif outcome in ties:
                italic.add((len(rows), column))
        rows.append(cells)
        if set(shared[1:]) != {NOTHING}:
            rows.append(shared)
    key = "Bold is a column's best." if bold else ""
    if italic:
        key += " Italics mark a result that is not significantly worse, at the 95% level."
    caption, header = " ".join(_caption(comparison)), _header(comparison)
    label = comparison.flag_label
    return TextTable(
        comparison.title, caption, header, rows, bold, italic, key, label, can_wrap=True
    )


def _caption(comparison: Comparison) -> Iterator[str]:
    rankings = comparison.rankings
    yield captions.of_the_result(rankings)
    if not comparison.has_one_metric:
        for ranking in rankings:
            yield f"Column {shown(comparison.value(ranking))}: {ranking.heading(ranking.metric)}."
    elif rankings[0].metric.is_share:
        yield "Figures are percentages."
    yield from captions.of_the_tuning(rankings, "cell")
    others = _differing([ranking.scenario.settings for ranking in rankings])
    if comparison.flag != "task" and (others := [n for n in others if n != comparison.flag]):
        yield f"The columns also differ in {', '.join(others)}."
    yield from captions.of_the_marks(rankings)


def _cheapest_cells(
    rankings: Sequence[Ranking], rows: list[list[str]], unit: Any
) -> set[tuple[int, int]]:
    bold = set()
    for column, ranking in enumerate(rankings, 1):
        costs = {o.method.name: mean(ranking.costs_to_target(o)) for o in ranking.finished}
        least = min(filter(math.isfinite, costs.values()), default=None)
        if least is not None and len(costs) > 1:
            text = ranking.cost.text(least, unit)
            cheapest = {name for name in costs if ranking.cost.text(costs[name], unit) == text}
            bold |= {(i, column) for i, row in enumerate(rows) if row[0] in cheapest}
    return bold


def cost_table_of(comparison: Comparison) -> TextTable | None:
    """The same rows and columns, with what it took to reach the target."""
    rankings = comparison.rankings
    aiming = [ranking for ranking in rankings if ranking.target is not None]
    if not aiming:
        return None
    unit, header = tables.cost_unit(rankings), _header(comparison)
    rows = []
    for method in comparison.methods:
        cells = comparison.row(method)
        texts = (o.failure or tables.cost_text(r, o, unit) if o else NOTHING for r, o in cells)
        rows.append([method, *texts])
    bold = _cheapest_cells(rankings, rows, unit)
    goal = tables.cost_heading(aiming[0], unit)
    if len({tables.target_text(ranking) for ranking in aiming}) > 1:
        goal = goal.replace(tables.target_text(aiming[0]), "the target")
        for column, ranking in enumerate(rankings, 1):
            header[column] += f" (to {tables.target_text(ranking)})" if ranking in aiming else ""
    title, caption = f"{comparison.title}: {goal}", captions.of_the_target(rankings)
    caption = " ".join([caption, *captions.of_the_tuning(rankings, "cell")])
    key = "Bold is a column's least." if bold else ""
    label = comparison.flag_label
    return TextTable(title, caption, header, rows, bold, key=key, spanner=label, can_wrap=True)


def records_of(comparisons: Sequence[Comparison]) -> Iterator[dict[str, Any]]:
    """A row for each cell. `table` and `metric` are there only if they differ between rows."""
    metrics = {ranking.metric for comparison in comparisons for ranking in comparison.rankings}
    for comparison in comparisons:
        for method in comparison.methods:
            for ranking, outcome in comparison.row(method):
                if outcome is None:
                    continue
                value = comparison.value(ranking)
                record = {
                    "method": method,
                    comparison.flag: shown(value) if isinstance(value, list) else value,
                    "mean": outcome.result,
                    "std": spread(outcome.finals),
                    "seeds": len(outcome.runs),
                }
                if len(comparisons) > 1:
                    record["table"] = comparison.title
                if len(metrics) > 1:
                    record["metric"] = ranking.metric.column
                yield record | shared_figures(outcome)
