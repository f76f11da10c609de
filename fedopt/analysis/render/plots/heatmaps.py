"""Each method's scores over client rate × server rate."""

import math
from collections import defaultdict
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib import colors, patheffects
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from fedopt.analysis.compare.measures import CostToTarget
from fedopt.analysis.compare.outcome import MethodResult
from fedopt.analysis.compare.ranking import Ranking
from fedopt.analysis.compare.scenarios import Candidate
from fedopt.analysis.render.captions import of_the_scores
from fedopt.analysis.render.plots import style
from fedopt.analysis.render.plots.style import drawable
from fedopt.analysis.render.words import brief, is_number
from fedopt.analysis.sweeps import RATES

_MARKS = {"diverged": "×", "stopped": "s", "failed": "!"}
_UNFINISHED, MISSED = "?", "↑"
_KEY = {mark: status for status, mark in _MARKS.items()}
_KEY |= {_UNFINISHED: "not finished", MISSED: "target not reached"}
_MOST_ANNOTATED = 9
"""With more rates on an axis, a cell has no room for its number."""


class RateGrid(NamedTuple):
    """Indexed by server rate, then client rate."""

    client_rates: list[float]
    server_rates: list[float]
    scores: np.ndarray
    marks: dict[tuple[int, int], str]
    winner: tuple[int, int] | None


def cell_of(outcome: MethodResult, candidates: list[Candidate]) -> tuple[float, str]:
    """The best of these settings' scores, or else NaN and the mark of what went wrong."""
    best = outcome.best(candidates)
    if best is not None and (best.status == "done" or outcome.is_provisional):
        return outcome.scores[best] * outcome.select_by.scale, ""
    known = _MARKS | ({"done": MISSED} if isinstance(outcome.select_by, CostToTarget) else {})
    marks = {known.get(candidate.status, _UNFINISHED) for candidate in candidates}
    return math.nan, next(mark for mark in "?↑s!×" if mark in marks)


def add_key(figure: Figure, best: str, used: set[str]) -> None:
    """Says below the figure what its marks mean. `best` is that of the winning setting."""
    key = (f"{mark} {meaning}" for mark, meaning in _KEY.items() if mark in used)
    figure.supxlabel("     ".join([f"{best} best", *key]), size=7)


def grid_of(outcome: MethodResult) -> RateGrid:
    cells: dict[tuple[Any, ...], list[Candidate]] = defaultdict(list)
    for candidate in outcome.method.candidates:
        rates = tuple(candidate.settings.get(rate) for rate in RATES)
        if all(map(is_number, rates)):
            cells[rates].append(candidate)
    clients, servers = (sorted({float(rates[i]) for rates in cells}) for i in (0, 1))
    scores, marks, winner = np.full((len(servers), len(clients)), np.nan), {}, None
    for (client, server), candidates in cells.items():
        place = servers.index(server), clients.index(client)
        scores[place], mark = cell_of(outcome, candidates)
        if mark:
            marks[place] = mark
        elif outcome.winner in candidates:
            winner = place
    return RateGrid(clients, servers, scores, marks, winner)


def has_two_rates(outcome: MethodResult) -> bool:
    return min(grid_of(outcome).scores.shape) > 1


def rate_heatmaps(ranking: Ranking, outcomes: list[MethodResult]) -> style.Plot:
    outcomes, note = drawable(ranking, outcomes)
    rule, grids = outcomes[0].select_by, [grid_of(outcome) for outcome in outcomes]
    as_powers = _are_half_powers([r for g in grids for r in (*g.client_rates, *g.server_rates)])
    figure, panels, rows = _panels([one.method.name for one in outcomes], grids, as_powers)
    low, high, extend = _scale(grids, rule.sign)
    is_wide = rule.sign < 0 and low > 0 and high > 5 * low
    norm = (colors.LogNorm if is_wide else colors.Normalize)(low, high)
    palette = matplotlib.colormaps["viridis" if rule.sign > 0 else "viridis_r"]
    for axes, grid in zip(panels, grids, strict=True):
        mesh = _draw(axes, grid, palette, norm, rule.is_share)
        _label_ticks(axes, grid, as_powers)
    bar = figure.colorbar(mesh, ax=panels, extend=extend, aspect=18 * rows, pad=0.02)
    bar.set_label(ranking.heading(rule))
    bar.outline.set_visible(False)
    if is_wide:
        style.label_logarithms(bar.ax.yaxis, high / low)
    add_key(figure, "□", {mark for grid in grids for mark in grid.marks.values()})
    caption = of_the_scores(ranking, rule)
    if any(set(outcome.method.axes) - set(RATES) for outcome in outcomes):
        caption += " A cell shows the best of the settings that share its two rates."
    return style.finished(figure, "rates", caption + note)


def _panels(
    names: list[str], grids: list[RateGrid], as_powers: bool
) -> tuple[Figure, list[Axes], int]:
    """A figure, its titled panels, and how many rows they take. Long titles make it taller."""
    columns = 2 if len(names) == 4 else min(len(names), 3)
    rows = math.ceil(len(names) / columns)
    width = (style.COLUMN_WIDTH, 5.0, style.PAGE_WIDTH)[columns - 1]
    titles = [style.wrapped(name, (width - 0.8) / columns - 0.4, 8) for name in names]
    further_lines = max(title.count("\n") for title in titles)
    tallest = max(len(grid.server_rates) for grid in grids)
    row_height = 0.45 + 0.135 * further_lines + min(max(0.24 * tallest, 1.15), 1.5)
    figure = style.new_figure(width, 0.3 + rows * row_height)
    panels = [figure.add_subplot(rows, columns, i + 1) for i in range(len(names))]
    rate = "LR (log₁₀)" if as_powers else "learning rate"
    for i, (axes, title) in enumerate(zip(panels, titles, strict=True)):
        axes.set_title(title, pad=3)
        axes.set_xlabel(f"Client {rate}" if i + columns >= len(panels) else "")
        axes.set_ylabel("" if i % columns else f"Server {rate}")
    figure.align_ylabels(panels)
    return figure, panels, rows


def _scale(grids: list[RateGrid], sign: int) -> tuple[float, float, str]:
    """One scale for all panels. Cells below every panel's first quartile share one colour."""
    panels = [found for grid in grids if len(found := grid.scores[np.isfinite(grid.scores)])]
    if not panels:
        return 0, 1, "neither"
    scores, levels = np.concatenate(panels), (0.25, 1) if sign > 0 else (0, 0.75)
    ranges = np.array([np.quantile(panel, levels, method="nearest") for panel in panels])
    low, high = ranges.min(), ranges.max()
    if low == high:
        low, high = scores.min(), scores.max()
    if low == high:
        low, high = low - 0.5, high + 0.5
    extend = "min" if scores.min() < low else "max" if scores.max() > high else "neither"
    return low, high, extend


def _draw(
    axes: Axes, grid: RateGrid, palette: colors.Colormap, norm: colors.Normalize, is_share: bool
) -> QuadMesh:
    most = max(grid.scores.shape)
    shades = np.ma.masked_invalid(grid.scores)
    mesh = axes.pcolormesh(shades, cmap=palette, norm=norm, edgecolors="white", lw=0.4)
    size = 7 if len(grid.client_rates) <= 4 else 5.5 if len(grid.client_rates) <= 7 else 4.5

    def write(place: tuple[int, ...], text: str, colour: str, size: float) -> None:
        x, y = place[1] + 0.5, place[0] + 0.5
        axes.text(x, y, text, color=colour, size=size, ha="center", va="center", in_layout=False)

    for place, mark in grid.marks.items():
        axes.add_artist(Rectangle(place[::-1], 1, 1, fc="0.92", ec="white", lw=0.4))
        write(place, mark, "#B00020" if mark == "×" else "0.35", size + 2 * (mark == "×"))
    for place, score in np.ndenumerate(grid.scores):
        if np.isfinite(score) and most <= _MOST_ANNOTATED:
            red, green, blue, _ = palette(norm(score))
            is_light = 0.3 * red + 0.59 * green + 0.11 * blue > 0.5
            write(place, _number(score, is_share), "black" if is_light else "white", size)
    if grid.winner:
        frame = Rectangle(grid.winner[::-1], 1, 1, fill=False, ec="black", lw=1.1, clip_on=False)
        frame.set(zorder=3, path_effects=[patheffects.withStroke(linewidth=2.6, foreground="w")])
        axes.add_artist(frame)
    axes.spines[:].set_visible(False)
    return mesh


def _are_half_powers(rates: list[float]) -> bool:
    """Whether exponents are shorter than the rates, as -1.5 is than 0.0316."""
    if min(rates) <= 0:
        return False
    doubled = 2 * np.log10(rates)
    return bool(
        np.allclose(doubled, doubled.round(), rtol=0, atol=2e-3) and any(doubled.round() % 2)
    )


def _label_ticks(axes: Axes, grid: RateGrid, as_powers: bool) -> None:
    def label(rate: float) -> str:
        return (
            f"{round(2 * math.log10(rate)) / 2:g}".replace("-", "−") if as_powers else brief(rate)
        )

    for axis, rates in ((axes.xaxis, grid.client_rates), (axes.yaxis, grid.server_rates)):
        ticks = range(0, len(rates), math.ceil(len(rates) / _MOST_ANNOTATED))
        axis.set_ticks([i + 0.5 for i in ticks], [label(rates[i]) for i in ticks])
    axes.tick_params(length=0, pad=2, labelsize=7 if max(grid.scores.shape) <= 5 else 6)
    if len(grid.client_rates) > (7 if as_powers else 4):
        for text in axes.get_xticklabels():
            text.set(rotation=45, ha="right", rotation_mode="anchor")


def _number(score: float, is_share: bool) -> str:
    if is_share:
        return f"{score:.1f}"
    if 0.001 <= abs(score) < 1000:
        text = f"{score:.3f}" if abs(score) < 1 else f"{score:#.3g}".removesuffix(".")
        return text.replace("0.", ".", 1) if abs(score) < 1 else text
    return f"{score:.0e}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")
