"""One scenario's ranking as a table for people, and as exact numbers for programs."""

import math
from typing import Any

import numpy as np

from fedopt.analysis.compare.costs import ROUNDS
from fedopt.analysis.compare.measures import mean, spread
from fedopt.analysis.compare.outcome import MethodResult
from fedopt.analysis.compare.ranking import Ranking
from fedopt.analysis.render import captions, tables
from fedopt.analysis.render.commands import command_of
from fedopt.analysis.render.tables import TextTable
from fedopt.analysis.render.words import NOTHING, assignments, brief
from fedopt.analysis.sweeps import RATE_HEADINGS, RATES


def table_of(ranking: Ranking) -> TextTable:
    outcomes, number = ranking.outcomes, tables.result_format(ranking)
    has_shared = any(outcome.has_shared_result for outcome in outcomes)
    columns = {
        "Method": [tables.marked_if_unfinished(one.method.name, one) for one in outcomes],
        ranking.heading(ranking.metric): [tables.result_text(one, number) for one in outcomes],
    }
    if has_shared:
        shared = [tables.mean_and_spread(one.shared_finals, number) for one in outcomes]
        columns["Shared model"] = shared
    columns["Seeds"] = [str(len(one.runs)) for one in outcomes]
    if ranking.target is not None:
        unit = tables.cost_unit([ranking])
        costs = [tables.cost_text(ranking, one, unit) for one in outcomes]
        columns[tables.cost_heading(ranking, unit)] = costs
    for rate, heading in RATE_HEADINGS.items():
        if any(rate in run.settings for run in ranking.scenario.runs):
            columns[heading] = [_rate_text(one, rate) for one in outcomes]
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    bold = {(row, 1) for row, outcome in enumerate(outcomes) if ranking.is_best(outcome)}
    name, caption = ranking.scenario.name, _caption(ranking)
    return TextTable(name, caption, list(columns), rows, bold, can_wrap=has_shared)


def _rate_text(outcome: MethodResult, rate: str) -> str:
    settings = outcome.winner.settings if outcome.winner else {}
    return brief(settings[rate]) if rate in settings else NOTHING


def _caption(ranking: Ranking) -> str:
    sentences = [captions.of_the_result([ranking]), *captions.of_the_tuning([ranking])]
    if ranking.target is not None:
        sentences.append(captions.of_the_target([ranking]))
    for outcome in ranking.outcomes:
        others = [axis for axis in outcome.method.axes if axis not in RATES]
        if outcome.winner and (note := assignments(outcome.winner.settings, others)):
            sentences.append(f"{outcome.method.name} has {note}.")
    return " ".join([*sentences, *captions.of_the_marks([ranking])])


def shared_figures(outcome: MethodResult) -> dict[str, float]:
    """Columns that only a report with personal models has."""
    if not outcome.has_shared_result:
        return {}
    return {"global_mean": mean(outcome.shared_finals), "global_std": spread(outcome.shared_finals)}


def record_of(ranking: Ranking, outcome: MethodResult) -> dict[str, Any]:
    winner, runs, finals = outcome.winner, outcome.runs, outcome.finals or [math.nan]
    tuned = winner.settings if winner else {}
    record = {
        "task": ranking.scenario.name,
        "method": outcome.method.name,
        "status": winner.status if winner else "no result",
        "metric": ranking.metric.column,
        "mean": mean(finals),
        "std": spread(finals),
        "min": float(np.min(finals)),
        "max": float(np.max(finals)),
        "seeds": len(runs),
        "rounds": min((run.length for run in runs), default=None),
        "target_metric": ranking.curve.column,
        "target": ranking.target,
        "rounds_to_target": mean(outcome.first_rounds),
        "seeds_at_target": sum(map(math.isfinite, outcome.first_rounds)),
        "selected_by": outcome.select_by.flag_value,
        "score": outcome.scores[winner] if winner else None,
        "settings_tried": len(outcome.method.candidates),
        **{rate: tuned.get(rate) for rate in RATES},
        "settings_tied": len(outcome.tied),
        "tuned": assignments(tuned, outcome.method.axes),
        "first_run": runs[0].name if runs else None,
        "command": command_of(runs[0]) if runs else None,
    }
    if ranking.cost is not ROUNDS:
        record[f"{ranking.cost.noun}_to_target"] = mean(ranking.costs_to_target(outcome))
    if ranking.baseline:
        record["speedup"] = ranking.speedup(outcome)
    return record | shared_figures(outcome)
