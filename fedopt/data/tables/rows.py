"""What is asked of a table, and what comes of it."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

Source: TypeAlias = "Path | pd.DataFrame"
"""A file, a folder, an archive or a table in memory."""

SPLITS = ("train", "validation", "test")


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
    task: str = "tabular"
    """What the flags' names begin with."""
    inputs: tuple[str, ...] = ()
    """Further columns that the table must have, because a model was trained on them."""

    @property
    def required(self) -> dict[str, str]:
        optional = {"client_column": self.client, "split_column": self.split}
        named = {f"{self.task}_{flag}": name for flag, name in optional.items() if name is not None}
        return {**self.columns, **named}

    @property
    def names(self) -> list[str]:
        return [*self.required.values(), *self.inputs]


class Plan(NamedTuple):
    """The flags that bear on reading a table as examples."""

    label: str
    client: str | None = None
    regression: bool = False
    dropped: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    decimal: str | None = None
    split: str | None = None
    header: bool | None = None
    sheet: str | None = None

    @property
    def layout(self) -> Layout:
        label = {"tabular_label_column": self.label}
        return Layout(label, self.client, self.split, self.header, self.sheet, self.dropped)


class Schema(NamedTuple):
    """The columns behind the arrays `numbers` and `categories`, in their order."""

    numbers: list[str]
    categories: dict[str, list[str]]
    """For each column, what its codes 0, 1, ... stand for."""
    as_written: list[str]
    """The categorical columns whose spellings are kept apart."""
    declared: list[str]
    """The categorical columns in which only an empty cell is missing, and `NA` is not."""


class Rows(NamedTuple):
    arrays: dict[str, np.ndarray]
    """`numbers`, NaN where missing; `categories`, -1 where missing; `y`; `owners`; and, where the
    data has its own, `splits`, as places in `SPLITS`."""
    client_ids: list[str]
    class_names: list[str]
    account: str
    """How the file and each column were read."""
    warnings: list[str]
    schema: Schema
