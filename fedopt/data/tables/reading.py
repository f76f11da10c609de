"""Reads a table as a pool of examples. A file is parsed once for each way of reading it.

The modules that load PyArrow are imported late, as a table in the cache can do without.
"""

import hashlib
import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fedopt.data import cache, fingerprint
from fedopt.data.clients import GroupedClients, Records
from fedopt.data.copies import COPY_GROUP
from fedopt.data.holdout import TEST_FRACTION, with_test_split
from fedopt.data.io.finding import Found, find
from fedopt.data.io.kinds import Kind
from fedopt.data.io.splits import POOL, Splits
from fedopt.data.tables.rows import SPLITS, Layout, Plan, Rows, Schema, Source
from fedopt.errors import FlagError, InputError

if TYPE_CHECKING:
    from fedopt.data.tables.gathering import Gathered

_log = logging.getLogger(__name__)

KINDS = (Kind.TEXT, Kind.PARQUET, Kind.SPREADSHEET, Kind.JSON, Kind.ARFF)
_WANTED = "tables in CSV, Parquet, Excel, JSON Lines or ARFF"
_VERSION = 5
"""Raise it whenever the same files would give other rows."""


def gathered(source: Source, layout: Layout) -> "Gathered":
    """All the cells at a path or in a DataFrame, as one table."""
    from fedopt.data.tables import gathering

    if isinstance(source, Path):
        return gathering.of_files(source, find(source, KINDS, _WANTED), layout)
    return gathering.of_frame(source, layout)


def report(source: Source, account: str, warnings: Sequence[str]) -> None:
    _log.info("%s: %s", source if isinstance(source, Path) else "The DataFrame", account)
    for warning in warnings:
        _log.warning("%s", warning)


def _digest(rows: Rows) -> str:
    digest = hashlib.sha256(json.dumps([rows.client_ids, rows.class_names]).encode())
    # Copies decide the splits, as the seed does, and add nothing to the data.
    for values in (values for name, values in rows.arrays.items() if name != COPY_GROUP):
        digest.update(repr(values.shape).encode())
        digest.update(values.ravel().data)
    return digest.hexdigest()


def _interpreted(found: "Gathered", plan: Plan) -> tuple[Rows, str]:
    from fedopt.data.tables import schema

    rows = schema.interpret(found.table, plan)
    return rows._replace(warnings=found.warnings + rows.warnings), _digest(rows)


def _cached(path: Path, plan: Plan) -> tuple[Rows, str]:
    files: list[Found] = find(path, KINDS, _WANTED)

    def parse(folder: Path) -> None:
        from fedopt.data.tables import gathering

        rows, digest = _interpreted(gathering.of_files(path, files, plan.layout), plan)
        for name, values in rows.arrays.items():
            np.save(folder / f"{name}.npy", values)
        (folder / "facts.json").write_text(json.dumps([digest, list(rows.arrays), *rows[1:]]))

    contents = [(fingerprint.of_file(file.path), str(file.path)) for file in files]
    folder = cache.made("parsed", [_VERSION, str(path), contents, plan], parse)
    digest, names, *facts = json.loads((folder / "facts.json").read_text())
    rows = Rows({name: np.asarray(np.load(folder / f"{name}.npy", "r")) for name in names}, *facts)
    return rows._replace(schema=Schema(*rows.schema)), digest


def read(source: Source, plan: Plan) -> tuple[Rows, str]:
    """The rows, and a digest of their values that does not depend on how they were written."""
    if isinstance(source, Path):
        rows, digest = _cached(source, plan)
    else:
        rows, digest = _interpreted(gathered(source, plan.layout), plan)
    report(source, rows.account, rows.warnings)
    return rows, digest


def divided(
    arrays: Records, ids: Sequence[str], test_fraction: float, seed: int, task: str = "tabular"
) -> Splits:
    """Each split's clients, by `owners` and `splits`. Test rows are held out if there are none."""
    pool, flag = dict(arrays), f"{task}_test_fraction"
    owners, places = pool.pop("owners"), pool.pop("splits", None)
    if places is None:
        splits: Splits = {"train": GroupedClients(pool, owners, ids or [POOL])}
    else:
        splits = {
            split: GroupedClients(pool, owners, ids or [POOL], among)
            for place, split in enumerate(SPLITS)
            if (among := places == place).any()
        }
    if "train" not in splits:
        raise InputError("None of the training rows has a label.")
    if "test" not in splits:
        splits["train"], splits["test"] = with_test_split(
            splits["train"], test_fraction, seed, flag
        )
    elif test_fraction != TEST_FRACTION:
        raise FlagError(flag, "is set, but the data has a test split of its own. Drop the flag.")
    return splits
