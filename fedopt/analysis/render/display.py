"""How a notebook shows one run."""

import base64
import html
import io

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fedopt import metrics
from fedopt.analysis.render.plots.style import COLUMN_WIDTH, axis_label, new_figure, paper_style
from fedopt.errors import InputError
from fedopt.records.result import StoredResult

_COLOURS = {"train": "#E69F00", "eval": "#0072B2"}
_MOST_PANELS = 2
_MOST_MARKED_POINTS = 15


def result_html(result: StoredResult) -> str:
    """Its state, its test results and its curves."""
    state = f"{result.status} at round {result.round_num}"
    notes = [f"{state} ({result.reason})" if result.reason else state]
    try:
        rows = result.metrics
    except InputError as error:
        return _paragraph(result.name, [*notes, str(error)])
    for column in (f"test/{name}" for name in _tested(list(rows))):
        notes.append(f"{column} {rows[column].iloc[-1]:.4g}")
    text, figure = _paragraph(result.name, notes), run_curves(rows)
    if figure is None:
        return text
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=200)
    source = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    width = round(figure.get_figwidth() * 110)
    return f'{text}<img alt="The metrics by round" width="{width}" src="{source}">'


def _tested(columns: list[str]) -> list[str]:
    """The test's metrics that also have a curve, which leaves out their spread over clients."""
    names = (column.removeprefix("test/") for column in columns if column.startswith("test/"))
    return [name for name in names if f"eval/{name}" in columns and metrics.direction(name)]


def _paragraph(name: str, notes: list[str]) -> str:
    text = f"<b>{html.escape(name)}</b>: {html.escape(', '.join(notes))}"
    # These classes keep a notebook from reading a name's dollar signs as mathematics.
    return f'<p class="tex2jax_ignore mathjax_ignore">{text}</p>'


def run_curves(rows: pd.DataFrame) -> Figure | None:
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
