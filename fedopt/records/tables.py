"""`hparams.csv`, `client_metrics.csv` and `generations.csv`."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fedopt.records import atomic

GENERATIONS = "generations.csv"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_text(value: Any) -> Any:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    is_formula = isinstance(value, str) and value.lstrip("'").startswith(_FORMULA_STARTS)
    return f"'{value}" if is_formula else value


def from_text(cell: str) -> str:
    """Undoes `as_text`."""
    is_guarded = cell.startswith("'") and cell.lstrip("'").startswith(_FORMULA_STARTS)
    return cell[1:] if is_guarded else cell


def write_hparams(path: Path, settings: Mapping[str, Any]) -> None:
    def cell(value: Any) -> Any:
        return (json.dumps(value) if value else None) if isinstance(value, list) else as_text(value)

    rows = [(name, cell(value)) for name, value in settings.items()]
    atomic.write_text(path, atomic.csv_text([("", 0), *rows]))


def records_text(records: Sequence[Mapping[str, Any]], first: Sequence[str] = ()) -> str:
    """As CSV, with the columns `first`, and then one for every other key that any record has."""
    columns = list(dict.fromkeys([*first, *(name for record in records for name in record)]))
    rows = ([as_text(record.get(column)) for column in columns] for record in records)
    return atomic.csv_text([columns, *rows])


def write_client_metrics(path: Path, clients: Sequence[Mapping[str, Any]]) -> None:
    atomic.write_text(path, records_text(clients, first=("client_id", "num_examples")))


def write_generations(path: Path, examples: Sequence[Mapping[str, str]]) -> None:
    atomic.write_text(path, records_text(examples))


def read_csv(path: Path, **options: Any) -> Any:
    """A DataFrame, with every digit of its numbers."""
    import pandas as pd

    # From 3.1 on pandas is always exact, and warns of the option.
    if tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1):
        options["float_precision"] = "round_trip"
    return pd.read_csv(path, **options)
