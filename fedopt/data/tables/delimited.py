"""CSV as people and spreadsheets write it: any common delimiter and encoding, and a title above.

PyArrow parses the rows. It cannot find a header, takes a quote after a space for text, and lets a
stray quote swallow the rows after it, so Python's `csv` sees to those three.
"""

import collections
import csv
import io
import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from fedopt.data.io.kinds import content_of, text_of
from fedopt.data.spelling import key_of, shown
from fedopt.data.tables import headers
from fedopt.data.tables.columns import SEMICOLONS, Origin, Table, check_size
from fedopt.errors import InputError

MOST_BYTES = 4 * 2**30
_DELIMITERS = {",": "commas", ";": SEMICOLONS, "\t": "tabs", "|": "bars", " ": "spaces"}
_MOST_ROW_BYTES = 2**22
_QUOTED = rb'"[^"]*(?:""[^"]*)*"'
_QUOTED_LINE = re.compile(rb"(%b)[,;\t]*" % _QUOTED)


def as_utf8(path: Path, content: bytes) -> tuple[bytes, str]:
    """The content in UTF-8 with Unix's line ends, and the name of the encoding that it had."""
    text, encoding = text_of(path, content)
    content = text.encode()
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return content.rstrip(b"\x1a"), encoding  # DOS ends a file with that mark.


def split(lines: Iterable[str], delimiter: str, strict: bool = False) -> Any:
    """A `csv.reader` of the lines."""
    csv.field_size_limit(max(csv.field_size_limit(), _MOST_ROW_BYTES))
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _too_long(path: Path) -> InputError:
    return InputError(f"{path} has a row of over {_MOST_ROW_BYTES // 2**20} MiB, the limit.")


def _sample(path: Path, content: bytes) -> list[str]:
    lines = list(itertools.islice(io.BytesIO(content), headers.SAMPLE_ROWS))
    if sum(map(len, lines)) > _MOST_ROW_BYTES and max(map(len, lines)) >= _MOST_ROW_BYTES:
        raise _too_long(path)
    return [line.decode() for line in lines]


def _row_at(sample: Sequence[str], line: int, delimiter: str) -> list[str]:
    text = sample[line]
    if delimiter == " ":
        return next(split([" ".join(text.removeprefix("#").split())], " "), [])
    # A name may have a line break inside its quotes.
    try:
        return next(split(sample[line:] if text.count('"') % 2 else [text], delimiter), [])
    except csv.Error:
        return []


def delimiter_of(sample: Sequence[str]) -> str | None:
    """The mark that divides the most lines into equally many cells."""

    def agreeing(delimiter: str) -> int:
        widths = (len(_row_at(sample, line, delimiter)) for line in range(len(sample)))
        return max(collections.Counter(w for w in widths if w > 1).values(), default=0)

    # Decimal commas divide lines evenly too, and so do spaces inside cells.
    counts = {delimiter: agreeing(delimiter) for delimiter in "\t;|,"}
    best, spaced = max(counts, key=counts.__getitem__), agreeing(" ")
    return " " if spaced > max(2 * counts[best], 1) else best if counts[best] else None


def _best_header(
    sample: Sequence[str], lines: Sequence[int], delimiters: str, keys: Collection[str]
) -> tuple[headers.HeaderScore, str, int] | None:
    found = (
        (headers.score_of(_row_at(sample, line, delimiter), keys), delimiter, line)
        for delimiter in delimiters
        for line in lines
    )
    candidates = [(score, delimiter, line) for score, delimiter, line in found if score]
    return max(candidates, key=lambda candidate: candidate[0], default=None)


def _header(sample: Sequence[str], expected: Collection[str]) -> tuple[str, int] | None:
    """The delimiter, and the line that has most of the expected names."""
    keys = set(map(key_of, expected))
    some = sorted(keys)[:50]  # A model may have thousands of columns.
    likely = [
        line
        for line, text in enumerate(map(key_of, sample))
        if '"' in text or any(key in text for key in some)
    ]
    best = _best_header(sample, likely, ",;\t|", keys)
    if best is None or not best[0].matches:
        delimiters = " " if delimiter_of(sample) == " " else ",;\t|"
        best = _best_header(sample, range(len(sample)), delimiters, keys)
    return best and best[1:]


def _first_row(sample: Sequence[str]) -> tuple[str, int] | None:
    """The delimiter, and the first line that it divides."""
    if (delimiter := delimiter_of(sample)) is None:
        return None
    for line, text in enumerate(sample):
        if not text.startswith("# ") and headers.score_of(_row_at(sample, line, delimiter), ()):
            return delimiter, line
    return None


def _has_quoted_lines(sample: Sequence[str]) -> bool:
    """So a spreadsheet saves a file whose delimiter it did not know."""
    return all(_QUOTED_LINE.fullmatch(line.strip().encode()) for line in sample if line.strip())


def _unquoted(line: bytes) -> bytes:
    match = _QUOTED_LINE.fullmatch(line.strip())
    return match[1][1:-1].replace(b'""', b'"') if match else line


def _single_spaced(line: bytes) -> bytes:
    return b" ".join(re.findall(rb'(?:"[^"]*"|\S)+', line) if b'"' in line else line.split())


def read(path: Path, expected: Collection[str], has_header: bool = True) -> Table:
    """The table whose header is the row that has most of the `expected` names."""
    return parse(path, content_of(path, MOST_BYTES), expected, has_header)


def parse(path: Path, content: bytes, expected: Collection[str], has_header: bool = True) -> Table:
    content, form = as_utf8(path, content)
    sample = _sample(path, content)
    if _has_quoted_lines(sample):
        content = b"\n".join(map(_unquoted, content.split(b"\n")))
        sample, form = _sample(path, content), f"{form}, each whole line in quotes"
    if (start := _header(sample, expected) if has_header else _first_row(sample)) is None:
        raise InputError(
            f"{path} is not a table: no row near its top has two cells divided by a comma, "
            "semicolon, tab, bar or spaces."
        )
    delimiter, skipped = start
    content = content[len("".join(sample[:skipped]).encode()) :]
    if delimiter == " ":
        # numpy.savetxt puts that mark before the header.
        content = b"\n".join(map(_single_spaced, content.removeprefix(b"#").split(b"\n")))
    rows = content.count(b"\n")
    if b'"' in content:
        content, rows = _with_sound_quotes(path, content, delimiter, skipped)
    top = list(itertools.islice(split(_lines(content), delimiter), 10))
    names = headers.names_in(top[0], has_header)
    # A delimiter may trail every row, or the header alone.
    width = max(len(names), collections.Counter(map(len, top[::-1])).most_common(1)[0][0])
    check_size(path, rows - 1, width)
    cells, numbers = _cells(path, content, delimiter, names, width, skipped + 1)
    if has_header:
        cells, numbers = [column[1:] for column in cells], numbers[1:]
    style = _DELIMITERS[delimiter]
    header_row = skipped + 1 if has_header else None
    origin = Origin(str(path), style)
    return headers.table_below(header_row, origin, f"{form}, {style}", names, cells, numbers)


def plain_numbers(content: bytes, names: Sequence[str]) -> dict[str, np.ndarray] | None:
    """Some columns of a CSV as a program wrote it, in half the time of `parse`; or None."""
    options = pyarrow.csv.ConvertOptions(
        column_types=dict.fromkeys(names, pa.float64()), include_columns=names, null_values=[""]
    )
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content), pyarrow.csv.ReadOptions(use_threads=False), None, options
        )
    except pa.ArrowInvalid:
        return None
    return {name: table[name].to_numpy() for name in names}


def _lines(content: bytes) -> Iterator[str]:
    return map(bytes.decode, io.BytesIO(content))


def _with_sound_quotes(
    path: Path, content: bytes, delimiter: str, skipped: int
) -> tuple[bytes, int]:
    """The content without spaces before an opening quote, and its number of rows."""
    rows = 0
    try:
        for _ in split(_lines(content), delimiter, strict=True):
            rows += 1
    except csv.Error as error:
        raise InputError(
            f"In {path}, row {skipped + rows + 1} is cut short or has a stray quotation mark "
            f"({error})."
        ) from error
    if delimiter != " " and b' "' in content:
        cell = rb"(?<![^%b\n]) *(%b)" % (re.escape(delimiter.encode()), _QUOTED)
        content = re.sub(cell, rb"\1", content)
    return content, rows


def _cells(
    path: Path, content: bytes, delimiter: str, names: Sequence[str], width: int, first: int
) -> tuple[list[pa.ChunkedArray], np.ndarray]:
    """The named columns, and the rows' numbers. Most rows have `width` cells."""
    odd: dict[int, str] = {}

    def set_aside(row: Any) -> str:
        odd[first + row.number - 1] = row.text
        return "skip"

    fields = [str(place) for place in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(
                column_names=fields, use_threads=False, block_size=_MOST_ROW_BYTES
            ),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(fields, pa.string())),
        )
    except pa.ArrowInvalid as error:
        raise _too_long(path) from error
    numbers = np.arange(first, first + table.num_rows + len(odd))
    numbers = np.delete(numbers, [number - first for number in odd])
    for surplus in table.columns[len(names) :]:
        if len(filled := np.flatnonzero(~headers.blank(surplus))):
            raise _ragged(path, numbers[filled[0]], [""] * width, names, delimiter)
    cells = table.columns[: len(names)]
    if not (repaired := _repaired(path, odd, names, delimiter)):
        return cells, numbers
    numbers = np.append(numbers, list(repaired))
    order = np.argsort(numbers)
    added = (pa.array(texts, pa.string()) for texts in zip(*repaired.values(), strict=True))
    joined = (pa.chunked_array([*old.chunks, new]) for old, new in zip(cells, added, strict=True))
    return [column.take(order) for column in joined], numbers[order]


def _repaired(
    path: Path, odd: dict[int, str], names: Sequence[str], delimiter: str
) -> dict[int, list[str]]:
    """Rows of another width, less the empty cells that trail them. Blank ones are left out."""
    repaired = {}
    for number, row in zip(odd, split(odd.values(), delimiter), strict=True):
        if not any(map(str.strip, row)):
            continue
        if len(row) < len(names) or any(map(str.strip, row[len(names) :])):
            raise _ragged(path, number, row, names, delimiter)
        repaired[number] = row[: len(names)]
    return repaired


def _ragged(
    path: Path, number: int, row: Sequence[str], names: Sequence[str], delimiter: str
) -> InputError:
    if len(row) > len(names):
        cause = "Name every column, and put quotes around a cell that holds the delimiter."
    elif row[0].startswith("```"):
        cause = "It is a code fence: remove it."
    elif len(row) == 1 and row[0].count(delimiter) >= len(names) - 1:
        cause = "The whole line is in quotes: remove them."
    else:
        cause = f"It ends before {shown(names[len(row)])}: is the file cut short, or this a note?"
    return InputError(
        f"In {path}, row {number} has {len(row)} cells, but the header has {len(names)}. {cause}"
    )
