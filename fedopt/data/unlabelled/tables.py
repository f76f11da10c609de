"""Reads a table whose rows are to be predicted: it needs the model's columns, and no others."""

import csv
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fedopt.data.io.kinds import Kind, content_of, kind_of
from fedopt.data.spelling import key_of
from fedopt.data.tables import reading
from fedopt.data.tables.rows import Layout, Source
from fedopt.errors import InputError

if TYPE_CHECKING:
    from fedopt.data.tables.columns import Table

_log = logging.getLogger(__name__)

_NAMES_ITS_COLUMNS = (Kind.PARQUET, Kind.JSON, Kind.ARFF)


class UnlabelledTable(NamedTuple):
    """A table, each row's client if that is told, and columns that say where each came from."""

    table: "Table"
    clients: Sequence[str] | None
    origins: dict[str, Sequence[str]]

    def texts(self, name: str) -> np.ndarray:
        """A column's cells as they are written."""
        return np.array(self.table.texts(self.table.input_name(name)).to_pylist(), object)

    def column_to_keep(self, name: str) -> list[str]:
        return self.table.texts(self.table.name_for("keep_columns", name)).to_pylist()


def read(source: Source, layout: Layout) -> UnlabelledTable:
    """The table at a path or in a DataFrame.

    It must have the columns `layout.inputs`, and may have `layout.client`.
    """
    kind = kind_of(source) if isinstance(source, Path) and not source.is_dir() else None
    if not isinstance(source, Path) or kind in _NAMES_ITS_COLUMNS:
        layout = layout._replace(header=None)
    if kind is not Kind.SPREADSHEET:
        layout = layout._replace(sheet=None)
    table = lone_column(source, layout) if kind is Kind.TEXT else None
    if table is None:
        as_it_is = layout._replace(client=None, task="", skips_files=True, splits_copies=True)
        table, warnings = reading.gathered(source, as_it_is)
        for warning in warnings:
            _log.warning("%s", warning)
    return of_table(table, layout)


def of_table(table: "Table", layout: Layout) -> UnlabelledTable:
    table.named_columns()
    _warn_of_gaps(table)
    origins: dict[str, Sequence[str]] = {}
    if len(table.places.origins) > 1:
        origins["file"] = [table.places.path(row) for row in range(len(table))]
    return UnlabelledTable(table, _clients(table, layout), origins)


def lone_column(path: Path, layout: Layout) -> "Table | None":
    """A file with nothing but the model's one column, which could never be a table to train on."""
    import pyarrow as pa

    from fedopt.data.tables import delimited, headers
    from fedopt.data.tables.columns import Origin

    if len(layout.inputs) != 1 or layout.header is False:
        return None
    content, form = delimited.as_utf8(path, content_of(path, delimited.MOST_BYTES))
    if key_of(content.partition(b"\n")[0].decode().strip(' "')) != key_of(layout.inputs[0]):
        return None
    # With a delimiter that no text holds, a comma is part of its cell whether quoted or not.
    lines = (f"{line}\n" for line in content.decode().split("\n"))
    try:
        _, *cells = ("".join(row) for row in delimited.split(lines, "\x1f", strict=True))
    except csv.Error as error:
        raise InputError(f"{path} is cut short or has a stray quotation mark ({error}).") from error
    column, numbers = pa.chunked_array([cells], pa.string()), np.arange(len(cells)) + 2
    return headers.table_below(1, Origin(str(path)), form, layout.inputs, [column], numbers)


def _warn_of_gaps(table: "Table") -> None:
    is_gap = (np.diff(table.rows) > 1) & (np.diff(table.places.sources) == 0)
    if table.header_row is not None and is_gap.any():
        row = int(is_gap.argmax())
        _log.warning(
            "In %s, row %d holds no example. Such rows get no prediction.",
            *(table.places.path(row), table.rows[row] + 1),
        )


def _clients(table: "Table", layout: Layout) -> Sequence[str] | None:
    """By the client column, if it is there; else by the names of a folder's tables."""
    from fedopt.data.tables.grouping import grouping_of

    if layout.client is None:
        grouping = grouping_of(table, Layout({}))
        ids = np.array(grouping.client_ids, object)
        return ids[grouping.arrays["owners"]].tolist() if len(ids) else None
    if key_of(layout.client) not in map(key_of, table.names):
        return None
    column = table.column(table.input_name(layout.client))
    return np.array(column.composed(), object)[column.codes].tolist()
