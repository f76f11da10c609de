"""A figure against the values of one flag: the tuning score, or a comparison's result."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from fedopt.analysis.captions import over_window
from fedopt.analysis.comparison import Comparison
from fedopt.analysis.measures import mean, spread
from fedopt.analysis.plots import style
from fedopt.analysis.plots.heatmaps import KEY, cell_of
from fedopt.analysis.plots.looks import MOST_METHODS, Look, Looks, drawable, omission_note
from fedopt.analysis.ranking import Outcome, Ranking
from fedopt.analysis.scenarios import LENGTHS, grouped
from fedopt.analysis.words import brief, is_number

_MOST_TICKS = 7


class FlagAxis:
    """Places a flag's values on the x axis: by their logarithm if they span a factor of ten."""

    def __init__(self, axes: Axes, values: Sequence[float], label: str) -> None:
        values = sorted(set(values))
        positive = [value for value in values if value > 0]
        is_wide = values[0] >= 0 and len(positive) > 1 and positive[-1] >= 10 * positive[0]
        places = np.log10(positive) if is_wide else np.array(values, float)
        if is_wide and values[0] == 0:
            places = np.insert(places, 0, places[0] - np.ptp(places) / (len(places) - 1))
        self.places = dict(zip(values, places.tolist(), strict=True))
        self.span = float(np.ptp(places))
        ticks = values[:1]
        for value in values[1:]:
            if self.places[value] - self.places[ticks[-1]] >= self.span / (_MOST_TICKS + 2):
                ticks.append(value)
        axes.set_xticks([self.places[value] for value in ticks], [brief(v) for v in ticks])
        axes.set_xlim(places[0] - 0.06 * self.span, places[-1] + 0.06 * self.span)
        axes.set_xlabel(style.wrapped(label, 2.6, 8))
        axes.xaxis.set_minor_locator(ticker.NullLocator())

    def beside(self, value: float, index: int, count: int) -> float:
        """Near the value's place, so that several methods' marks do not cover each other."""
        step = min(0.015, 0.07 / count) * self.span
        return self.places[value] + (index - (count - 1) / 2) * step


def tuning_axes(outcome: Outcome) -> list[str]:
    """The flags of which the method tried several numbers."""
    candidates = outcome.method.candidates
    return [
        flag
        for flag in outcome.method.axes
        if flag not in LENGTHS
        if len({c.settings[flag] for c in candidates if is_number(c.settings.get(flag))}) > 1
    ]


def tuning_line(outcome: Outcome, flag: str) -> dict[float, tuple[float, str]]:
    """For each value of the flag, the best score, or else the mark of what went wrong."""
    candidates = (one for one in outcome.method.candidates if is_number(one.settings.get(flag)))
    groups = grouped(candidates, lambda candidate: candidate.settings[flag])
    return dict(sorted((same[0].settings[flag], cell_of(outcome, same)) for same in groups))


def tuning_lines(
    ranking: Ranking, outcomes: list[Outcome], flag: str, name: str, looks: Looks
) -> style.Plot:
    outcomes, note = drawable(ranking, outcomes)
    rule, own_looks = outcomes[0].select_by, looks.of(outcomes)
    lines = [tuning_line(outcome, flag) for outcome in outcomes]
    names = [style.legend_name(outcome.method.name, outcome.failure) for outcome in outcomes]
    figure, axes = style.with_legend(names, own_looks)
    axis = FlagAxis(axes, [value for line in lines for value in line], flag)
    for index, (outcome, line, look) in enumerate(zip(outcomes, lines, own_looks, strict=True)):
        scores = [score for score, _ in line.values()]
        axes.plot([axis.places[value] for value in line], scores, **look.of_a_line())
        if outcome.winner and (best := outcome.winner.settings.get(flag)) in line:
            axes.scatter(axis.places[best], line[best][0], 50, "none", ec=look.colour, lw=0.7)
        for value, (_, mark) in line.items():
            _mark(axes, axis.beside(value, 2 * index, 2 * len(lines) - 1), mark, look)
    every = [score for line in lines for score, _ in line.values() if math.isfinite(score)]
    if rule.sign < 0 and every and 0 < 5 * min(every) < max(every):
        axes.set_yscale("log")
        style.label_logarithms(axes.yaxis, max(every) / min(every))
    marks = {mark for line in lines for _, mark in line.values()} - {""}
    axes.margins(y=0.14 if marks else 0.07)
    axes.set_ylabel(style.axis_label(ranking.heading(rule)))
    key = (f"{mark} {meaning}" for mark, meaning in KEY.items() if mark in marks)
    figure.supxlabel("     ".join(["○ best", *key]), size=7)
    when = over_window(rule, ranking.window, ranking.scored_runs)
    caption = f"Mean {ranking.label(rule)} {when}, averaged over seeds."
    if any(len(outcome.method.axes) > 1 for outcome in outcomes):
        caption += " A point shows the best of the settings that share its value."
    return style.finished(figure, name, caption + note)


def _mark(axes: Axes, x: float, mark: str, look: Look) -> None:
    """Just above the x axis, where a value has no score."""
    if mark:
        along_x = axes.get_xaxis_transform()
        axes.text(x, 0.01, mark, color=look.colour, ha="center", va="bottom", transform=along_x)


def comparison_lines(comparison: Comparison, looks: Looks) -> style.Plot | None:
    """None unless the flag has several numbers, and all columns one metric."""
    values = [comparison.value(ranking) for ranking in comparison.rankings]
    numbers = [value for value in values if is_number(value)]
    rows = {name: [outcome for _, outcome in comparison.row(name)] for name in comparison.methods}
    has_results = any(o and math.isfinite(o.result) for row in rows.values() for o in row)
    if len(numbers) < 2 or not comparison.has_one_metric or not has_results:
        return None
    first = comparison.rankings[0]
    scale, methods = first.metric.scale, _best_methods(rows, first.metric.sign)
    own_looks = looks.among(methods)
    names = [style.legend_name(name, _failure(rows[name])) for name in methods]
    figure, axes = style.with_legend(names, own_looks)
    axis = FlagAxis(axes, numbers, comparison.flag_label)
    has_marks = False
    for index, (method, look) in enumerate(zip(methods, own_looks, strict=True)):
        points = []
        for value, outcome in zip(values, rows[method], strict=True):
            if outcome and is_number(value):
                x = axis.beside(value, index, len(methods))
                points.append((x, outcome.result * scale, spread(outcome.finals) * scale))
                _mark(axes, x, "×" * (outcome.failure == "diverged"), look)
                has_marks |= outcome.failure == "diverged"
            elif outcome and math.isfinite(outcome.result):
                level = look.of_a_line(linestyle=":", markevery=[1], clip_on=False)
                axes.axhline(outcome.result * scale, **level)
        if points:
            places, results, spreads = np.array(points).T
            axes.plot(places, results, **look.of_a_line())
            axes.vlines(places, results - spreads, results + spreads, color=look.colour, lw=0.6)
    axes.margins(y=0.12 if has_marks else 0.05)
    axes.set_ylabel(style.axis_label(first.heading(first.metric)))
    caption = (
        f"The {first.label(first.metric)} of each method's best setting at each value. Bars span "
        "a standard deviation over seeds, and methods are set a little apart."
    )
    caption += " × marks a value at which all its settings diverged." * has_marks
    if len(numbers) < len(values):
        caption += f" A dotted level is the result without {comparison.flag_label}."
    return style.finished(figure, "comparison", caption + omission_note(len(rows)))


def _failure(row: Sequence[Outcome | None]) -> str | None:
    failures = {outcome.failure for outcome in row if outcome}
    return failures.pop() if len(failures) == 1 else None


def _best_methods(rows: dict[str, list[Outcome | None]], sign: int) -> list[str]:
    def rank(name: str) -> float:
        results = [o.result for o in rows[name] if o and math.isfinite(o.result)]
        return -sign * mean(results) if results else math.inf

    best = sorted(rows, key=rank)[:MOST_METHODS]
    return [name for name in rows if name in best]
