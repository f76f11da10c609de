"""Opens the tables that have a column of images, and finds each row's image."""

import dataclasses
import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from fedopt.data.images.files import Embedded
from fedopt.data.images.tables import parquet
from fedopt.data.images.tables.choices import IMAGE
from fedopt.data.images.tables.finding import IMAGE_NAME, Locator, is_named_as_table
from fedopt.data.io import layout as naming
from fedopt.data.io.finding import Found
from fedopt.data.io.kinds import Kind
from fedopt.data.io.splits import UNSPLIT
from fedopt.data.spelling import key_of, shown, some_of
from fedopt.data.tables import files, gathering
from fedopt.data.tables.columns import Table
from fedopt.data.tables.files import Part
from fedopt.data.tables.rows import Layout
from fedopt.errors import FlagError, InputError

_log = logging.getLogger(__name__)


class ImageTable(NamedTuple):
    part: Part
    column: str
    """The one with the images."""
    holds_bytes: bool = False


def _lists_images(table: Table, name: str) -> bool:
    if not table.holds_text(name):
        return False
    column = table.column(name)
    counts = column.counts
    return bool(2 * counts[column.matching(IMAGE_NAME)].sum() > counts[~column.matching("")].sum())


def _image_column(table: Table, of_bytes: Sequence[str], layout: Layout, usual: str) -> str | None:
    if IMAGE in layout.columns:
        return table.name_for(IMAGE, layout.columns[IMAGE])
    names = of_bytes or [name for name in table.names if _lists_images(table, name)]
    names = [name for name in names if usual and key_of(name) == key_of(usual)] or names
    if len(names) > 1:
        advice = f"Choose one with --{IMAGE}" if layout.task else "Keep one"
        raise InputError(
            f"In {table.path}, each of the columns {some_of(names)} has images. {advice}."
        )
    if names and table.header_row is not None and re.fullmatch(IMAGE_NAME, names[0]):
        raise files.looks_like_data(table, layout)
    return names[0] if names else None


def _in_file(file: Found, layout: Layout, usual: str) -> list[ImageTable]:
    of_bytes: list[str] = []
    if file.kind is Kind.PARQUET:
        table, of_bytes = parquet.without_images(file.path)
        parts = [Part(file, files.marked(table, layout))]
    else:
        parts = files.parts_of(file, layout)
    columns = [_image_column(part.table, of_bytes, layout, usual) for part in parts]
    return [
        ImageTable(part, column, column in of_bytes)
        for part, column in zip(parts, columns, strict=True)
        if column is not None
    ]


def tables_in(
    found: Sequence[Found], others: Sequence[Found], layout: Layout, usual: str = ""
) -> list[ImageTable]:
    """Those `found` that have images. Of several such columns, one called `usual` is taken.

    The `others` are only named in a warning.
    """
    tables: list[ImageTable] = []
    failures: dict[Found, InputError] = {}
    warnings: list[str] = []
    found = gathering.without_copies(found, warnings)
    for file in found:
        try:
            tables += _in_file(file, layout, usual)
        except InputError as error:
            failures[file] = error
    for file, fault in failures.items():
        # A list of the classes lacks the columns that the flags name, and notes are no table.
        is_faulty = is_named_as_table(file) and not isinstance(fault, FlagError)
        is_needed = file.split != UNSPLIT and (tables or file.kind is Kind.TEXT)
        if is_faulty or is_needed or (layout.names and not tables):
            raise fault
    used = {table.part.file.path for table in tables}
    if tables and (unused := [file for file in (*found, *others) if file.path not in used]):
        warnings.append(f"Not used, as they are no tables of images: {naming.names_of(unused)}.")
    for warning in warnings if tables else ():
        _log.warning("%s", warning)
    return tables


def located(root: Path, tables: Sequence[ImageTable]) -> tuple[list[Part], dict[str, Embedded]]:
    """The tables, in whose image column each cell is now a file's path, or a key of the second.

    All call that column as the first does.
    """
    parts, embedded, locator = [], dict[str, Embedded](), Locator(root)
    for part, column, holds_bytes in tables:
        table = part.table
        if holds_bytes:
            cells, images = parquet.unpacked(part.file.path, column)
            embedded |= images
        else:
            cells = [cell.strip() for cell in table.texts(column).to_pylist()]
        for place, cell in enumerate(cells):
            if cell not in embedded:
                where = f"In {table.path}, row {table.rows[place]}, column {shown(column)}"
                if not cell:
                    raise InputError(f"{where} is empty. Every row needs its image.")
                cells[place] = locator.path_of(cell, part.file, where)
        table = table.with_column(column, pa.chunked_array([cells], pa.large_string()))
        names = [tables[0].column if name == column else name for name in table.names]
        parts.append(part._replace(table=dataclasses.replace(table, names=names)))
    return parts, embedded
