"""The curves of a single run."""

from typing import TYPE_CHECKING

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fedopt import metrics
from fedopt.analysis.plots.style import COLUMN_WIDTH, axis_label, new_figure, paper_style

if TYPE_CHECKING:
    import pandas as pd

_COLOURS = {"train": "#E69F00", "eval": "#0072B2"}
_MOST_PANELS = 2
_MOST_MARKED_POINTS = 15


def run_curves(rows: "pd.DataFrame") -> Figure | None:
    """The loss and the main metric, in training and in evaluation."""
    evaluated = [column.removeprefix("eval/") for column in rows if column.startswith("eval/")]
    names = sorted(
        filter(metrics.direction, evaluated), key=lambda n: (n != "loss", n != "accuracy")
    )
    if not (names := names[:_MOST_PANELS]):
        return None
    with paper_style():
        figure = new_figure(COLUMN_WIDTH * len(names), 2.15)
        for name, axes in zip(names, figure.subplots(1, len(names), squeeze=False)[0], strict=True):
            for split, colour in _COLOURS.items():
                if (column := f"{split}/{name}") in rows:
                    points = rows[["round_num", column]].dropna().to_numpy().T
                    marker = "o" if points.shape[1] <= _MOST_MARKED_POINTS else None
                    axes.plot(*points, color=colour, label=split, marker=marker, ms=2.5, lw=1)
            axes.set(xlabel="Round", ylabel=axis_label(name.replace("_", " ").capitalize()))
            axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
            axes.grid(True)
            axes.legend()
    return figure
