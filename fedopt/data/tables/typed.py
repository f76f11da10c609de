"""Tables whose cells have types: Parquet, DataFrames, spreadsheets, JSON and ARFF.

Parquet's and DataFrames' numbers stay numbers. In the other formats a column may mix types, so its
cells pass through text.
"""

import dataclasses
import itertools
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from fedopt.data.io.archives import decompressed
from fedopt.data.io.kinds import content_of, damaged, opened, text_of
from fedopt.data.io.leaf import without_repeats
from fedopt.data.spelling import key_of, shown
from fedopt.data.tables import headers
from fedopt.data.tables.columns import Origin, RowIndex, Table, check_size, nested
from fedopt.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

MOST_BYTES = 2**30
"""Of JSON or ARFF, whose cells are all Python objects for a while."""
_LARGEST_EXACT = 2**53
_ARFF_TYPE = re.compile(
    r"""(?im)^(@attribute (?:'.*?'|".*?"|\S+)[ \t]+)(integer|date\b.*)[ \t]*$"""
)


def text_in(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer() and abs(value) < _LARGEST_EXACT:
        return str(int(value))
    return str(value)


def _texts(values: Iterable[object]) -> pa.ChunkedArray:
    texts = [text_in(value) for value in values]
    try:
        return pa.chunked_array([texts], pa.large_string())
    except UnicodeError:  # Half an emoji, as in a text that was cut off.
        return pa.chunked_array([[t.encode(errors="replace") for t in texts]], pa.large_string())


def _has_no_text(values: Iterable[object]) -> bool:
    return not any(value and isinstance(value, str) for value in values)


def _of_arrow(path: str, form: str, names: Sequence[str], cells: Sequence[Any]) -> Table:
    if not cells or not len(cells[0]):
        raise headers.no_rows(path, None)
    names = [name.strip() for name in names]
    types = {name: column.type for name, column in zip(names, cells, strict=True)}
    categorical = [name for name, kind in types.items() if pa.types.is_dictionary(kind)]
    typed = frozenset(
        name
        for name, kind in types.items()
        if pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    )
    places = RowIndex.within(Origin(path), np.arange(1, len(cells[0]) + 1))
    return Table(Path(path), names, cells, places, form, categorical, typed)


def _of_values(path: Path, form: str, columns: Mapping[str, Sequence[object]]) -> Table:
    table = _of_arrow(str(path), form, list(columns), list(map(_texts, columns.values())))
    typed = frozenset(name.strip() for name, values in columns.items() if _has_no_text(values))
    return dataclasses.replace(table, typed=typed)


def parquet(path: Path, unread: Collection[str] = ()) -> Table:
    """The columns `unread` are left empty."""
    import pyarrow.parquet as pq

    try:
        with decompressed(path).open("rb") as source:
            file = pq.ParquetFile(source)
            check_size(path, file.metadata.num_rows, file.metadata.num_columns)
            wanted = [name for name in file.schema_arrow.names if name not in unread]
            table = file.read(wanted if unread else None, use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise damaged(path, str(error).strip()) from error
    # pandas saves an index that has no name under one of its own making.
    names = ["" if name == "__index_level_0__" else name for name in table.column_names]
    empty = [pa.chunked_array([pa.nulls(file.metadata.num_rows)]) for _ in unread]
    return _of_arrow(str(path), "Parquet", [*unread, *names], [*empty, *table.columns])


def frame(data: "pd.DataFrame") -> Table:
    """The columns, and the levels of the index that have a name of their own."""
    import pandas as pd

    if not isinstance(data, pd.DataFrame):
        raise InputError(f"A table must be a pandas DataFrame, not a {type(data).__name__}.")
    check_size("the DataFrame", *data.shape)
    levels = [name for name in data.index.names if name is not None and name not in data.columns]
    columns = [*((name, data.index.get_level_values(name)) for name in levels), *data.items()]

    def cells(values: Any) -> pa.ChunkedArray:
        # As texts, since Arrow cannot spell intervals, and Parquet keeps no other categories.
        if isinstance(values.dtype, pd.CategoricalDtype):
            codes, names = values.array.codes, _texts(values.dtype.categories.tolist()).chunk(0)
            return pa.chunked_array([pa.DictionaryArray.from_arrays(codes, names, codes < 0)])
        try:
            array = pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError, UnicodeError):  # Its types are mixed.
            return _texts(np.where(pd.isna(values), None, values))
        return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])

    names = [str(name) for name, _ in columns]
    return _of_arrow("the DataFrame", "pandas", names, [cells(values) for _, values in columns])


def as_parquet(data: "pd.DataFrame") -> bytes:
    """A file that `parquet` reads as `frame` reads the data."""
    import pyarrow.parquet as pq

    table, file = frame(data), pa.BufferOutputStream()
    table.named_columns()
    try:
        pq.write_table(pa.table(list(table.cells), list(table.names)), file)
    except pa.ArrowException as error:
        raise InputError(f"The DataFrame has a column that is no table's: {error}.") from error
    return file.getvalue().to_pybytes()


class Workbook(NamedTuple):
    grids: dict[str, list[list[Any]]]
    """The rows of each sheet that has any. An error, such as #DIV/0!, is an empty cell."""
    hidden: list[str]


def workbook(path: Path) -> Workbook:
    import python_calamine

    try:
        with opened(path) as file, python_calamine.load_workbook(file) as book:
            grids = {}
            for name in book.sheet_names:
                sheet = book.get_sheet_by_name(name)
                check_size(path, *(sheet.end or (0, 0)))
                if rows := sheet.to_python(skip_empty_area=False):
                    grids[name] = rows
            visible = python_calamine.SheetVisibleEnum.Visible
            hidden = [sheet.name for sheet in book.sheets_metadata if sheet.visible != visible]
    except python_calamine.CalamineError as error:
        raise InputError(
            f"{path} is no spreadsheet, or is damaged or has a password ({error}). Save it as CSV."
        ) from error
    return Workbook(grids, [name for name in hidden if name in grids])


def has_name(rows: Sequence[Sequence[Any]], name: str) -> bool:
    """Whether a row near a sheet's top could be a header with this name in it."""
    top = rows[: headers.SAMPLE_ROWS]
    scores = (headers.score_of(list(map(text_in, row)), [key_of(name)]) for row in top)
    return any(score and score.matches for score in scores)


def sheet(
    where: str, rows: Sequence[Sequence[Any]], expected: Collection[str], has_header: bool
) -> Table:
    keys = set(map(key_of, expected))
    top = [list(map(text_in, row)) for row in rows[: headers.SAMPLE_ROWS]]
    scores = {n: score for n, row in enumerate(top) if (score := headers.score_of(row, keys))}
    if not scores:
        raise InputError(f"{where} is not a table: no row near its top has two cells.")
    start = max(scores, key=scores.__getitem__) if has_header else min(scores)
    names = headers.names_in(top[start], has_header)
    names += [""] * (len(top[start]) - len(names))
    header_row, first = (start + 1, start + 1) if has_header else (None, start)
    if first == len(rows):
        raise headers.no_rows(where, header_row)
    columns = list(zip(*rows[first:], strict=True))
    numbers = np.arange(first, len(rows)) + 1
    cells = list(map(_texts, columns))
    table = headers.table_below(header_row, Origin(where), "spreadsheet", names, cells, numbers)
    typed = frozenset(itertools.compress(names, map(_has_no_text, columns)))
    return dataclasses.replace(table, typed=typed)


def _json_rows(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    is_list = text.lstrip().startswith("[")
    for number, line in enumerate([text] if is_list else re.split("\r\n?|\n", text), 1):
        if not line.strip():
            continue
        try:
            value = json.loads(line, object_pairs_hook=without_repeats)
        except (ValueError, RecursionError) as error:
            cause = error if is_list else f"line {number}: {getattr(error, 'msg', error)}"
            raise InputError(
                f"{path} is cut short or is no table in JSON ({cause}). "
                "Write one object on each line, or one list of objects."
            ) from error
        yield from enumerate(value, 1) if is_list else [(number, value)]


def json_lines(path: Path) -> Table:
    """An object on each line, or one list of objects. A key that a row lacks is an empty cell."""
    text, encoding = text_of(path, content_of(path, MOST_BYTES))
    columns: dict[str, list[object]] = {}
    numbers: list[int] = []
    for number, row in _json_rows(path, text):
        if not isinstance(row, dict):
            raise InputError(f"In {path}, row {number} is no JSON object.")
        if new := [name for name in row if name not in columns]:
            check_size(path, len(numbers) + 1, len(columns) + len(new))
            columns |= {name: [None] * len(numbers) for name in new}
        for name, values in columns.items():
            values.append(row.get(name))
        numbers.append(number)
        check_size(path, len(numbers), len(columns))
    table = _of_values(path, f"{encoding}, JSON", columns)
    # Lists and objects must be refused if they are used, and not pass for categories.
    cells = [
        nested(values) if any(isinstance(value, list | dict) for value in values) else texts
        for texts, values in zip(table.cells, columns.values(), strict=True)
    ]
    places = RowIndex.within(Origin(str(path)), np.array(numbers))
    return dataclasses.replace(table, cells=cells, places=places)


def arff(path: Path) -> Table:
    import arff as liac_arff

    text, encoding = text_of(path, content_of(path, MOST_BYTES))
    # The library knows no tab after a keyword and no dates, and would cut 1.5 to an `integer`.
    text = re.sub(r"(?m)^[ \t]*(@\w+)[ \t]+", r"\1 ", re.sub("\r\n?", "\n", text))
    text = _ARFF_TYPE.sub(lambda m: m[1] + ("string" if m[2][0] in "dD" else "real"), text)
    lines = text.split("\n")
    width = sum(line[:10].lower() == "@attribute" for line in lines)
    check_size(path, len(lines) - width, width)
    try:
        content = liac_arff.load(lines)
    except liac_arff.ArffException as error:
        cause = shown(error.message.replace("%d", str(error.line)), 200)
        raise InputError(f"{path} is cut short or is not valid ARFF: {cause}") from error
    except (ValueError, LookupError) as error:
        raise InputError(f"{path} is cut short or is not valid ARFF ({error}).") from error
    attributes = content["attributes"]
    names = [name for name, _ in attributes]
    columns = dict(zip(names, zip(*content["data"], strict=True), strict=False))
    nominal = [name.strip() for name, kind in attributes if isinstance(kind, list)]
    table = _of_values(path, f"{encoding}, ARFF", columns)
    return dataclasses.replace(table, declared_categorical=nominal)
