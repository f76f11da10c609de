"""A report's figures, sized for a paper's column or page."""

import dataclasses
from collections.abc import Iterator

from fedopt.analysis.compare.measures import Measure
from fedopt.analysis.compare.outcome import MethodResult
from fedopt.analysis.compare.ranking import Ranking
from fedopt.analysis.compare.scenarios import grouped
from fedopt.analysis.render.plots.clients import client_distributions
from fedopt.analysis.render.plots.curves import learning_curves
from fedopt.analysis.render.plots.heatmaps import has_two_rates, rate_heatmaps
from fedopt.analysis.render.plots.lines import tuning_axes, tuning_lines
from fedopt.analysis.render.plots.style import Looks, Plot
from fedopt.analysis.sweeps import RATES


def of_ranking(ranking: Ranking, looks: Looks) -> Iterator[Plot | None]:
    """A scenario's plots, with None for one that has nothing to show."""
    for measure in dict.fromkeys([ranking.curve, Measure("train/loss", -1)]):
        yield learning_curves(ranking, measure, looks)
    # Scores share an axis or a colour bar only if they are of one metric.
    tuned = [outcome for outcome in ranking.outcomes if outcome.is_tuned]
    groups = grouped(tuned, lambda outcome: outcome.select_by)
    groups.sort(key=lambda outcomes: outcomes[0].select_by != ranking.select_by)
    for outcomes in groups:
        suffix = "" if outcomes is groups[0] else f"_by_{outcomes[0].select_by.flag_value}"
        for plot in _of_tuning(ranking, outcomes, looks):
            yield dataclasses.replace(plot, name=plot.name + suffix)
    yield client_distributions(ranking, looks)


def _of_tuning(ranking: Ranking, outcomes: list[MethodResult], looks: Looks) -> Iterator[Plot]:
    """The first plot over a rate is called `rates`, and any other after its flag."""
    mapped = list(filter(has_two_rates, outcomes))
    if mapped:
        yield rate_heatmaps(ranking, mapped)
    users: dict[str, list[MethodResult]] = {}
    for outcome in outcomes:
        for flag in tuning_axes(outcome):
            if flag not in RATES or outcome not in mapped:
                users.setdefault(flag, []).append(outcome)
    main_rate = None if mapped else next((rate for rate in RATES if rate in users), None)
    for flag, members in users.items():
        name = "rates" if flag == main_rate else flag
        yield tuning_lines(ranking, members, flag, name, looks)
