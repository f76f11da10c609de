"""What is asked of a table, and what comes of it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from fedopt.data.spelling import key_of, some_of

if TYPE_CHECKING:
    import pandas as pd

Source: TypeAlias = "Path | pd.DataFrame"
"""A file, a folder, an archive or a table in memory."""

SPLITS = ("train", "validation", "test")
LABEL = "tabular_label_column"


class Layout(NamedTuple):
    """The flags that say where a table's rows are, and whose."""

    columns: Mapping[str, str]
    """The columns that the table must have, each under the flag that names it."""
    client: str | None = None
    split: str | None = None
    header: bool | None = None
    """None expects a header, and refuses one that looks like data."""
    sheet: str | None = None
    dropped: tuple[str, ...] = ()
    """Columns that some of a folder's tables may lack."""
    task: str = ""
    """What the flags' names begin with. Empty where the user has no such flags, as in predict."""
    inputs: tuple[str, ...] = ()
    """Further columns that the table must have, because a model was trained on them."""
    time: str | None = None
    skips_files: bool = False
    """Whether to pass over a folder's tables that tell no split, or cannot be read."""
    splits_copies: bool = False
    """Whether a table that repeats the other tables' rows is a client all the same."""
    uses_all: bool = False
    """Whether every column that is not `dropped` is used, and not only those in `names`."""
    nested: str | None = None
    """A column whose cells may be lists, which are then read as JSON texts."""

    @property
    def required(self) -> dict[str, str]:
        optional = {
            "client_column": self.client,
            "split_column": self.split,
            "time_column": self.time,
        }
        named = {f"{self.task}_{flag}": name for flag, name in optional.items() if name is not None}
        return {**self.columns, **named}

    @property
    def names(self) -> list[str]:
        return [*self.required.values(), *self.inputs]

    @property
    def dropped_keys(self) -> set[str]:
        keys = {key_of(name) for given in self.dropped for name in (given, *given.split(","))}
        return keys - set(map(key_of, self.names))

    def uses(self, name: str) -> bool:
        """Whether the cells of a column matter."""
        if self.uses_all:
            return bool(name) and key_of(name) not in self.dropped_keys
        return key_of(name) in map(key_of, self.names)


class Plan(NamedTuple):
    """The flags that bear on reading a table as examples."""

    layout: Layout
    """Its `columns` hold the label, under `LABEL`."""
    regression: bool
    categorical: tuple[str, ...]
    decimal: str | None
    kept: tuple[str, ...]


class Schema(NamedTuple):
    """The columns behind the arrays `numbers` and `categories`, in their order."""

    numbers: list[str]
    categories: dict[str, list[str]]
    """For each column, what its codes 0, 1, ... stand for."""
    as_written: list[str]
    """The categorical columns whose spellings are kept apart."""
    declared: list[str]
    """The categorical columns in which only an empty cell is missing, and `NA` is not."""
    others: Sequence[str] = ()
    """The table's columns that are neither inputs nor the label."""


class Rows(NamedTuple):
    arrays: dict[str, np.ndarray]
    """`numbers`, NaN where missing; `categories`, -1 where missing; `y`; `owners`; and, where the
    data has its own, `splits`, as places in `SPLITS`. Perhaps also `TIME` and `COPY_GROUP`."""
    client_ids: list[str]
    class_names: list[str]
    account: str
    """How the file and each column were read."""
    warnings: list[str]
    schema: Schema


def for_training(arrays: Mapping[str, np.ndarray]) -> np.ndarray | slice:
    """The rows that the data's own splits leave for training."""
    return arrays["splits"] == SPLITS.index("train") if "splits" in arrays else slice(None)


def untrained(arrays: Mapping[str, np.ndarray], class_names: Sequence[str]) -> list[str]:
    """A warning, if the data's own splits keep a class from training."""
    if "splits" not in arrays or not class_names:
        return []
    absent = [class_names[y] for y in np.setdiff1d(arrays["y"], arrays["y"][for_training(arrays)])]
    return [f"These classes have no training row: {some_of(absent)}."] if absent else []
