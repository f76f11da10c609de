"""Reads some of a table's columns as plain text."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fedopt.data import fingerprint
from fedopt.data.clients import InMemoryClients, Records
from fedopt.data.spelling import shown
from fedopt.data.tables import reading
from fedopt.data.tables.rows import Layout, Source

if TYPE_CHECKING:
    from fedopt.data.tables.columns import RowIndex

_ONE_TEXT = "For lists of chat messages, set --text_objective=chat."


class Texts(NamedTuple):
    arrays: Records
    """The cells as `str`, under the keys of `Layout.columns`; `owners`; and perhaps `splits`."""
    client_ids: list[str]
    """Empty if the data names no clients."""
    fingerprint: str
    places: "RowIndex"


def read_texts(source: Source, layout: Layout, finds_split: bool = True) -> Texts:
    """The cells as they are written. `reading.divided` makes clients of them."""
    from fedopt.data.tables import roles
    from fedopt.data.tables.grouping import grouping_of, heading

    table, warnings = reading.gathered(source, layout)
    others = set(table.named_columns()) - {
        table.name_for(*pair) for pair in layout.required.items()
    }
    found = roles.split_columns(table, others) if finds_split else []
    way_out = f"Or add --{layout.task}_ignore_split_columns."
    layout = roles.with_split(table, layout, found, way_out)
    grouping = grouping_of(table, layout)
    arrays = {
        flag: np.array(table.texts(table.name_for(flag, name), _ONE_TEXT).to_pylist(), object)
        for flag, name in layout.columns.items()
    }
    arrays |= grouping.arrays
    lines = heading(table, grouping)
    if layout.split is not None:
        lines.append(f"  split: as column {shown(layout.split)} says")
    reading.report(source, "\n".join(lines), warnings + grouping.warnings)
    cells = fingerprint.of_clients(InMemoryClients({"": arrays}))
    digest = fingerprint.of_value([cells, grouping.client_ids])
    return Texts(arrays, grouping.client_ids, digest, table.places)
