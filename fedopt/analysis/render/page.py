"""`index.html`: the whole report in one file that needs nothing else."""

import base64
import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jinja2

import fedopt
from fedopt.analysis.compare.contents import ReportContents
from fedopt.analysis.compare.measures import Measure
from fedopt.analysis.compare.ranking import Ranking
from fedopt.analysis.load.runs import Run
from fedopt.analysis.render.commands import command_of
from fedopt.analysis.render.words import brief, counted, is_number
from fedopt.analysis.sweeps import RATE_HEADINGS, RATES


class Cell(NamedTuple):
    text: str
    number: float | None = None
    """What it sorts by, in a column of numbers."""


def _setting(value: Any) -> Cell:
    return Cell("" if value is None else brief(value), value if is_number(value) else None)


def _figure(ranking: Ranking, measure: Measure, run: Run) -> Cell:
    value = measure.final(run, ranking.window)
    if not math.isfinite(value) or run.status == "diverged":
        return Cell("")
    return Cell(f"{value * 100:.2f}" if measure.is_share else f"{value:#.4g}", value)


def _runs(ranking: Ranking) -> dict[str, Any]:
    tuned = {axis: None for outcome in ranking.outcomes for axis in outcome.method.axes}
    others = [axis for axis in tuned if axis not in (*RATES, "total_rounds")]
    others += ranking.scenario.replicates
    measures = dict.fromkeys([*(outcome.select_by for outcome in ranking.outcomes), ranking.metric])
    rows = []
    for outcome in ranking.outcomes:
        for candidate in outcome.method.candidates:
            for run in candidate.runs:
                settings = run.settings | candidate.settings
                values = [run.seed, run.length, *map(settings.get, [*RATES, *others])]
                cells = [Cell(outcome.method.name), Cell(run.status), *map(_setting, values)]
                cells += [_figure(ranking, measure, run) for measure in measures]
                cells.append(Cell(run.name))
                rows.append({"run": run, "cells": cells, "won": run in outcome.runs})
    header = ["Method", "Status", "Seed", "Rounds", *RATE_HEADINGS.values(), *others]
    return {"header": [*header, *map(ranking.heading, measures), "Run"], "rows": rows}


def _commands(ranking: Ranking) -> Iterator[dict[str, Any]]:
    for outcome in ranking.outcomes:
        if outcome.runs:
            lines = list(filter(None, map(command_of, outcome.runs)))
            seeds = counted(len(outcome.runs), "seed")
            first = outcome.runs[0]
            folder = first.folder if lines or first.model else None
            yield {"method": outcome.method.name, "seeds": seeds, "lines": lines, "folder": folder}


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fedopt.analysis", "templates"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return environment


def as_html(contents: ReportContents) -> str:
    template = _templates().get_template("page.html")
    return template.render(
        contents=contents, version=fedopt.__version__, runs_of=_runs, commands_of=_commands
    )


def as_notebook_html(contents: ReportContents) -> str:
    """The main tables and plots, without styles or scripts that would reach the whole notebook."""
    return _templates().get_template("notebook.html").render(contents=contents)
