"""Tells whether one table's rows are those of others over again."""

from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from fedopt.data.spelling import key_of
from fedopt.data.tables.columns import Table

_NEEDLESS_ZEROS = r"^([-+]?\d+)(?:\.0*|(\.\d*[1-9])0*)$"


def row_keys(table: Table, columns: Collection[str]) -> np.ndarray:
    """A number for each row's cells in the columns with these keys. 2 and 2.0 are the same."""
    keys = np.zeros(len(table), np.uint64)
    for name in sorted(table.names, key=key_of):
        if key_of(name) in columns and table.holds_text(name):
            column = table.column(name)
            texts = pc.replace_substring_regex(column.texts, _NEEDLESS_ZEROS, r"\1\2")
            cells = pd.util.hash_array(texts.to_numpy(zero_copy_only=False), categorize=False)
            keys = pd.util.hash_array(keys ^ cells[column.codes])
    return keys
