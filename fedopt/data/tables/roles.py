"""Recognises the columns that describe a row and not its example: an id, and the split."""

import dataclasses
import re
from collections.abc import Collection

import numpy as np

from fedopt.data.io.splits import UNSPLIT, is_split, split_of
from fedopt.data.spelling import shown, some_of, word_of
from fedopt.data.tables.columns import Column, Table
from fedopt.data.tables.rows import Layout
from fedopt.errors import InputError

_FEW_ROWS = 20
_FEW_WORDS = 20
_MOST_ROWS_OF_AN_ID = 10
_ID_NAME = re.compile(r"(^|[\W_])(?i:id)$|[a-z](Id|ID)$|^(?i:id)[\W_]")
_MANY_REPEATS = 7
"""Where chance would repeat this many values, it repeats none once in a thousand tables."""


def is_id_text(codes: np.ndarray) -> bool:
    """Whether most rows have a value of their own. -1 is missing."""
    return len(np.unique(codes[codes >= 0])) > max(_FEW_ROWS, len(codes) / 2)


def is_repeated_id(name: str, values: np.ndarray) -> bool:
    """Whether it is named like an id, and each value has only a few rows, as a patient has."""
    distinct = len(np.unique(values)) if _ID_NAME.search(name) else 0
    return distinct > max(_FEW_ROWS, len(values) / _MOST_ROWS_OF_AN_ID)


def is_id_number(name: str, values: np.ndarray, sources: np.ndarray) -> bool:
    """Whether whole numbers count the rows, perhaps anew in each of the tables `sources`."""
    known = ~np.isnan(values)
    if known.sum() <= max(_FEW_ROWS, len(values) / 2) or (np.floor(values) < values).any():
        return False
    if _ID_NAME.search(name) and len(np.unique(values[known])) > len(values) / 2:
        return True
    values, sources = values[known], sources[known]
    tables = np.split(values, np.flatnonzero(np.diff(sources)) + 1)
    return _counts_rows([values]) or _counts_rows(tables)


def _counts_rows(tables: Collection[np.ndarray]) -> bool:
    """Measurements that lie so close together would repeat, and would not come in order."""
    if any(len(np.unique(values)) < len(values) for values in tables):
        return False
    dense = [v for v in tables if len(v) > _FEW_ROWS and np.ptp(v) < 10 * len(v)]
    expected = sum(len(v) * (len(v) - 1) / 2 / (np.ptp(v) + 1) for v in dense)
    return expected > _MANY_REPEATS or any((np.diff(values) > 0).all() for values in dense)


def _splits_named(column: Column) -> list[str]:
    words = map(word_of, column.texts.to_pylist())
    return [split_of(word) if is_split(word) else UNSPLIT for word in words]


def _tells_splits(column: Column) -> bool:
    """`train` and another split, which together fill most of its cells that are not empty."""
    if len(column.texts) > _FEW_WORDS:
        return False
    splits, counts = np.array(_splits_named(column)), column.counts
    fills_most = 2 * counts[splits != UNSPLIT].sum() > counts[~column.matching("")].sum()
    return bool(fills_most and "train" in splits and set(splits) - {"train", UNSPLIT})


def split_columns(table: Table, names: Collection[str]) -> list[str]:
    """Those of the columns that tell each row's split."""
    plain = (name for name in table.names if name in names and table.holds_text(name))
    # The first rows rule out most columns, and spare a pass over them.
    top = dataclasses.replace(table, cells=[cells[:1000] for cells in table.cells])
    short = (name for name in plain if len(top.column(name).distinct) <= _FEW_WORDS)
    return [name for name in short if _tells_splits(table.column(name))]


def with_split(table: Table, layout: Layout, found: Collection[str], way_out: str) -> Layout:
    """Obeys the split column that was `found`. `way_out` says how to have it ignored."""
    if layout.split is not None or not found:
        return layout
    flag = f"--{layout.task}_split_column"
    if len(found) > 1:
        raise InputError(
            f"In {table.path}, each of the columns {some_of(list(found))} seems to tell the rows' "
            f"splits. Choose one with {flag}. {way_out}"
        )
    column = table.column(*found)
    splits = np.array(_splits_named(column))
    if (splits == UNSPLIT).any():
        raise InputError(
            f"{column.first(splits == UNSPLIT)}, though its other cells tell the rows' splits. "
            f"Write train, validation or test in each. {way_out}"
        )
    by_file = np.array([origin.split for origin in table.places.origins])[table.places.sources]
    if by_file[0] == UNSPLIT:
        return layout._replace(split=column.name)
    if (differs := by_file != splits[column.codes]).any():
        row = int(differs.argmax())
        raise InputError(
            f"{table.places.where(row)} is for "
            f"{splits[column.codes[row]]} by column {shown(column.name)}, but for {by_file[row]} "
            f"by the file's name. To go by the column, join the tables into one. {way_out}"
        )
    return layout
