"""Gives each row its client and its split, by a column or by the table that it is from."""

from dataclasses import dataclass, field

import numpy as np

from fedopt.data import spelling
from fedopt.data.io.splits import POOL, UNSPLIT, is_split, split_of
from fedopt.data.spelling import shown, some_of
from fedopt.data.tables.columns import Column, Table
from fedopt.data.tables.rows import SPLITS, Layout
from fedopt.errors import FlagError, InputError


@dataclass
class Grouping:
    arrays: dict[str, np.ndarray]
    """`owners`, and perhaps `splits`, as in `Rows`."""
    client_ids: list[str]
    """Empty if the data names no clients."""
    notes: dict[str, str] = field(default_factory=dict)
    """What was made of each column that was used."""
    warnings: list[str] = field(default_factory=list)


def _numbered(texts: list[str], codes: np.ndarray) -> tuple[np.ndarray, list[str]]:
    ids = sorted(set(texts))
    places = {client: place for place, client in enumerate(ids)}
    return np.array([places[text] for text in texts], np.int32)[codes], ids


def _by_column(column: Column) -> Grouping:
    if (empty := column.matching("")).any():
        raise InputError(
            f"{column.first(empty)}. Every row needs its client; delete a row of units or notes."
        )
    owners, ids = _numbered(column.composed(), column.codes)
    grouping = Grouping({"owners": owners}, ids)
    grouping.notes[column.name] = f"client: {len(ids):,} ids ({some_of(ids, 6)})"
    if twins := spelling.kept_apart(ids):
        grouping.warnings.append(f"In column {shown(column.name)}, {twins}, as clients.")
    return grouping


def _by_origin(table: Table) -> Grouping:
    clients = [origin.client for origin in table.places.origins]
    owners, ids = _numbered(clients, table.places.sources)
    return Grouping({"owners": owners}, [] if ids == [POOL] else ids)


def _splits(column: Column) -> np.ndarray:
    words = [spelling.word_of(text) for text in column.texts.to_pylist()]
    if (odd := np.array([not is_split(word) for word in words])).any():
        raise InputError(f"{column.first(odd)}, but a split is train, validation or test.")
    splits = [split_of(word) for word in words]
    if "train" not in splits:
        raise InputError(f"In {column.places.path(0)}, column {shown(column.name)} has no `train`.")
    return np.array([SPLITS.index(split) for split in splits], np.int8)[column.codes]


def tally(splits: np.ndarray) -> str:
    counts = zip(SPLITS, np.bincount(splits, minlength=len(SPLITS)), strict=True)
    return ", ".join(f"{count:,} {split}" for split, count in counts if count)


def grouping_of(table: Table, layout: Layout) -> Grouping:
    flags: dict[str, str] = {}
    for flag, wanted in layout.required.items():
        name = table.name_for(flag, wanted)
        if (other := flags.setdefault(name, flag)) != flag:
            role = other.removeprefix(f"{layout.task}_").removesuffix("_column")
            raise FlagError(flag, f"names the {role}'s column. Choose another.")
    names = {flag: name for name, flag in flags.items()}
    client, split = (names.get(f"{layout.task}_{role}_column") for role in ("client", "split"))
    grouping = _by_origin(table) if client is None else _by_column(table.column(client))
    if split is not None:
        grouping.arrays["splits"] = _splits(table.column(split))
        grouping.notes[split] = "split: each row is used as it says"
    elif table.places.origins[0].split != UNSPLIT:
        splits = [SPLITS.index(origin.split) for origin in table.places.origins]
        grouping.arrays["splits"] = np.array(splits, np.int8)[table.places.sources]
    return grouping


def heading(table: Table, grouping: Grouping) -> list[str]:
    """The first lines of the account of a table."""
    lines = [f"{len(table):,} rows ({table.form})"]
    if len({origin.client for origin in table.places.origins}) > 1:
        ids = grouping.client_ids
        lines.append(f"  {len(ids):,} clients, named after the tables ({some_of(ids, 6)})")
    if "splits" in grouping.arrays:
        lines.append(f"  rows by split: {tally(grouping.arrays['splits'])}")
    return lines
