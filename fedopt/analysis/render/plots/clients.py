"""How each method's final model does on each test client."""

import logging
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedopt.analysis.compare.ranking import Ranking
from fedopt.analysis.load import sheets
from fedopt.analysis.load.runs import Run
from fedopt.analysis.render.plots import style
from fedopt.analysis.render.plots.style import Looks, drawable
from fedopt.errors import InputError
from fedopt.records.layout import CLIENT_METRICS_FILE

_log = logging.getLogger(__name__)

_ATTACKER = "corrupted"
_MOST_DOTS = 200
_GOLDEN_RATIO = 0.618034


def client_scores(runs: Sequence[Run], name: str) -> np.ndarray:
    """A metric on every test client of every seed, sorted."""
    found = [np.empty(0)]
    for run in runs:
        path = run.folder / CLIENT_METRICS_FILE
        if run.is_imported or not path.exists():
            continue
        try:
            columns = sheets.read_numbers(path, "num_examples", {name, _ATTACKER}.__contains__)
        except InputError as error:
            _log.warning("Left out of the plot of clients: %s", error)
        else:
            own = columns.get(name, found[0])
            # As in test/*, a personal run's attackers do not count.
            is_honest = run.data.get("personal") and not run.settings.get("score_corrupted_clients")
            if is_honest and _ATTACKER in columns and len(own):
                own = own[columns[_ATTACKER] != 1]
            found.append(own / 100 if name in run.in_percent else own)
    scores = np.concatenate(found)
    return np.sort(scores[np.isfinite(scores)])


def client_distributions(ranking: Ranking, looks: Looks) -> style.Plot | None:
    measure = ranking.metric.on("test")
    scores = {o: client_scores(o.runs, measure.name) * measure.scale for o in ranking.outcomes}
    outcomes, note = drawable(ranking, [o for o, found in scores.items() if len(found) > 1])
    if not outcomes:
        return None
    figure, axes, rows = _rows_for([outcome.method.name for outcome in outcomes])
    for row, outcome, look in zip(rows, outcomes, looks.of(outcomes), strict=True):
        _draw(axes, row, scores[outcome], look.colour)
    axes.set_xlabel(style.wrapped(f"{ranking.heading(measure)} by client", 2.2, 8))
    is_sampled = any(len(scores[outcome]) > _MOST_DOTS for outcome in outcomes)
    dots = f"Dots are {_MOST_DOTS} evenly spaced ranks" if is_sampled else "A dot is one client"
    caption = (
        "The final model of each best setting on each test client, over all seeds. "
        f"{dots}; boxes give the median and quartiles, and whiskers the 10th and 90th percentiles."
    )
    return style.finished(figure, "clients", caption + note)


def _rows_for(methods: Sequence[str]) -> tuple[Figure, Axes, np.ndarray]:
    """Names take at most a quarter of the width, and a long one makes its row taller."""
    names = [style.wrapped(name, style.COLUMN_WIDTH / 4, 7) for name in methods]
    heights = np.array([max(1, 0.42 * (name.count("\n") + 1)) for name in names])
    rows = heights.cumsum() - heights / 2
    figure = style.new_figure(style.COLUMN_WIDTH, 0.6 + 0.3 * heights.sum())
    axes = figure.subplots()
    axes.use_sticky_edges = False
    axes.set_yticks(rows, names)
    axes.set_ylim(heights.sum(), 0)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.grid(True, axis="x")
    return figure, axes, rows


def _draw(axes: Axes, row: float, values: np.ndarray, colour: str) -> None:
    ranks = np.linspace(0, len(values) - 1, min(len(values), _MOST_DOTS)).round().astype(int)
    # Spreads equal values evenly over the row, without a random number.
    heights = row + 0.6 * (np.arange(len(ranks)) * _GOLDEN_RATIO % 1 - 0.5)
    axes.scatter(values[ranks], heights, s=3, color=colour, alpha=0.55, lw=0)
    low, first, median, third, high = np.quantile(values, (0.1, 0.25, 0.5, 0.75, 0.9))
    axes.hlines([row, row], [low, third], [first, high], color="black", lw=0.7)
    axes.barh(row, third - first, 0.44, first, fill=False, ec="black", lw=0.7)
    axes.vlines(median, row - 0.22, row + 0.22, color="black", lw=1.6)
