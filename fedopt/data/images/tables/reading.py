"""Reads tables of images as examples, each with its class, its client and its split."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fedopt.data import classes
from fedopt.data.images.files import Embedded
from fedopt.data.images.pixels import Labels
from fedopt.data.images.tables import opening
from fedopt.data.images.tables.choices import CLIENT, IMAGE, LABEL, Choices, client_of, label_of
from fedopt.data.images.tables.opening import ImageTable
from fedopt.data.io import layout as naming
from fedopt.data.io.splits import POOL, UNSPLIT
from fedopt.data.spelling import key_of, shown, some_of
from fedopt.data.tables import files, gathering
from fedopt.data.tables.columns import Table, flag_for
from fedopt.data.tables.files import Part
from fedopt.data.tables.grouping import grouping_of, heading
from fedopt.data.tables.roles import split_columns, with_split
from fedopt.data.tables.rows import SPLITS, Layout
from fedopt.errors import InputError


class Listing(NamedTuple):
    images: list[str | Embedded]
    labels: Labels
    choices: Choices
    """With the columns that were found."""
    account: str
    warnings: list[str]


def _others(table: Table, *taken: str | None) -> list[str]:
    keys = {key_of(name) for name in taken if name}
    return [name for name in table.named_columns() if key_of(name) not in keys]


def _check_one_meaning(path: Path, parts: Sequence[Part], client: str) -> None:
    """Both the tables' names and a column that nobody chose may tell the clients."""
    training = [part for part in parts if part.file.split not in naming.HELD_OUT]
    names = naming.clients_of(path, [part.file for part in training]) if training else []
    if len(set(names)) < 2:
        return
    columns = [part.table.column(part.table.name_for(CLIENT, client)) for part in training]
    if any(len(column.texts) > 1 for column in columns):
        raise InputError(
            f"In {path}, the clients could be the tables ({some_of(names, 4)}), or be named by "
            f"column {shown(client)}. For the column, add {flag_for(CLIENT, client)}; for the "
            f"tables, {flag_for(CLIENT, '')}."
        )


def _completed(path: Path, tables: Sequence[ImageTable], choices: Choices) -> Choices:
    """With the columns that the first table for training has for what no flag names."""
    first = min(tables, key=lambda table: table.part.file.split in naming.HELD_OUT)
    table, label, client = first.part.table, choices.label_column, choices.client_column
    others = _others(table, first.column, label, client, choices.split_column)
    label = label_of(table, others) if label is None else label
    if client is None and (client := client_of(table, others)):
        _check_one_meaning(path, [table.part for table in tables], client)
    return choices._replace(image_column=tables[0].column, label_column=label, client_column=client)


def _with_client(part: Part, layout: Layout) -> Part:
    """A test table may well be central, though the training rows have clients."""
    table, client = part.table, layout.client
    if client and part.file.split in naming.HELD_OUT and _others(table, client) == _others(table):
        table = table.with_column(client, pa.chunked_array([[POOL] * len(table)]))
    return part._replace(table=files.checked(table, layout))


def _check_one_class(table: Table, images: Sequence[str | Embedded], y: np.ndarray) -> None:
    """A table of boxes or of tags lists a file once for each."""
    first: dict[str, int] = {}
    for row, image in enumerate(images):
        if isinstance(image, str) and y[row] >= 0 and y[first.setdefault(image, row)] != y[row]:
            raise InputError(
                f"{table.places.where(row)} gives {image} another label "
                f"than row {table.rows[first[image]]} does. An image can have only one class."
            )


def read(
    root: Path, tables: Sequence[ImageTable], choices: Choices, layout: Layout, is_exact: bool
) -> Listing:
    """`layout` is that with which the tables were opened."""
    found = _completed(root, tables, choices)
    layout = layout._replace(columns=found.layout().columns, client=found.client_column or None)
    parts, embedded = opening.located(root, tables)
    parts = [_with_client(part, layout) for part in parts]
    table, warnings = gathering.of_parts(root, parts, layout, [])
    others = _others(table, *layout.names)
    splits = split_columns(table, others)
    layout = with_split(table, layout, splits, "Or delete what tells no split.")
    grouping = grouping_of(table, layout)
    image, label = (table.name_for(flag, layout.columns[flag]) for flag in (IMAGE, LABEL))
    is_exact = is_exact or label in table.declared_categorical
    y, class_names = classes.numbered(table.texts(label).to_pylist(), LABEL, is_exact)
    images = [embedded.get(cell, cell) for cell in table.texts(image).to_pylist()]
    _check_one_class(table, images, y)
    if not (kept := y >= 0).all():
        warnings.append(f"{(~kept).sum():,} of the {len(y):,} rows have no label and are left out.")
    others = [name for name in others if name not in splits]
    if others and found.client_column is None and not grouping.client_ids:
        warnings.append(
            f"No column is taken for the clients. If one of {some_of(others)} names them, choose "
            f"it with --{CLIENT}."
        )
    places = grouping.arrays.get("splits")
    split_of_row = np.full(len(y), UNSPLIT) if places is None else np.array(SPLITS)[places]
    owners, ids = grouping.arrays["owners"], grouping.client_ids or [POOL]
    notes = {image: "image", label: "label", **grouping.notes}
    lines = [f"  {shown(name)}: {notes.get(name, 'not used')}" for name in table.named_columns()]
    return Listing(
        [images[row] for row in np.flatnonzero(kept).tolist()],
        Labels(y[kept], class_names, owners[kept], ids, split_of_row[kept]),
        found,
        "\n".join([*heading(table, grouping), *lines]),
        warnings + grouping.warnings,
    )
