"""How a notebook shows one run."""

import base64
import html
import io

from fedopt import metrics
from fedopt.analysis.plots.one_run import run_curves
from fedopt.errors import InputError
from fedopt.records.result import Result


def result_html(result: Result) -> str:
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
