"""A table's cells, and finding its columns by name."""

import collections
import dataclasses
import functools
import json
import shlex
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedopt.data.io.splits import POOL, UNSPLIT
from fedopt.data.spelling import key_of, shown, some_of
from fedopt.errors import FlagError, InputError, did_you_mean

MOST_CELLS = 200_000_000
MOST_COLUMNS = 20_000
SEMICOLONS = "semicolons"


def flag_for(flag: str, name: str) -> str:
    """A flag that names a column, as it can be pasted into a shell."""
    return f"--{flag}={shlex.quote(name if name.isprintable() else shown(key_of(name), 1000))}"


def check_size(path: Path | str, rows: int, columns: int) -> None:
    if rows * columns > MOST_CELLS or columns > MOST_COLUMNS:
        raise InputError(
            f"{path} is too large: a table may have {MOST_COLUMNS:,} columns and "
            f"{MOST_CELLS:,} cells. Save it as NPZ, for --task=classification."
        )


def as_mask(truths: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return truths.to_numpy(zero_copy_only=False)


def _is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or kind in (pa.float32(), pa.float64())


class Origin(NamedTuple):
    """A file or a sheet."""

    path: str
    style: str = ""
    """What divides its cells, if it is text."""
    client: str = POOL
    split: str = UNSPLIT


@dataclass(frozen=True)
class RowIndex:
    """Where each row is from."""

    origins: Sequence[Origin]
    sources: np.ndarray
    """Each row's place in `origins`."""
    rows: np.ndarray
    """Each row's number there, as a spreadsheet would show it."""

    @classmethod
    def within(cls, origin: Origin, rows: np.ndarray) -> "RowIndex":
        return cls([origin], np.zeros(len(rows), np.int32), rows)

    def __getitem__(self, rows: np.ndarray) -> "RowIndex":
        return RowIndex(self.origins, self.sources[rows], self.rows[rows])

    def path(self, row: int) -> str:
        return self.origins[self.sources[row]].path

    def where(self, row: int) -> str:
        """How a message about the row begins."""
        return f"In {self.path(row)}, row {self.rows[row]}"

    def by_style(self) -> dict[str, np.ndarray | None]:
        """Marks the rows of each style. None stands for all."""
        styles = np.array([origin.style for origin in self.origins])
        if len(distinct := set(styles.tolist())) == 1:
            return {distinct.pop(): None}
        return {style: (styles == style)[self.sources] for style in sorted(distinct)}


@dataclass(frozen=True)
class Column:
    """Each distinct cell once, so that typing a column looks at each only once."""

    name: str
    distinct: pa.Array
    """Numbers, if the file holds them as such, and else trimmed texts."""
    codes: np.ndarray
    """Each row's place in `distinct`."""
    places: RowIndex

    @classmethod
    def of(cls, name: str, texts: pa.ChunkedArray, places: RowIndex) -> "Column":
        coded = pc.utf8_trim_whitespace(texts).combine_chunks().dictionary_encode()
        return cls(name, coded.dictionary, coded.indices.to_numpy(), places)

    @functools.cached_property
    def texts(self) -> pa.Array:
        return self.distinct.cast(pa.large_string()).fill_null("")

    def composed(self) -> list[str]:
        """`texts` in Unicode's composed form, so that `é` is one text however it was typed."""
        return [unicodedata.normalize("NFC", text) for text in self.texts.to_pylist()]

    @functools.cached_property
    def numbers(self) -> np.ndarray | None:
        """`distinct`, with NaN for a gap, unless those are texts."""
        if not _is_numeric(self.distinct.type):
            return None
        # Through its shortest decimal, a float32 reads as it would from a CSV.
        exact = (
            self.distinct.cast(pa.string()) if self.distinct.type == pa.float32() else self.distinct
        )
        return exact.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)

    @functools.cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=len(self.distinct))

    def matching(self, pattern: str, among: np.ndarray | None = None) -> np.ndarray:
        """Which of the texts fit the pattern from end to end. Only those `among` are tried."""
        if among is None:
            return as_mask(pc.match_substring_regex(self.texts, f"^(?:{pattern})$"))
        found = np.zeros(len(among), bool)
        if among.any():
            tried = dataclasses.replace(self, distinct=self.texts.filter(pa.array(among)))
            found[among] = tried.matching(pattern)
        return found

    def first(self, marked: np.ndarray) -> str:
        """Says where the first of the marked texts is."""
        row = int(marked[self.codes].argmax())
        text = self.texts[self.codes[row]].as_py()
        held = f"holds {text[:60]!r}" if text else "is empty"
        return f"{self.places.where(row)}, column {shown(self.name)} {held}"

    def part(self, rows: np.ndarray) -> "Column":
        used, codes = np.unique(self.codes[rows], return_inverse=True)
        return Column(self.name, self.distinct.take(used), codes, self.places[rows])


_JSON = pa.struct({"as JSON": pa.large_string()})


def nested(values: Iterable[object]) -> pa.ChunkedArray:
    """A column of lists and objects of any form. Only `Table.with_json` makes it readable."""
    texts = (None if value is None else json.dumps(value, default=str) for value in values)
    return pa.chunked_array([[(text,) for text in texts]], _JSON)


@dataclass(frozen=True)
class Table:
    path: Path
    """What messages call it."""
    names: Sequence[str]
    cells: Sequence[pa.ChunkedArray]
    places: RowIndex
    form: str
    """How the file is written, in words."""
    declared_categorical: Sequence[str] = ()
    typed: frozenset[str] = frozenset()
    """The columns that the file holds as numbers, so that no decimal mark is in doubt."""
    header_row: int | None = None
    """The row that was taken for the header, in a format that does not mark one."""

    @property
    def rows(self) -> np.ndarray:
        """Each row's number, as a spreadsheet would show it."""
        return self.places.rows

    def __len__(self) -> int:
        return len(self.rows)

    @functools.cached_property
    def _cells_by_name(self) -> dict[str, pa.ChunkedArray]:
        return dict(zip(self.names, self.cells, strict=True))

    def holds_text(self, name: str) -> bool:
        """Whether a column's cells can be spelt, unlike lists or images."""
        kind = self._cells_by_name[name].type
        return not (
            pa.types.is_nested(kind) or pa.types.is_binary(kind) or pa.types.is_large_binary(kind)
        )

    def texts(self, name: str, advice: str = "") -> pa.ChunkedArray:
        """A column's cells as they are written. `advice` is for a column that has no texts."""
        cells = self._cells_by_name[name]
        try:
            return cells.cast(pa.large_string()).fill_null("")
        except pa.ArrowException as error:
            held = "lists or objects" if pa.types.is_nested(cells.type) else f"{cells.type} data"
            problem = f"In {self.path}, column {shown(name)} holds {held}, not numbers or text."
            raise InputError(f"{problem} {advice}".strip()) from error

    def with_json(self, wanted: str) -> "Table":
        """With the lists and objects of this column, if it has such, as JSON texts."""
        table = self
        for name in self._matches(wanted):
            if pa.types.is_nested((cells := self._cells_by_name[name]).type):
                cells = cells if cells.type == _JSON else nested(cells.to_pylist())
                table = table.with_column(name, pc.struct_field(cells, 0))
        return table

    def column(self, name: str) -> Column:
        if _is_numeric((cells := self._cells_by_name[name]).type):
            coded = cells.combine_chunks().dictionary_encode("encode")
            return Column(name, coded.dictionary, coded.indices.to_numpy(), self.places)
        return Column.of(name, self.texts(name), self.places)

    def with_column(self, name: str, cells: pa.ChunkedArray) -> "Table":
        """With other cells under this name, or with one more column."""
        if name not in self.names:
            return dataclasses.replace(self, names=[*self.names, name], cells=[*self.cells, cells])
        pairs = zip(self.names, self.cells, strict=True)
        return dataclasses.replace(self, cells=[cells if n == name else old for n, old in pairs])

    def without(self, rows: np.ndarray) -> "Table":
        """Less the rows at these places."""
        kept = np.delete(np.arange(len(self)), rows)
        cells = [column.take(kept) for column in self.cells]
        return dataclasses.replace(self, cells=cells, places=self.places[kept])

    def named_columns(self) -> list[str]:
        """The columns that have a name. One without is a row index, as pandas and R write it."""
        (name, times), *_ = collections.Counter(self.names).most_common(1)
        if times > 1:
            called = f"are called {shown(name)}" if name else "have no name"
            raise InputError(f"In {self.path}, {times} columns {called}. Give each its own name.")
        if "" in self.names[1:-1]:
            before = shown(self.names[self.names.index("") - 1])
            raise InputError(f"In {self.path}, the column after {before} needs a name.")
        return [name for name in self.names if name]

    def _matches(self, wanted: str) -> list[str]:
        if wanted.strip() in self._cells_by_name and len(self._cells_by_name) == len(self.names):
            return [wanted.strip()]
        exact = [name for name in self.names if name == wanted.strip()]
        return exact or [name for name in self.names if key_of(name) == key_of(wanted)]

    def input_name(self, wanted: str) -> str:
        """The column that a trained model means."""
        if len(matches := self._matches(wanted)) != 1:
            raise InputError(
                f"{self.path} needs one column {shown(wanted)}, which the model was trained on. "
                f"Its header reads: {some_of(self.names, 30)}."
            )
        return matches[0]

    def name_for(self, flag: str, wanted: str) -> str:
        """The column that a flag means."""
        matches = self._matches(wanted)
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise FlagError(flag, f"is {wanted!r}, but {self.path} has {some_of(matches)}.")
        hint = did_you_mean(wanted, map(shown, self.names))
        raise FlagError(
            flag,
            f"is {wanted!r}, which is no column of {self.path}.{hint} "
            f"Its header reads: {some_of(self.names, 30)}.",
        )

    def names_for(self, flag: str, wanted: Sequence[str]) -> set[str]:
        """The columns that a repeatable flag means. Commas divide what is not one column's name."""
        keys = set(map(key_of, self.names))
        pieces = (p for w in wanted for p in ([w] if key_of(w) in keys else w.split(",")))
        return {self.name_for(flag, piece) for piece in pieces if piece.strip()}
