"""The flags that say how to read a table of images."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from fedopt.data.spelling import key_of, some_of
from fedopt.data.tables.columns import Table
from fedopt.data.tables.rows import Layout
from fedopt.errors import InputError

TASK = "classification"
IMAGE, LABEL, CLIENT = (f"{TASK}_{role}_column" for role in ("image", "label", "client"))


class Choices(NamedTuple):
    """None leaves a column to be found. An empty `client_column` says that there is none."""

    image_column: str | None = None
    label_column: str | None = None
    client_column: str | None = None
    split_column: str | None = None
    header: bool | None = None
    sheet: str | None = None

    @property
    def first_flag(self) -> str | None:
        """The first that is set."""
        return next((f"{TASK}_{n}" for n, v in self._asdict().items() if v is not None), None)

    def layout(self) -> Layout:
        """With only the columns that the flags name."""
        named = {IMAGE: self.image_column, LABEL: self.label_column}
        columns = {flag: name for flag, name in named.items() if name is not None}
        return Layout(columns, split=self.split_column, header=self.header, sheet=self.sheet)


_ENDING = r"([-_. ]?(id|idx|index|name))?"
_LABEL_NAME = re.compile(rf"(labels?|class|category|target|y){_ENDING}")
_CLIENT_NAME = re.compile(rf"(client|user|writer|site){_ENDING}")


def group_alike(first: Sequence[object] | np.ndarray, second: np.ndarray) -> bool:
    """Whether two columns put the same rows together, as a class's name and its number do."""
    return len(set(zip(first, second, strict=True))) == len(set(first)) == len(set(second))


def _only(table: Table, names: Sequence[str], role: str, flag: str) -> str:
    columns = [table.column(name) for name in names]
    if not all(group_alike(columns[0].codes, column.codes) for column in columns[1:]):
        raise InputError(
            f"In {table.path}, each of the columns {some_of(names)} could be the {role}, and they "
            f"differ. Choose one with --{flag}."
        )
    # Words say more than numbers, and the order of the columns must not matter.
    return min(columns, key=lambda one: (one.matching(r"[-\d.,]*").all(), key_of(one.name))).name


def label_of(table: Table, others: Collection[str]) -> str:
    """Among the `others`, which are the columns that have no part yet."""
    if names := [name for name in others if _LABEL_NAME.fullmatch(key_of(name))]:
        return _only(table, names, "label", LABEL)
    advice = f"Choose among {some_of(list(others))} with --{LABEL}" if others else "Add one"
    raise InputError(f"{table.path} has images, but no column is called `label`. {advice}.")


def client_of(table: Table, others: Collection[str]) -> str | None:
    names = [name for name in others if _CLIENT_NAME.fullmatch(key_of(name))]
    return _only(table, names, "client", CLIENT) if names else None
