"""The flags that say how to read a table of images."""

from typing import NamedTuple

from fedopt.data.tables.rows import Layout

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
