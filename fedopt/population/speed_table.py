"""Reads a table of devices' speeds. The modules that load PyArrow are imported late."""

import functools
import hashlib
import json
import logging
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fedopt.data import fingerprint
from fedopt.data.clients import ClientData
from fedopt.data.io.finding import Found
from fedopt.data.io.kinds import Kind, content_of, kind_of
from fedopt.data.io.splits import UNSPLIT
from fedopt.data.spelling import key_of, shown, some_of
from fedopt.errors import FlagError, InputError, did_you_mean

if TYPE_CHECKING:
    from fedopt.data.tables.columns import Table

_log = logging.getLogger(__name__)

_ID = "client_id"
_COMPUTE = "seconds_per_example"
_SPEEDS = (_COMPUTE, "download_bytes_per_second", "upload_bytes_per_second")
_MOST_BYTES = 2**30
_SLOWEST_LINK = 1e-30


@dataclass(frozen=True)
class SpeedTable:
    path: Path
    columns: dict[str, np.ndarray]
    """Those of the three speeds that it has."""
    ids: list[str] | None

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    @functools.cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(json.dumps([self.ids, list(self.columns)]).encode())
        for values in self.columns.values():
            digest.update(values.tobytes())
        return digest.hexdigest()

    def rows_of(self, clients: ClientData) -> dict[int, int] | None:
        """The row of each client that has records, if the table names its clients."""
        if self.ids is None:
            return None
        by_id, rows = {name: row for row, name in enumerate(self.ids)}, {}
        for client, name in enumerate(clients.ids):
            if name in by_id:
                rows[client] = by_id.pop(name)
            elif clients.size(client):
                raise InputError(
                    f"{self.path} has no row for the client {name!r}. Its {_ID} column reads: "
                    f"{some_of(self.ids, 5)}. Give every training client a row, or drop that "
                    "column to have the rows drawn at random."
                )
        if by_id:
            _log.warning(
                "In %s, these are no training clients: %s.", self.path, some_of(list(by_id), 5)
            )
        return rows


def read_speeds(path: Path) -> SpeedTable:
    return _read(path, fingerprint.of_file(path))


@functools.lru_cache(4)
def _read(path: Path, contents: str) -> SpeedTable:
    table = _table(path)
    names = _columns(table)
    columns = _speeds(table, {speed: names[speed] for speed in _SPEEDS if speed in names})
    if _ID not in names:
        return SpeedTable(path, columns, None)
    column = table.column(names[_ID])
    if (odd := (column.counts > 1) | column.matching("")).any():
        raise InputError(f"{column.first(odd)}, but each row needs a {_ID} of its own.")
    ids = column.texts.take(column.codes).to_pylist()
    order = sorted(range(len(ids)), key=ids.__getitem__)
    return SpeedTable(path, {name: v[order] for name, v in columns.items()}, sorted(ids))


def _table(path: Path) -> "Table":
    from fedopt.data.tables import delimited, files
    from fedopt.data.tables.rows import Layout

    class AnyOf(Layout):
        """It looks for a header with any of the names, and insists on none."""

        @property
        def names(self) -> list[str]:
            return [*_SPEEDS, _ID]

    kind = kind_of(path)
    if kind not in (Kind.TEXT, Kind.PARQUET, Kind.SPREADSHEET, Kind.JSON, Kind.ARFF):
        raise FlagError("client_speeds", f"names {path}, which is {kind.value}, and no table.")
    if kind is Kind.TEXT:
        lines = delimited.as_utf8(path, content_of(path, _MOST_BYTES))[0].split(b"\n")
        if any(_key(line.decode().strip(' \t",;')) in _SPEEDS for line in lines[:200]):
            # The reader finds a header by its two cells or more, so a lone column gets a second.
            cells = (line.strip(b" \t,;") for line in lines)
            content = b"\n".join(cell and cell + b"|_" for cell in cells)
            return delimited.parse(path, content, _SPEEDS)
    first, *others = files.parts_of(Found(path, kind, UNSPLIT), AnyOf({}, header=True))
    if others:
        raise InputError(f"{path} has several sheets of speeds. Keep one.")
    for warning in first.warnings:
        _log.warning("%s", warning)
    return first.table


def _key(name: str) -> str:
    return re.sub(r"[ -]", "_", key_of(name))


def _columns(table: "Table") -> dict[str, str]:
    """The table's own spelling of each name that we know."""
    known, found, unused = (*_SPEEDS, _ID), {}, []
    for name in table.named_columns():
        if _key(name) in found:
            raise InputError(f"In {table.path}, two columns are called {shown(name)}. Keep one.")
        if _key(name) in known:
            found[_key(name)] = name
        elif name != "_":
            unused.append(name)
    absent = [name for name in known if name not in found]
    for name in unused:
        # A link whose name is misspelt would cost nothing.
        if hint := did_you_mean(_key(name), absent):
            raise InputError(f"In {table.path}, no speed is called {shown(name)}.{hint}")
    if not found.keys() - {_ID}:
        raise InputError(
            f"{table.path} needs at least one of the columns {', '.join(_SPEEDS)}. "
            f"Its header reads: {some_of(table.names)}."
        )
    if unused:
        _log.warning("In %s, these columns are not used: %s.", table.path, some_of(unused))
    return found


def _speeds(table: "Table", names: dict[str, str]) -> dict[str, np.ndarray]:
    from fedopt.data.tables.numbers import ColumnProfile, NumberReader

    profiles = {speed: ColumnProfile(table.column(name)) for speed, name in names.items()}
    number_reader, columns = NumberReader(table, profiles, None, table.typed), {}
    for speed, profile in profiles.items():
        try:
            values = number_reader.values(profile, "")
        except InputError as error:
            # The reader's advice is for cells that may be empty.
            raise InputError(str(error).replace(" or empty the cell", " the cell")) from None
        is_sound = values >= (0 if speed == _COMPUTE else _SLOWEST_LINK)
        if not is_sound.all():
            column = profile.column
            odd = np.arange(len(column.texts)) == column.codes[is_sound.argmin()]
            least = "of 0 or more" if speed == _COMPUTE else "above 0"
            raise InputError(f"{column.first(odd)}, but needs a finite number {least}.")
        columns[speed] = values
    return columns
