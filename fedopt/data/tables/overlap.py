"""Tells whether one table's rows are those of others over again."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fedopt.data.spelling import key_of
from fedopt.data.tables import numbers, roles
from fedopt.data.tables.columns import Column, Table

_NEEDLESS_ZEROS = r"^([-+]?\d+)(?:\.0*|(\.\d*[1-9])0*)$"


def shared_columns(tables: Sequence[Table]) -> set[str]:
    """The keys of the named columns that all the tables have, and that can be spelt."""
    keys = ({key_of(name) for name in t.names if name and t.holds_text(name)} for t in tables)
    return set.intersection(*keys)


def _stacked(tables: Sequence[Table], key: str) -> Column:
    names = (next(name for name in table.names if key_of(name) == key) for table in tables)
    chunks = [c for t, name in zip(tables, names, strict=True) for c in t.texts(name).chunks]
    cells = pa.chunked_array(chunks, pa.large_string())
    return Column.of(key, cells, tables[0].places)


def _cell_keys(column: Column) -> np.ndarray:
    """The same however a format spells a value: 2.5 and 2,50; True and true; NA and nothing."""
    texts = pc.replace_substring(pc.utf8_lower(column.texts), ",", ".")
    texts = pc.replace_substring_regex(texts, _NEEDLESS_ZEROS, r"\1\2")
    keys = pd.util.hash_array(texts.to_numpy(zero_copy_only=False), categorize=False)
    keys[numbers.missing(column)] = 0
    return keys[column.codes]


def _is_id(column: Column, tables: Sequence[Table]) -> bool:
    if not column.matching(r"\d{1,15}").all():
        return False
    values = column.texts.cast(pa.float64()).to_numpy()[column.codes]
    sources = np.repeat(np.arange(len(tables)), list(map(len, tables)))
    return roles.is_id_number("", values, sources)


def row_keys(
    tables: Sequence[Table], columns: Collection[str], skips_ids: bool = False
) -> list[np.ndarray]:
    """For each table, a number for each row's cells in the columns with these keys.

    `skips_ids` passes over the columns that count the rows, as each table may count anew.
    """
    sizes = list(map(len, tables))
    keys, ids = np.zeros((2, sum(sizes)), np.uint64)
    for key in sorted(columns):
        column = _stacked(tables, key)
        if skips_ids and _is_id(column, tables):
            ids = pd.util.hash_array(ids ^ _cell_keys(column))
        else:
            keys = pd.util.hash_array(keys ^ _cell_keys(column))
    pieces = np.split(keys, np.cumsum(sizes)[:-1])
    longest = max(pieces, key=len)
    if 2 * len(np.unique(longest)) > len(longest):
        return pieces
    # Without its ids, one row cannot be told from another.
    return np.split(keys ^ ids, np.cumsum(sizes)[:-1])
