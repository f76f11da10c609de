"""Reads some of a table's columns as plain text."""

from typing import NamedTuple

import numpy as np

from fedopt.data import fingerprint
from fedopt.data.clients import InMemoryClients, Records
from fedopt.data.tables import reading
from fedopt.data.tables.rows import Layout, Source


class Texts(NamedTuple):
    arrays: Records
    """The cells as `str`, under the keys of `Layout.columns`; `owners`; and perhaps `splits`."""
    client_ids: list[str]
    """Empty if the data names no clients."""
    fingerprint: str


def read_texts(source: Source, layout: Layout) -> Texts:
    """The cells as they are written. `reading.divided` makes clients of them."""
    from fedopt.data.tables.grouping import grouping_of, heading

    table, warnings = reading.gathered(source, layout)
    table.named_columns()
    grouping = grouping_of(table, layout)
    arrays = {
        flag: np.array(table.texts(table.name_for(flag, name)).to_pylist(), object)
        for flag, name in layout.columns.items()
    }
    arrays |= grouping.arrays
    reading.report(source, "\n".join(heading(table, grouping)), warnings + grouping.warnings)
    cells = fingerprint.of_clients(InMemoryClients({"": arrays}))
    return Texts(arrays, grouping.client_ids, fingerprint.of_value([cells, grouping.client_ids]))
