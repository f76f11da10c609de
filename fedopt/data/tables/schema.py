"""Gives each column its part: client, label, number or category. Says what it decided."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from fedopt.data import copies
from fedopt.data.holdout import TIME
from fedopt.data.spelling import key_of, shown
from fedopt.data.tables import roles
from fedopt.data.tables.column_reader import ColumnReader, code_columns
from fedopt.data.tables.columns import Table, flag_for
from fedopt.data.tables.grouping import grouping_of, heading
from fedopt.data.tables.numbers import ColumnProfile, NumberReader
from fedopt.data.tables.rows import LABEL, Plan, Rows, Schema, for_training, untrained
from fedopt.errors import FlagError, InputError

MOST_INPUTS = 100_000
EVERY_COLUMN = "*"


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


def side_by_side(columns: Collection[np.ndarray], dtype: type, kept: np.ndarray) -> np.ndarray:
    matrix: np.ndarray = np.empty((kept.sum(), len(columns)), dtype)
    for place, values in enumerate(columns):
        matrix[:, place] = values[kept]
    return matrix


class _Named(NamedTuple):
    """The columns that the flags name, as the table spells them."""

    label: str
    time: str | None
    dropped: set[str]
    as_written: set[str]
    kept: set[str]
    candidates: set[str]
    """All that have no other part, and so may be inputs."""


def _named(table: Table, plan: Plan) -> _Named:
    parts = {flag: table.name_for(flag, name) for flag, name in plan.layout.required.items()}
    label, taken = parts[LABEL], set(parts.values())
    dropped = table.names_for("tabular_drop_columns", plan.layout.dropped)
    as_written = table.names_for("tabular_categorical_columns", plan.categorical)
    kept = table.names_for("tabular_keep_columns", [n for n in plan.kept if n != EVERY_COLUMN])
    if clash := dropped & (taken | as_written | kept):
        raise FlagError("tabular_drop_columns", f"names {shown(min(clash))}, which is in use.")
    if clash := kept & taken:
        raise FlagError(
            "tabular_keep_columns", f"names {shown(min(clash))}, which another flag has."
        )
    if plan.regression and label in as_written:
        raise FlagError("tabular_categorical_columns", "names the label, but this is a regression.")
    candidates = set(table.named_columns()) - dropped - taken
    kept |= candidates if EVERY_COLUMN in plan.kept else as_written
    return _Named(label, parts.get("tabular_time_column"), dropped, as_written, kept, candidates)


def _reader(
    table: Table, plan: Plan, named: _Named, profiles: Mapping[str, ColumnProfile]
) -> ColumnReader:
    declared = named.as_written | set(table.declared_categorical)
    telling = {name: profile for name, profile in profiles.items() if name not in declared}
    codes = code_columns(table, telling, plan.decimal) - (
        {named.label} if plan.regression else set()
    )
    plain = {name: profile for name, profile in telling.items() if name not in codes}
    number_reader = NumberReader(table, plain, plan.decimal, table.typed, "tabular_decimal")
    # A row that was copied with its id must not make that look like a measurement.
    inputs = [profile.column.codes for name, profile in profiles.items() if name != named.label]
    groups = copies.of_columns([*inputs, profiles[named.label].column.codes])
    originals = groups == copies.ALONE
    originals[np.unique(groups, return_index=True)[1]] = True
    return ColumnReader(
        table.path, number_reader, named.as_written, declared, codes, named.kept, originals
    )


def _inputs(
    reader: ColumnReader, profiles: Mapping[str, ColumnProfile]
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The columns of numbers, and those of categories."""
    numbers: dict[str, np.ndarray] = {}
    categories: dict[str, np.ndarray] = {}
    for name, profile in profiles.items():
        is_numeric = reader.is_numeric(profile)
        values = reader.number_feature(profile) if is_numeric else reader.category_feature(profile)
        if values is not None:
            (numbers if is_numeric else categories)[name] = values
    return numbers, categories


def _check_width(table: Table, arrays: Mapping[str, np.ndarray], ids: Collection[str]) -> None:
    inputs = arrays["numbers"].shape[1] + (arrays["categories"].max(0) + 1).sum()
    if not 0 < inputs <= MOST_INPUTS:
        advice = ""
        if ids and not inputs:
            flag = flag_for("tabular_keep_columns", min(ids))
            advice = f" Column {shown(min(ids))} looks like an id; if it is an input, add {flag}."
        raise InputError(
            f"{table.path} gives {inputs:,} inputs beside the label and the client; "
            f"a model needs from 1 to {MOST_INPUTS:,}.{advice}"
        )


def _copies(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    """Among the rows that may yet be held out. The same values at another time are a new row."""
    groups = np.full(len(arrays["y"]), copies.ALONE, np.int32)
    rows = for_training(arrays)
    moments = [arrays[TIME]] if TIME in arrays else []
    columns = [*arrays["numbers"].T, *arrays["categories"].T, *moments, arrays["y"]]
    groups[rows] = copies.of_columns([column[rows] for column in columns])
    return groups


def interpret(table: Table, plan: Plan) -> Rows:
    """The table as examples."""
    named = _named(table, plan)
    split_like = roles.split_columns(table, named.candidates - named.kept)
    drops = " ".join(flag_for("tabular_drop_columns", name) for name in split_like)
    way_out = f"Or leave out what is no split, with {drops}; --tabular_keep_columns makes an input."
    grouping = grouping_of(table, roles.with_split(table, plan.layout, split_like, way_out))
    # Sorted, so that the order of the file's columns does not change the result.
    used = sorted({named.label, *named.candidates} - {*split_like}, key=lambda n: (key_of(n), n))
    profiles = {name: ColumnProfile(table.column(name)) for name in used}
    reader = _reader(table, plan, named, profiles)
    reader.notes = dict.fromkeys(named.dropped, "left out") | {"": "left out: it has no name"}
    reader.notes |= dict.fromkeys(split_like, "left out: it tells a split") | grouping.notes
    if named.time is not None:
        from fedopt.data.tables import times

        grouping.arrays[TIME] = times.ranks(
            ColumnProfile(table.column(named.time)), reader.number_reader
        )
        reader.notes[named.time] = "time: what is held out of a client is its latest rows"

    label = profiles.pop(named.label)
    y, class_names = (reader.target(label), []) if plan.regression else reader.classes(label)
    numbers, categories = _inputs(reader, profiles)
    has_label = ~np.isnan(y) if plan.regression else y >= 0
    kept = _labelled(table, named.label, has_label, reader.warnings)
    arrays = {
        "numbers": side_by_side(numbers.values(), np.float64, kept),
        "categories": side_by_side(categories.values(), np.int32, kept),
        "y": y[kept],
        **{name: values[kept] for name, values in grouping.arrays.items()},
    }
    _check_width(table, arrays, reader.ids)
    width = max(len(shown(name)) for name in table.names)
    lines = [f"  {shown(name):{width}}  {reader.notes[name]}" for name in table.names]
    if not plan.layout.splits_copies and ((groups := _copies(arrays)) != copies.ALONE).any():
        arrays[copies.COPY_GROUP] = groups
        lines.append(copies.account(groups))
    account = "\n".join([*heading(table, grouping), *lines])
    warnings = [*grouping.warnings, *reader.warnings, *untrained(arrays, class_names)]
    others = sorted(set(table.names) - {named.label, *numbers, *categories})
    schema = Schema(
        list(numbers),
        reader.vocabularies,
        sorted(named.as_written),
        sorted(reader.declared),
        others,
    )
    return Rows(arrays, grouping.client_ids, class_names, account, warnings, schema)
