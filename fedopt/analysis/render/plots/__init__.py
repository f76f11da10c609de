"""A report's figures, sized for a paper's column or page."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence

from fedopt.analysis.compare.comparison import Comparison
from fedopt.analysis.compare.measures import Measure
from fedopt.analysis.compare.outcome import MethodResult
from fedopt.analysis.compare.ranking import Ranking
from fedopt.analysis.compare.scenarios import grouped
from fedopt.analysis.render.plots.clients import client_distributions
from fedopt.analysis.render.plots.curves import learning_curves
from fedopt.analysis.render.plots.heatmaps import has_two_rates, rate_heatmaps
from fedopt.analysis.render.plots.lines import comparison_lines, tuning_axes, tuning_lines
from fedopt.analysis.render.plots.style import Looks, Plot, paper_style
from fedopt.analysis.sweeps import RATES


class Artist:
    """Draws the plots of one report, in all of which a method looks the same."""

    def __init__(self, methods: Sequence[str], keep_figures: bool) -> None:
        self._looks, self._keep_figures = Looks(methods), keep_figures

    def of_comparison(self, comparison: Comparison) -> list[Plot]:
        with paper_style():
            return self._kept([comparison_lines(comparison, self._looks)])

    def of_ranking(self, ranking: Ranking) -> list[Plot]:
        with paper_style():
            return self._kept(self._of_ranking(ranking))

    def _kept(self, plots: Iterable[Plot | None]) -> list[Plot]:
        drawn = filter(None, plots)
        return [p if self._keep_figures else dataclasses.replace(p, figure=None) for p in drawn]

    def _of_ranking(self, ranking: Ranking) -> Iterator[Plot | None]:
        for measure in dict.fromkeys([ranking.curve, Measure("train/loss", -1)]):
            yield learning_curves(ranking, measure, self._looks)
        # Scores share an axis or a colour bar only if they are of one metric.
        tuned = [outcome for outcome in ranking.outcomes if outcome.is_tuned]
        groups = grouped(tuned, lambda outcome: outcome.select_by)
        groups.sort(key=lambda outcomes: outcomes[0].select_by != ranking.select_by)
        for outcomes in groups:
            suffix = "" if outcomes is groups[0] else f"_by_{outcomes[0].select_by.flag_value}"
            for plot in self._of_tuning(ranking, outcomes):
                yield dataclasses.replace(plot, name=plot.name + suffix)
        yield client_distributions(ranking, self._looks)

    def _of_tuning(self, ranking: Ranking, outcomes: list[MethodResult]) -> Iterator[Plot]:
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
            yield tuning_lines(ranking, members, flag, name, self._looks)
