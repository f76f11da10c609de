"""Gives each column its part: client, label, number or category. Says what it decided."""

from collections.abc import Collection, Mapping

import numpy as np

from fedopt.data.spelling import key_of, shown, some_of
from fedopt.data.tables.column_reader import ColumnReader, code_columns
from fedopt.data.tables.columns import Table
from fedopt.data.tables.grouping import grouping_of, heading
from fedopt.data.tables.numbers import Marks, Survey
from fedopt.data.tables.rows import SPLITS, Plan, Rows, Schema
from fedopt.errors import FlagError, InputError

MOST_INPUTS = 100_000


def _labelled(table: Table, label: str, has_label: np.ndarray, warnings: list[str]) -> np.ndarray:
    if not has_label.any():
        raise InputError(f"In {table.path}, column {shown(label)} holds no labels.")
    if not has_label.all():
        first = int(has_label.argmin())
        where = f" of {table.places.path(first)}" if len(table.places.origins) > 1 else ""
        warnings.append(
            f"{(~has_label).sum():,} of the {len(table):,} rows have no label and are left out; "
            f"the first is row {table.rows[first]}{where}."
        )
    return has_label


def _untrained(arrays: Mapping[str, np.ndarray], class_names: list[str]) -> list[str]:
    """A warning, if the data's own splits keep a class from training."""
    if "splits" not in arrays or not class_names:
        return []
    trained = arrays["y"][arrays["splits"] == SPLITS.index("train")]
    absent = [class_names[y] for y in np.setdiff1d(arrays["y"], trained)]
    return [f"These classes have no training row: {some_of(absent)}."] if absent else []


def side_by_side(columns: Collection[np.ndarray], dtype: type, kept: np.ndarray) -> np.ndarray:
    matrix: np.ndarray = np.empty((kept.sum(), len(columns)), dtype)
    for place, values in enumerate(columns):
        matrix[:, place] = values[kept]
    return matrix


def interpret(table: Table, plan: Plan) -> Rows:
    """The table as examples."""
    grouping = grouping_of(table, plan.layout)
    label = table.name_for("tabular_label_column", plan.label)
    dropped = table.names_for("tabular_drop_columns", plan.dropped)
    as_written = table.names_for("tabular_categorical_columns", plan.categorical)
    if clash := dropped & {label, *grouping.notes, *as_written}:
        raise FlagError("tabular_drop_columns", f"names {shown(min(clash))}, which is in use.")
    if plan.regression and label in as_written:
        raise FlagError("tabular_categorical_columns", "names the label, but this is a regression.")
    declared = as_written | set(table.declared_categorical)
    # Sorted, so that the order of the file's columns does not change the result.
    used = set(table.named_columns()) - dropped - grouping.notes.keys()
    surveys = {
        name: Survey(table.column(name))
        for name in sorted(used, key=lambda name: (key_of(name), name))
    }
    telling = {name: survey for name, survey in surveys.items() if name not in declared}
    codes = code_columns(table, telling, plan.decimal)
    codes -= {label} if plan.regression else set()
    telling = {name: survey for name, survey in telling.items() if name not in codes}
    marks = Marks(table, telling, plan.decimal)
    reader = ColumnReader(table.path, marks, as_written, declared, codes)
    reader.notes = dict.fromkeys(dropped, "left out") | {"": "left out: it has no name"}
    reader.notes |= grouping.notes

    class_names: list[str] = []
    if plan.regression:
        y = reader.target(surveys.pop(label))
    else:
        y, class_names = reader.classes(surveys.pop(label))
    number_columns, category_columns = {}, {}
    for name, survey in surveys.items():
        if reader.is_numeric(survey):
            number_columns[name] = reader.number_feature(survey)
        elif (values := reader.category_feature(survey)) is not None:
            category_columns[name] = values
    kept = _labelled(table, label, ~np.isnan(y) if plan.regression else y >= 0, reader.warnings)
    arrays = {
        "numbers": side_by_side(number_columns.values(), np.float64, kept),
        "categories": side_by_side(category_columns.values(), np.int32, kept),
        "y": y[kept],
        **{name: values[kept] for name, values in grouping.arrays.items()},
    }
    inputs = arrays["numbers"].shape[1] + (arrays["categories"].max(0) + 1).sum()
    if not 0 < inputs <= MOST_INPUTS:
        raise InputError(
            f"{table.path} gives {inputs:,} inputs beside the label and the client; "
            f"a model needs from 1 to {MOST_INPUTS:,}."
        )
    width = max(len(shown(name)) for name in table.names)
    lines = [f"  {shown(name):{width}}  {reader.notes[name]}" for name in table.names]
    account = "\n".join([*heading(table, grouping), *lines])
    warnings = [*grouping.warnings, *reader.warnings, *_untrained(arrays, class_names)]
    schema = Schema(list(number_columns), reader.vocabularies, sorted(as_written), sorted(declared))
    return Rows(arrays, grouping.client_ids, class_names, account, warnings, schema)
