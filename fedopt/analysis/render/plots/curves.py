"""Learning curves of each method's best setting."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from fedopt.analysis.compare.costs import ROUNDS, Cost
from fedopt.analysis.compare.measures import Measure
from fedopt.analysis.compare.ranking import Ranking
from fedopt.analysis.load.runs import Run
from fedopt.analysis.render.plots import style
from fedopt.analysis.render.plots.style import Look, Looks, drawable

_MOST_POINTS = 150
_MARGIN = 0.04
_WARM_UP = 0.05
"""The share of the rounds whose poor values may fall outside the plot."""
_WIDEST_LINEAR_COSTS = 10
"""If one method spends this many times what another does, the axis is logarithmic."""


class Curve(NamedTuple):
    costs: np.ndarray
    values: np.ndarray
    """A row for each seed."""


def shared_curve(runs: Sequence[Run], column: str) -> tuple[np.ndarray, np.ndarray]:
    """The rounds that every seed measured, and a row of values for each seed."""
    curves = [run.curve(column) for run in runs]
    rounds = functools.reduce(np.intersect1d, (at[np.isfinite(values)] for at, values in curves))
    return rounds, np.array([values[np.isin(at, rounds)] for at, values in curves])


def in_blocks(values: np.ndarray, size: int) -> np.ndarray:
    """Means of `size` columns at a time. The first, where training starts, stays as it is."""
    starts = np.array([0, *range(1, values.shape[-1], size)])
    return np.add.reduceat(values, starts, -1) / np.diff(starts, append=values.shape[-1])


def curve_of(runs: Sequence[Run], measure: Measure, cost: Cost) -> Curve | None:
    """Each point lies at the seeds' mean cost by its round. None if there is no line to draw."""
    if not runs:
        return None
    rounds, values = shared_curve(runs, measure.column)
    costs = np.mean([cost.at(run, rounds) for run in runs], axis=0)
    is_line = len(rounds) > 1 and np.isfinite(costs).all()
    return Curve(costs, values * measure.scale) if is_line else None


def _caption(ranking: Ranking, measure: Measure, outcomes: list[Any], block: int) -> str:
    caption = f"The {ranking.label(measure)} of each method's best setting."
    if any(len(outcome.runs) > 1 for outcome in outcomes):
        caption += " Lines are means over seeds, and bands span the seeds."
    if block > 1:
        caption += f" Each point is the mean of {block} measurements in a row."
    return caption


def learning_curves(ranking: Ranking, measure: Measure, looks: Looks) -> style.Plot | None:
    found = {outcome: curve_of(outcome.runs, measure, ranking.cost) for outcome in ranking.outcomes}
    outcomes, note = drawable(ranking, [one for one in found if found[one] or one.failure])
    curves = {outcome: curve for outcome in outcomes if (curve := found[outcome])}
    ends = [curve.costs[-1] for curve in curves.values() if curve.costs[-1] > 0]
    if not ends:
        return None
    own_looks = dict(zip(outcomes, looks.of(outcomes), strict=True))
    names = [style.legend_name(outcome.method.name, outcome.failure) for outcome in outcomes]
    figure, axes = style.with_legend(names, list(own_looks.values()))
    unit = ranking.cost.unit_for(max(ends))
    is_wide = ranking.cost is not ROUNDS and max(ends) > _WIDEST_LINEAR_COSTS * min(ends)
    block = math.ceil((max(len(curve.costs) for curve in curves.values()) - 1) / _MOST_POINTS)
    axes.set_xscale("log" if is_wide else "linear")
    drawn = []
    for index, (outcome, curve) in enumerate(curves.items(), 1):
        costs, values = in_blocks(curve.costs / unit.size, block), in_blocks(curve.values, block)
        if costs[-1] == 0:
            costs, values = costs[-1:], values[:, -1:]
            level = own_looks[outcome].of_a_line(linestyle=":", markevery=[1], clip_on=False)
            axes.axhline(values.mean(), **level)
            note += f" {outcome.method.name} costs nothing, so its dotted level is its last value."
        else:
            visible = costs > 0 if is_wide else slice(None)
            phase = index / (len(curves) + 1)
            _draw(axes, Curve(costs[visible], values[:, visible]), own_looks[outcome], phase)
        drawn.append(Curve(costs, values))
    axes.set_xlabel(ranking.cost.axis_label.format(unit.name))
    axes.set_ylabel(style.axis_label(ranking.heading(measure)))
    _fit_x_axis(axes, ranking.cost, drawn, max(ends) / unit.size, is_wide)
    _fit_y_axis(axes, measure, drawn)
    caption = _caption(ranking, measure, outcomes, block)
    return style.finished(figure, measure.column, caption + note)


def _draw(axes: Axes, curve: Curve, look: Look, phase: float) -> None:
    """`phase`, between 0 and 1, shifts the markers away from those of other methods."""
    costs, values = curve
    axes.fill_between(costs, values.min(0), values.max(0), color=look.colour, alpha=0.18, lw=0)
    places = np.log(costs) if axes.get_xscale() == "log" else costs
    wanted = places[0] + (np.arange(6) + phase) / 6 * (places[-1] - places[0])
    marked = np.unique(np.minimum(np.searchsorted(places, wanted), len(places) - 1))
    axes.plot(costs, values.mean(0), **look.of_a_line(markevery=marked.tolist()))


def _fit_x_axis(axes: Axes, cost: Cost, curves: list[Curve], end: float, is_wide: bool) -> None:
    if is_wide:
        start = min(costs[costs > 0][0] for costs, _ in curves if costs[-1] > 0)
        axes.set_xlim(start, end)
        # Labels at 2 and 5 would run into each other along a column's width.
        style.label_logarithms(axes.xaxis, math.inf if end > 100 * start else end / start)
    else:
        axes.set_xlim(0, end)
        locator = ticker.MaxNLocator(6, steps=[1, 2, 2.5, 5, 10], integer=cost is ROUNDS)
        axes.xaxis.set_major_locator(locator)


def _fit_y_axis(axes: Axes, measure: Measure, curves: list[Curve]) -> None:
    # The first rounds' poor values would leave no room for the differences between methods.
    later = np.concatenate([values[:, at >= _WARM_UP * at[-1]].ravel() for at, values in curves])
    every = np.concatenate([values.ravel() for _, values in curves])
    low, high = (later.min(), every.max()) if measure.sign > 0 else (every.min(), later.max())
    if measure.sign < 0 and low > 0 and high > 5 * low:
        axes.set_yscale("log")
        style.label_logarithms(axes.yaxis, high / low)
        margin = (high / low) ** _MARGIN
        axes.set_ylim(low / margin, high * margin)
    elif low < high:
        margin = _MARGIN * (high - low)
        axes.set_ylim(low - margin, high + margin)
