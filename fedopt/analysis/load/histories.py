"""Other tools' results: CSV files with a round column, whose paths name the method and the seed."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fedopt.analysis.load import conventions, headings, paths, sheets
from fedopt.analysis.load.dialects import Columns
from fedopt.analysis.load.headings import Hints, NoHistory
from fedopt.analysis.load.runs import Run, in_order
from fedopt.analysis.render.words import listed, shown
from fedopt.data.spelling import word_of
from fedopt.data.tables import delimited
from fedopt.data.tables.columns import Column, Table
from fedopt.errors import InputError
from fedopt.flags.table import flag_table
from fedopt.metrics import is_share

MOST_RUNS_IN_A_FILE = 10_000

_METHOD_COLUMNS = ("method", "algorithm", "strategy")
_SEED_COLUMNS = ("seed", "run", "trial")
_USUAL_NAMES = ("round", "rounds", "round_num", "epoch", "epochs", "step")
"""They tell the header from a title above it."""


@dataclasses.dataclass(frozen=True)
class _Sheet:
    table: Table
    counter: str
    """The name of the column of rounds."""
    numbers: Columns
    """That column and the metrics, under the file's own names."""
    with_signs: frozenset[str]
    """The columns whose cells have a percent sign, and so are shares by now."""


def read(name: str, path: Path, parts: Sequence[str], hints: Hints) -> list[Run]:
    """One run, or one for each method and seed that the file's rows and columns name."""
    table = delimited.read(path, [*filter(None, [hints.round_column]), *_USUAL_NAMES])
    counter = headings.round_column(path, table.names, hints)
    methods = headings.by_method([one for one in table.names if one != counter], hints)
    if not methods:
        raise NoHistory(
            f"{path} has no metric, such as `test_accuracy`. {headings.columns_found(table.names)} "
            "Name one with --metric=max:COLUMN or --metric=min:COLUMN."
        )
    sheet = _sheet(table, counter, [one for own in methods.values() for one in own])
    settings = paths.settings_of(parts) | paths.seed_of(name)
    runs = []
    for cells, rows in _rows_by_run(sheet.table, hints.compared).items():
        for heading, metrics in methods.items():
            stated = dict(cells)
            named = [stated.pop("method", ""), paths.method_of(heading)]
            label = "/".join(filter(None, named)) or paths.method_of(name) or name
            full_name = "/".join(filter(None, [name, *(shown(cell) for _, cell in cells), heading]))
            own_rows = _while_it_lasts(sheet, rows, metrics) if len(methods) > 1 else rows
            if own_rows:
                runs.append(run := _run(full_name, sheet, own_rows, metrics))
                run.settings, run.labels = settings | stated | paths.seed_of(heading), (label,)
    if not runs:
        raise InputError(f"{path} has no figures below its header.")
    return runs


def _sheet(table: Table, counter: str, metrics: Sequence[str]) -> _Sheet:
    for name in metrics:
        if table.names.count(name) > 1:
            raise InputError(f"{table.path} has two columns called {name}. Remove one.")
    names = [counter, *metrics]
    # Lightning logs the learning rate in rows of its own, which have no epoch.
    blank = [column.matching("")[column.codes] for column in map(table.column, names)]
    table = table.without(np.flatnonzero(np.all(blank, axis=0)))
    columns = {name: table.column(name) for name in names}
    signs = frozenset(name for name in metrics if columns[name].matching(".*%").any())
    return _Sheet(table, counter, sheets.as_numbers(table, columns, counter), signs)


def _while_it_lasts(sheet: _Sheet, rows: list[int], metrics: Mapping[str, str]) -> list[int]:
    """Beside a longer run, a run's cells are empty once it is over."""
    rounds = sheet.numbers[sheet.counter][rows]
    columns = map(sheet.table.column, metrics)
    is_filled = np.any([~column.matching("")[column.codes[rows]] for column in columns], axis=0)
    return np.array(rows)[rounds <= rounds[is_filled].max(initial=-np.inf)].tolist()


def _rows_by_run(table: Table, compared: str | None) -> dict[tuple, list[int]]:
    """The rows that share their method, seed, task and value of the compared flag."""
    names = {headings.key(name): name for name in table.names}
    choices = {"method": _METHOD_COLUMNS, "seed": _SEED_COLUMNS, "task": ("task",)}
    choices |= {compared: (headings.key(compared),)} if compared else {}
    values = {}
    for setting, keys in choices.items():
        if key := next((key for key in keys if key in names), None):
            column = table.column(names[key])
            if (blank := column.matching("")).any() and setting != compared:
                raise InputError(f"{column.first(blank)}. Fill the cell, or remove the row.")
            # Runs with names may be of different methods, and must not be averaged as seeds.
            if setting == "seed" and (named := ~column.matching(r"\d+([.,]0*)?")).any():
                raise InputError(
                    f"{column.first(named)}, which is no seed. If the column names methods, call "
                    "it `method`."
                )
            values[setting] = _values_of(column, setting)
    rows = defaultdict(list)
    for row in range(len(table.rows)):
        cells = ((setting, column[row]) for setting, column in values.items())
        rows[tuple(cell for cell in cells if cell[1] != "")].append(row)
    if len(rows) > MOST_RUNS_IN_A_FILE:
        raise InputError(f"{table.path} holds more than {MOST_RUNS_IN_A_FILE:,} runs.")
    return rows


def _values_of(column: Column, setting: str) -> list[Any]:
    """Each row's value. Spellings of one word, as a table's labels have them, take the first."""
    spellings: dict[str, str] = {}
    values = [spellings.setdefault(word_of(text), text) for text in column.texts.to_pylist()]
    if flag := flag_table().get(setting):
        values = [text and paths.typed(flag.spec, text) for text in values]
    return [values[code] for code in column.codes]


def _run(name: str, sheet: _Sheet, rows: list[int], metrics: Mapping[str, str]) -> Run:
    path = sheet.table.path
    sources = headings.standard_columns(path, list(metrics.values()))
    written = {metric: heading for heading, metric in metrics.items()}
    own = _merged(sheet, rows, list(metrics))
    own = in_order(path, own, sheet.counter, allow_gaps=True)
    rounds = own[sheet.counter].astype(np.int64)
    columns = {column: own[written[metric]] for column, metric in sources.items()}
    status, reason = "diverged", "its loss ends blank or not finite"
    if not conventions.ends_without_a_loss(rounds, columns):
        status, reason = "done", ""
        # Rounds after its last figure say nothing, and the figure must not pass for theirs.
        filled = np.flatnonzero(~np.isnan(list(columns.values())).all(axis=0))
        if not len(filled):
            raise InputError(f"{path} has no figure of {name} in {listed(metrics)}.")
        end = filled[-1] + 1
        rounds, columns = rounds[:end], {column: one[:end] for column, one in columns.items()}
    run = Run(name, path.parent, status, {}, rounds, columns, (), reason, is_imported=True)
    run.file, run.counted_by = path, sheet.counter
    run.data = {"eval_split": _eval_split(sources)}
    # A test in every round is also the learning curve.
    for column in list(sources) if run.data["eval_split"] == "test" else ():
        if column.startswith("test/") and np.isfinite(columns[column]).sum() > 1:
            curve = column.replace("test/", "eval/", 1)
            columns[curve], sources[curve] = columns[column], sources[column]
    for column, metric in sources.items():
        if is_share(column) and written[metric] not in sheet.with_signs:
            if headings.says_percent(metric):
                columns[column] = columns[column] / 100
            else:
                run.without_unit += (column,)
    run.columns = tuple(columns)
    return run


def _merged(sheet: _Sheet, rows: list[int], names: Sequence[str]) -> Columns:
    """One row for each round. Some loggers write training and evaluation on a row each."""
    rounds, places = np.unique(sheet.numbers[sheet.counter][rows], return_inverse=True)
    merged = {sheet.counter: rounds}
    for name in names:
        values = sheet.numbers[name][rows]
        at, values = places[~np.isnan(values)], values[~np.isnan(values)]
        merged[name] = np.full(len(rounds), np.nan)
        merged[name][at] = values
        if (lost := merged[name][at] != values).any():
            raise InputError(
                f"{sheet.table.path} has {sheet.counter} {rounds[at[lost.argmax()]]:g} twice, with "
                f"different values of {name}. {headings.columns_found(sheet.table.names)} If "
                "another counts the rounds, name it with --round_column. If the rows are of "
                "several runs, tell them apart in a column `method` or `seed`."
            )
    return merged


def _eval_split(sources: Mapping[str, str]) -> str | None:
    """What `eval/*` was measured on, as far as the file's names for those columns tell."""
    evaluated = [name for column, name in sources.items() if column.startswith("eval/")]
    if not evaluated:
        return "test"
    return "validation" if all(map(headings.says_validation, evaluated)) else None
