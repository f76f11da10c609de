"""Gives a run's CSV files their types, even after a trip through a spreadsheet."""

import contextlib
import csv
import dataclasses
import io
import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedopt.analysis.load.dialects import Columns
from fedopt.data.io import kinds
from fedopt.data.spelling import key_of
from fedopt.data.tables import delimited
from fedopt.data.tables.columns import SEMICOLONS, Column, Table
from fedopt.data.tables.numbers import ColumnProfile, missing, usual_decimal
from fedopt.errors import InputError
from fedopt.records.tables import from_text

LARGEST_FILE = 512 * 2**20
"""In bytes, unpacked."""

_PLAIN_HEADER = re.compile(rb",?[a-z][\w/@.-]*(,[a-z][\w/@.-]*)*\r?\n")
_INFINITE = r"(?i:[-+]?inf(inity)?)"
_FREE_TEXT = ("experiment_name", "root_output_dir", "data_path", "initial_weights")
_TRUTHS = {
    **dict.fromkeys(("true", "wahr", "vrai", "verdadero"), True),
    **dict.fromkeys(("false", "falsch", "faux", "falso"), False),
}


def read_numbers(
    path: Path, key: str, wanted: Callable[[str], bool], *, is_closed: bool = True
) -> Columns:
    """The column `key`, which every row must fill, and the wanted ones, with NaN for no value.

    A last line that its writer has not finished is left out.
    """
    content = _content(path)
    if header := _PLAIN_HEADER.match(content):
        end = content.rfind(b"\n") + 1
        if not is_closed or content.count(b",", end) < header[0].count(b","):
            content = content[:end]
        names = [name for name in header[0].decode().strip().split(",") if name]
        names = [name for name in names if name == key or wanted(name)]
        if key in names and len(set(names)) == len(names):
            columns = delimited.plain_numbers(content, names)
            if columns and not np.isnan(columns[key]).any():
                return columns
    return _as_edited(path, content, key, wanted)


def _content(path: Path) -> bytes:
    if not path.is_file():
        raise InputError(f"{path} is not a plain file.")
    return kinds.content_of(path, LARGEST_FILE)


def _require_text(path: Path) -> None:
    if (kind := kinds.kind_of(path)) is kinds.Kind.LFS_POINTER:
        raise kinds.not_fetched(path)
    if kind is not kinds.Kind.TEXT:
        raise InputError(f"{path} is {kind.value}, where CSV text was expected.")


def _as_edited(path: Path, content: bytes, key: str, wanted: Callable[[str], bool]) -> Columns:
    _require_text(path)
    table = delimited.parse(path, content, [key, key.replace("_", " ")])
    columns = {}
    for written in table.names:
        # A user's own metric may have capitals, but never a split.
        name = written if re.fullmatch(r"[a-z_]+/[!-~]+", written) else key_of(written)
        name = re.sub(r"\s*/\s*", "/", name).replace(" ", "_")
        if name in columns:
            raise InputError(f"{path} has two columns called {name}. Remove one.")
        if name == key or wanted(name):
            columns[name] = table.column(written)
    if key not in columns:
        raise InputError(f"{path} has no column {key}.")
    return as_numbers(table, columns, key)


def as_numbers(table: Table, columns: Mapping[str, Column], key: str) -> Columns:
    """Some of a table's columns, with NaN for no value. Every row must fill the column `key`."""
    if (blank := missing(columns[key])).any():
        raise InputError(f"{columns[key].first(blank)}. Fill the cell, or remove the row.")
    profiles = {name: ColumnProfile(_without_percent(column)) for name, column in columns.items()}
    likelier = "comma" if SEMICOLONS in table.places.by_style() else "point"
    decimal = usual_decimal(profiles.values()) or likelier
    return {name: _numbers(columns[name], profiles[name], decimal) for name in columns}


def _without_percent(column: Column) -> Column:
    return dataclasses.replace(
        column, distinct=pc.replace_substring_regex(column.texts, r"(\d)\pZ?%$", r"\1e-2")
    )


def _numbers(column: Column, profile: ColumnProfile, decimal: str) -> np.ndarray:
    """Unlike a data set's numbers, a diverged run's may be huge or infinite."""
    present = profile.fits[decimal] | column.matching(_INFINITE)
    if (odd := ~present & ~missing(column)).any():
        raise InputError(
            f"{column.first(odd)}, which is no number with a decimal {decimal}. Correct the cell."
        )
    values = np.full(len(present), np.nan)
    texts = profile.column.texts.filter(pa.array(present)).to_pylist()
    values[present] = [float(_ungrouped(text, decimal)) for text in texts]
    return values[column.codes]


def _ungrouped(number: str, decimal: str) -> str:
    digits = re.sub(rf"[{',' if decimal == 'point' else '.'}'’\s]", "", number)
    return digits.replace(",", ".").replace("−", "-")


def _named_cells(path: Path, rows: list[list[str]]) -> dict[str, str]:
    cells: dict[str, str] = {}
    is_past_title = False
    for number, row in enumerate(rows, 1):
        name, value, *rest = [*(cell.strip() for cell in row), "", ""]
        is_setting = name.isidentifier() and len(row) > 1
        if (
            (is_setting and any(rest))
            or name in cells
            or (is_past_title and value and not is_setting)
        ):
            raise InputError(f"In {path}, row {number} is not one new name and its value.")
        if is_setting:
            cells[name] = value
        is_past_title |= is_setting or (name, value) == ("", "0")
    if not cells:
        raise InputError(f"{path} holds no settings, such as `total_rounds,200`.")
    return cells


def read_settings(path: Path) -> dict[str, Any]:
    """`hparams.csv`, which has a name and a value on each line, and no header to find it by."""
    _require_text(path)
    content, _ = delimited.as_utf8(path, _content(path))
    lines = io.StringIO(content.decode()).readlines()
    try:
        rows = list(delimited.split(lines, delimited.delimiter_of(lines) or ","))
    except csv.Error as error:
        raise InputError(f"{path} cannot be read: {error}.") from error
    cells = _named_cells(path, rows)
    has_points = any(re.fullmatch(r"0\.\d+", cell) for cell in cells.values())
    has_commas = any(re.fullmatch(r"0,\d+", cell) for cell in cells.values())
    decimal = "comma" if has_commas and not has_points else "point"
    return {
        name: from_text(cell) if name in _FREE_TEXT and cell else _typed(cell, decimal)
        for name, cell in cells.items()
    }


def _typed(cell: str, decimal: str) -> Any:
    if not cell or cell.lower() in _TRUTHS:
        return _TRUTHS.get(cell.lower())
    point, group = (r"\.", ",") if decimal == "point" else (",", r"\.")
    if re.fullmatch(rf"[-+]?(\d+|[1-9]\d?\d?({group}\d{{3}})+)({point}\d*)?([eE][-+]?\d+)?", cell):
        digits = _ungrouped(cell, decimal)
        return int(digits) if re.fullmatch(r"[-+]?\d{1,19}", digits) else float(digits)
    if cell.startswith("["):
        with contextlib.suppress(ValueError):
            return json.loads(cell)
    return from_text(cell)
