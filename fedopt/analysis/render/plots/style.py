"""What all figures share: type, sizes and the legend."""

from __future__ import annotations

import contextlib
import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import matplotlib.style
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path

from fedopt.analysis.compare.outcome import MethodResult
from fedopt.analysis.compare.ranking import Ranking
from fedopt.analysis.render.words import one_line, with_note

COLUMN_WIDTH, PAGE_WIDTH = 3.25, 6.75
"""In inches, as are all lengths here."""
_PLOT_HEIGHT = 2.15
_LEGEND_KEY_WIDTH = 0.39
"""Of the line before a name, and the gaps around it."""
_MOST_LINES = 6

_STYLE: dict[str, Any] = {
    "font.size": 8,
    "axes.titlesize": 8,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "legend.fontsize": 7,
    "legend.frameon": False,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "xtick.major.size": 2.5,
    "ytick.major.size": 2.5,
    "grid.color": "0.9",
    "grid.linewidth": 0.5,
    # Publishers refuse the default Type 3 fonts.
    "pdf.fonttype": 42,
    # A dollar sign in a name is text.
    "text.parse_math": False,
}


class PaperFigure(Figure):
    """Keeps its style when a user saves it, and shows in a notebook without pyplot."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with paper_style():
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        png = io.BytesIO()
        self.savefig(png, format="png", dpi=150)
        return png.getvalue()


@dataclass(frozen=True)
class Plot:
    name: str
    caption: str
    width: float
    png: bytes
    pdf: bytes
    figure: Figure | None


@contextlib.contextmanager
def paper_style() -> Iterator[None]:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def new_figure(width: float, height: float) -> Figure:
    return PaperFigure((width, height), layout="constrained")


def with_legend(names: Sequence[str], looks: Sequence[Look]) -> tuple[Figure, Axes]:
    """A plot of one column's width. The figure grows with its legend, so the plot never shrinks."""
    figure = new_figure(COLUMN_WIDTH, _PLOT_HEIGHT)
    names = [wrapped(name, COLUMN_WIDTH - _LEGEND_KEY_WIDTH - 0.1, 7) for name in names]
    entry = max(text_width(name, 7) for name in names) + _LEGEND_KEY_WIDTH
    legend = figure.legend(
        [Line2D([], [], **look.of_a_line()) for look in looks],
        ["-"] * len(names),
        loc="outside upper center",
        ncols=max(min(int(COLUMN_WIDTH / entry), 3, len(names)), 1),
        columnspacing=1.2,
    )
    # Given as a label, a name that starts with an underscore would be left out.
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(name)
    figure.set_figheight(_PLOT_HEIGHT + legend.get_window_extent().height / figure.dpi)
    axes = figure.subplots()
    axes.grid(True)
    return figure, axes


def legend_name(method: str, remark: str | None) -> str:
    """A name is cut short before its remark is."""
    return with_note(method if len(method) <= 120 else f"{method[:119]}…", remark or "")


def finished(figure: Figure, name: str, caption: str) -> Plot:
    png, pdf = io.BytesIO(), io.BytesIO()
    # Laid out once, here. With a layout engine, saving would draw each file twice.
    ConstrainedLayoutEngine().execute(figure)
    figure.set_layout_engine(None)
    figure.savefig(png, format="png", dpi=300)
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Plot(name, caption, figure.get_figwidth(), png.getvalue(), pdf.getvalue(), figure)


def label_logarithms(axis: Axis, ratio: float) -> None:
    """Plain numbers on a logarithmic axis whose ends are in this ratio."""
    axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if ratio < 1000 else (1,)))
    axis.set_major_formatter(ticker.FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_locator(ticker.NullLocator())


def text_width(text: str, points: float) -> float:
    font, measure = FontProperties(size=points), text_to_path.get_text_width_height_descent
    return max(measure(line, font, ismath=False)[0] for line in text.split("\n")) / 72


def wrapped(name: str, width: float, points: float) -> str:
    """The name on as many lines as it takes to stay within the width, in type of this size."""
    text = name = one_line(name)
    letters = len(name)
    while letters > 4 and (excess := text_width(text, points) / width) > 1:
        letters = max(min(letters - 1, int(letters / excess)), 4)
        text = textwrap.fill(name, letters, max_lines=_MOST_LINES, placeholder="…")
    return text


def axis_label(text: str) -> str:
    return wrapped(text, _PLOT_HEIGHT - 0.35, 8)


# Okabe and Ito's colours less the yellow, which colour-blind readers can tell apart, and five more.
_COLOURS = (
    *("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#333333"),
    *("#882255", "#999933", "#6A3DB8", "#8C510A", "#999999"),
)
_MARKERS = "os^DvPX<>*pd"
_FIRST_DASHED = 7
MOST_METHODS = len(_COLOURS)


class Look(NamedTuple):
    colour: str
    marker: str
    line: str

    def of_a_line(self, **changes: Any) -> dict[str, Any]:
        """Arguments for matplotlib's lines."""
        size = 4.5 if self.marker in "*PX" else 3.2
        line = {"color": self.colour, "linestyle": self.line, "linewidth": 1}
        return line | {"marker": self.marker, "markersize": size, "markeredgewidth": 0.3} | changes


class Looks:
    def __init__(self, methods: Sequence[str]) -> None:
        self._places = {name: place for place, name in enumerate(methods[:MOST_METHODS])}

    def among(self, names: Sequence[str]) -> list[Look]:
        """A report's first twelve methods always look the same. Others take what is left."""
        taken = {self._places.get(name) for name in names}
        free = (place for place in range(MOST_METHODS) if place not in taken)
        places = [self._places[name] if name in self._places else next(free) for name in names]
        return [Look(_COLOURS[i], _MARKERS[i], "-" if i < _FIRST_DASHED else "--") for i in places]

    def of(self, outcomes: Sequence[MethodResult]) -> list[Look]:
        return self.among([outcome.method.name for outcome in outcomes])


def drawable(ranking: Ranking, outcomes: list[MethodResult]) -> tuple[list[MethodResult], str]:
    """As many methods as one figure can tell apart, and a sentence if that is not all."""

    def rank(outcome: MethodResult) -> float:
        return math.inf if math.isnan(outcome.result) else -ranking.metric.sign * outcome.result

    best = sorted(outcomes, key=rank)[:MOST_METHODS]
    return [outcome for outcome in outcomes if outcome in best], omission_note(len(outcomes))


def omission_note(methods: int) -> str:
    if methods <= MOST_METHODS:
        return ""
    return f" Only the best {MOST_METHODS} of {methods} methods are drawn."
