"""A figure against the values of one flag: the tuning score, or a comparison's result."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fedopt.analysis.compare.comparison import Comparison
from fedopt.analysis.compare.measures import mean, spread
from fedopt.analysis.compare.outcome import MethodResult
from fedopt.analysis.compare.ranking import Ranking
from fedopt.analysis.compare.scenarios import LENGTHS, grouped
from fedopt.analysis.render.captions import of_the_scores
from fedopt.analysis.render.plots import style
from fedopt.analysis.render.plots.heatmaps import MISSED, add_key, cell_of
from fedopt.analysis.render.plots.style import MOST_METHODS, Look, Looks, drawable, omission_note
from fedopt.analysis.render.words import brief, is_number
from fedopt.analysis.sweeps import RATE_HEADINGS

_MOST_TICKS = 8


class FlagAxis:
    """A flag's values along the x axis. None, where the flag does not apply, stands at the end."""

    def __init__(self, axes: Axes, values: Iterable[float | None], label: str) -> None:
        distinct = set(values)
        numbers = sorted(value for value in distinct if value is not None)
        self.places: dict[float | None, float] = dict(zip(numbers, _places(numbers), strict=True))
        first, last = self.places[numbers[0]], self.places[numbers[-1]]
        if None in distinct:
            self.places[None] = last = last + 0.3 * (last - first)
        self._span = last - first
        ticks: list[float | None] = [numbers[0]]
        for value, place in self.places.items():
            if place - self.places[ticks[-1]] >= self._span / _MOST_TICKS:
                ticks.append(value)
        axes.set_xticks([self.places[value] for value in ticks], map(brief, ticks))
        axes.set_xlim(first - 0.07 * self._span, last + 0.07 * self._span)
        axes.set_xlabel(style.wrapped(label, 2.6, 8))

    def beside(self, value: float | None, index: int, count: int, gap: float) -> float:
        """Near the value's place, so that several methods' marks do not cover each other."""
        step = min(gap, 0.12 / count) * self._span
        return self.places[value] + (index - (count - 1) / 2) * step


def _places(values: list[float]) -> list[float]:
    """The sorted values, or their logarithms if those are spaced more evenly."""
    positive = [value for value in values if value > 0]
    if values[0] < 0 or len(values) < 3:
        return values
    logarithms = np.log10(positive).tolist()
    if values[0] == 0:
        logarithms.insert(0, logarithms[0] - np.diff(logarithms).mean())
    is_more_even = _evenness(logarithms) > _evenness(values) and positive[-1] > 3 * positive[0]
    return logarithms if is_more_even else values


def _evenness(places: list[float]) -> float:
    return np.diff(places).min() / (places[-1] - places[0])


def tuning_axes(outcome: MethodResult) -> list[str]:
    """The flags of which the method tried several numbers."""
    candidates = outcome.method.candidates
    return [
        flag
        for flag in outcome.method.axes
        if flag not in LENGTHS
        if len({c.settings[flag] for c in candidates if is_number(c.settings.get(flag))}) > 1
    ]


def tuning_line(outcome: MethodResult, flag: str) -> dict[float, tuple[float, str]]:
    """For each value of the flag, the best score, or else the mark of what went wrong."""
    candidates = (one for one in outcome.method.candidates if is_number(one.settings.get(flag)))
    groups = grouped(candidates, lambda candidate: candidate.settings[flag])
    return dict(sorted((same[0].settings[flag], cell_of(outcome, same)) for same in groups))


def _scale_scores(axes: Axes, lines: list[dict[float, tuple[float, str]]], sign: int) -> None:
    every = [score for line in lines for score, _ in line.values() if math.isfinite(score)]
    if sign < 0 and every and 0 < 5 * min(every) < max(every):
        axes.set_yscale("log")
        style.label_logarithms(axes.yaxis, max(every) / min(every))


def tuning_lines(
    ranking: Ranking, outcomes: list[MethodResult], flag: str, name: str, looks: Looks
) -> style.Plot:
    outcomes, note = drawable(ranking, outcomes)
    rule, own_looks = outcomes[0].select_by, looks.of(outcomes)
    lines = [tuning_line(outcome, flag) for outcome in outcomes]
    names = [style.legend_name(outcome.method.name, outcome.failure) for outcome in outcomes]
    figure, axes = style.with_legend(names, own_looks)
    axis = FlagAxis(
        axes, [value for line in lines for value in line], RATE_HEADINGS.get(flag, flag)
    )
    for index, (outcome, line, look) in enumerate(zip(outcomes, lines, own_looks, strict=True)):
        scores = [score for score, _ in line.values()]
        axes.plot([axis.places[value] for value in line], scores, **look.of_a_line())
        if outcome.winner and (best := outcome.winner.settings.get(flag)) in line:
            axes.scatter(axis.places[best], line[best][0], 50, "none", ec=look.colour, lw=0.7)
        for value, (_, mark) in line.items():
            _mark(axes, axis.beside(value, index, len(lines), 0.03), mark, look)
    _scale_scores(axes, lines, rule.sign)
    marks = {mark for line in lines for _, mark in line.values()} - {""}
    axes.margins(y=0.14 if marks else 0.07)
    axes.set_ylabel(style.axis_label(ranking.heading(rule)))
    add_key(figure, "○", marks)
    figure.set_figheight(figure.get_figheight() + 0.18)
    caption = of_the_scores(ranking, rule)
    if any(len(outcome.method.axes) > 1 for outcome in outcomes):
        caption += " A point shows the best of the settings that share its value."
    return style.finished(figure, name, caption + note)


def _mark(axes: Axes, x: float, mark: str, look: Look) -> None:
    """Where a value has no score: just above the x axis, or at the top if it is too high."""
    if mark:
        along_x = axes.get_xaxis_transform()
        y, side = (0.99, "top") if mark == MISSED else (0.01, "bottom")
        axes.text(x, y, mark, color=look.colour, ha="center", va=side, transform=along_x)


def comparison_lines(comparison: Comparison, looks: Looks) -> style.Plot | None:
    """None unless the flag has several numbers, and all columns one metric."""
    values = [comparison.value(ranking) for ranking in comparison.rankings]
    rows = {name: [outcome for _, outcome in comparison.row(name)] for name in comparison.methods}
    if not (comparison.has_one_metric and _can_be_drawn(values, rows)):
        return None
    first = comparison.rankings[0]
    scale, methods = first.metric.scale, _best_methods(rows, first.metric.sign)
    own_looks = looks.among(methods)
    names = [style.legend_name(name, _failure(rows[name])) for name in methods]
    figure, axes = style.with_legend(names, own_looks)
    axis = FlagAxis(axes, values, comparison.flag_label)
    for index, (method, look) in enumerate(zip(methods, own_looks, strict=True)):
        cells = {value: o for value, o in zip(values, rows[method], strict=True) if o}
        places = {value: axis.beside(value, index, len(methods), 0.008) for value in cells}
        _draw_results(axes, cells, places, look, scale)
    has_marks = bool(axes.texts)
    axes.margins(y=0.12 if has_marks else 0.05)
    axes.set_ylabel(style.axis_label(first.heading(first.metric)))
    caption = (
        f"The {first.label(first.metric)} of each method's best setting at each value. Bars span "
        "a standard deviation over seeds either way, and methods are set a little apart."
    )
    if has_marks:
        caption += " × marks a value at which all its settings diverged."
    return style.finished(figure, "comparison", caption + omission_note(len(rows)))


def _can_be_drawn(values: list[Any], rows: dict[str, list[MethodResult | None]]) -> bool:
    numbers = [value for value in values if value is not None]
    has_results = any(o and math.isfinite(o.result) for row in rows.values() for o in row)
    return len(numbers) > 1 and all(map(is_number, numbers)) and has_results


def _draw_results(
    axes: Axes, cells: dict[Any, MethodResult], places: dict[Any, float], look: Look, scale: int
) -> None:
    x = np.array(list(places.values()))
    results = scale * np.array([outcome.result for outcome in cells.values()])
    spreads = scale * np.array([spread(outcome.finals) for outcome in cells.values()])
    # No line leads to the result without the flag.
    is_unset = np.array([value is None for value in cells])
    for part in (~is_unset, is_unset):
        axes.plot(x[part], results[part], **look.of_a_line())
    axes.vlines(x, results - spreads, results + spreads, color=look.colour, lw=0.6)
    for value, outcome in cells.items():
        if outcome.failure == "diverged":
            _mark(axes, places[value], "×", look)


def _failure(row: Sequence[MethodResult | None]) -> str | None:
    failures = {outcome.failure for outcome in row if outcome}
    return failures.pop() if len(failures) == 1 else None


def _best_methods(rows: dict[str, list[MethodResult | None]], sign: int) -> list[str]:
    def rank(name: str) -> float:
        results = [o.result for o in rows[name] if o and math.isfinite(o.result)]
        return -sign * mean(results) if results else math.inf

    best = sorted(rows, key=rank)[:MOST_METHODS]
    return [name for name in rows if name in best]
