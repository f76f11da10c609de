"""Finds a table's header among its first rows, and rows that only seem to be examples."""

import itertools
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedopt.data.spelling import key_of
from fedopt.data.tables.columns import Origin, RowIndex, Table, as_mask
from fedopt.errors import InputError

SAMPLE_ROWS = 200
_TOTALS = re.compile(r"(?i)((grand |sub)?totals?|sum|summe|gesamt|average|mean):?")
_NUMBER = re.compile(r"[-+−]?[\d.,]*\d\.?([eE][-+]?\d+)?")
_NO_VALUE = ("", "?", "na", "n/a", "nan", "null", "inf", "infinity")
_PADDING = ' \t\xa0"\ufeff'


class HeaderScore(NamedTuple):
    """How well a row would serve as the header. A title has fewer names, and data has numbers."""

    matches: int
    size: int


def score_of(row: Sequence[str], expected: Collection[str]) -> HeaderScore | None:
    """None for a row that has too few cells. `expected` holds the keys of the names wanted."""
    names = [cell for cell in map(str.strip, row) if cell]
    if len(names) < 2:
        return None
    if matches := len(set(expected).intersection(map(key_of, names))):
        return HeaderScore(matches, max(place for place, cell in enumerate(row, 1) if cell.strip()))
    return HeaderScore(0, sum(bool(re.search(r"[^\W\d]", name)) for name in names))


def names_in(row: Sequence[str], has_header: bool) -> list[str]:
    """The columns' names, given the first row. Without a header they are 1, 2, ..."""
    if not has_header:
        return [str(number) for number in range(1, len(row) + 1)]
    names = [name.lstrip("\ufeff").strip() for name in row]
    while names[1:] and not names[-1]:
        names.pop()
    return names


def blank(cells: pa.ChunkedArray) -> np.ndarray:
    return as_mask(pc.equal(pc.binary_length(pc.utf8_trim_whitespace(cells)), 0))


def _blank_rows(cells: Sequence[pa.ChunkedArray]) -> np.ndarray:
    rows = np.flatnonzero(blank(cells[0]))
    for column in cells[1:]:
        if not len(rows):
            break
        rows = rows[blank(column.take(rows))]
    return rows


def table_below(
    header_row: int | None,
    origin: Origin,
    form: str,
    names: Sequence[str],
    cells: Sequence[pa.ChunkedArray],
    rows: np.ndarray,
) -> Table:
    """The cells under a header, less blank rows, and blank columns that have no name."""
    kept = [place for place, name in enumerate(names) if name or not blank(cells[place]).all()]
    names, cells = [names[place] for place in kept], [cells[place] for place in kept]
    empty = _blank_rows(cells)
    if len(empty) == len(rows):
        raise no_rows(origin.path, header_row)
    form += f", header in row {header_row}" if header_row else f", no header, from row {rows[0]}"
    places = RowIndex.within(origin, rows)
    table = Table(Path(origin.path), names, cells, places, form, header_row=header_row)
    table = table.without(empty) if len(empty) else table
    _refuse_totals(table)
    return table


def no_rows(path: Path | str, header_row: int | None) -> InputError:
    below = f" below row {header_row}, which seems its header" if header_row else ""
    return InputError(f"{path} has no rows{below}.")


def _refuse_totals(table: Table) -> None:
    """A spreadsheet's row of sums looks like one more example."""
    column = next(column for column in table.cells if column[-1].as_py().strip())
    word = column[-1].as_py()
    if _TOTALS.fullmatch(word.strip()) and pc.sum(pc.equal(column, word)).as_py() == 1:
        raise InputError(
            f"In {table.path}, the last row, {table.rows[-1]}, begins with {word!r}, so it "
            "seems to sum up the others. Delete it; or, if it is an example, move it up."
        )


def _equal(cells: pa.ChunkedArray, name: str) -> np.ndarray:
    return as_mask(pc.equal(pc.utf8_lower(pc.utf8_trim(cells, _PADDING)), name.lower()))


def repeats(table: Table) -> np.ndarray:
    """The places of the rows that repeat the header, as in files that were joined end to end."""
    named = [(cells, name) for cells, name in zip(table.cells, table.names, strict=True) if name]
    rows = np.arange(len(table) if table.header_row else 0)
    for cells, name in named:
        if not len(rows):
            return rows
        rows = rows[_equal(cells if len(rows) == len(table) else cells.take(rows), name)]
    # Where every name is also an ordinary value of its column, such a row is an example.
    words = ((cells, name) for cells, name in named if not _NUMBER.fullmatch(name))
    is_foreign = any(_equal(cells, name).sum() == len(rows) for cells, name in words)
    return rows if is_foreign else rows[:0]


def _shape(number: str) -> str:
    """00.0 for 42.0 and for -17.25."""
    return re.sub(r"\d", "0", re.sub(r"(?<=[.,])\d+", "0", number)).lstrip("-+−")


def _count_up(names: Sequence[str]) -> bool:
    """As years, wavelengths and pandas' own names for columns do."""
    numbers = [float(name) for name in names if re.fullmatch(r"\d+(\.\d+)?", name)]
    steps = {after - before for before, after in itertools.pairwise(numbers)}
    is_index = steps == {1} and numbers[0] <= 1 and all(name.isdigit() for name in names if name)
    return is_index or (len(numbers) > 5 and (min(steps) > 0 or max(steps) < 0))


def is_data(table: Table, wanted: Collection[str]) -> bool:
    """Whether the supposed header looks like one more example: most names could be cells."""
    if table.header_row is None:
        return False
    keys, alike = set(map(key_of, wanted)), 0
    for name, cells in zip(table.names, table.cells, strict=True):
        top = [text.strip() for text in cells[:SAMPLE_ROWS].to_pylist()]
        filled = [text for text in top if text.lower() not in _NO_VALUE]
        numbers = [text for text in filled if _NUMBER.fullmatch(text)]
        if name.lower() in _NO_VALUE:
            alike += name in top
        elif _NUMBER.fullmatch(name):
            alike += _shape(name) in set(map(_shape, numbers))
        elif _equal(cells, name).any():
            alike += 1
        elif 2 * len(numbers) > len(filled) or key_of(name) in keys:
            return False
    return 2 * alike > len(table.names) and not _count_up(table.names)
