"""`experiment.metrics.csv`.

The rows also go into the checkpoint folder. A resumed run writes the file again from there, so a
torn last line, or a copy that a spreadsheet has saved, cannot harm it.
"""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeAlias

from fedopt.records import atomic

Row: TypeAlias = dict[str, float]

RESERVED_NAMES = (
    *("loss", "num_examples", "num_batches", "update_norm", "bytes_down", "bytes_up"),
    *("num_clients", "dropped_clients", "dropouts", "stragglers"),
    *("corrupted_clients", "dropped_corrupted_clients"),
)
"""The columns `train/*` that a run fills itself, which no metric or counter may be named."""

_GROUPS = ("round_num", "train", "eval", "test", "client_learning_rate", "server_learning_rate")
_LEADING_METRICS = ("loss", "accuracy")


class Style:
    """How rows are laid out in the file."""

    newline = "\n"

    def lines(self, row: Row) -> list[Row]:
        return [row]

    def order(self, columns: Sequence[str]) -> list[str]:
        """The header, given the columns in the order of their first appearance."""

        def place(column: str) -> tuple:
            group, _, metric = column.partition("/")
            return (
                group == "time",
                (*_GROUPS, group).index(group),
                group,
                (*_LEADING_METRICS, metric).index(metric),
                metric,
            )

        return sorted(columns, key=place)


class MetricsLog:
    """Appends a line for each round, and writes the file anew when a column first appears."""

    def __init__(self, path: Path, style: Style, rows: Iterable[Row] = ()) -> None:
        self._path, self._style = path, style
        self.lines = [json.dumps(row) for row in rows]
        """The rows, as JSON."""
        self._columns: list[str] = []
        if self.lines:
            self._rewrite(self.lines)

    def append(self, row: Row) -> None:
        self.lines.append(json.dumps(row))
        lines = self._style.lines(row)
        if any(line.keys() - set(self._columns) for line in lines) or not self._path.exists():
            self._rewrite(self.lines)
            return
        with atomic.storing(self._path), self._path.open("a", encoding="utf-8", newline="") as file:
            file.write(self._text(lines))

    def amend_last(self, row: Row) -> None:
        """Writes the file with this last row. `lines` keeps the row as it was."""
        self._rewrite([*self.lines[:-1], json.dumps(row)])

    def _text(self, lines: Iterable[Row]) -> str:
        cells = ([line.get(column) for column in self._columns] for line in lines)
        return atomic.csv_text(cells, self._style.newline)

    def _rewrite(self, rows: Sequence[str]) -> None:
        lines = [line for row in rows for line in self._style.lines(json.loads(row))]
        self._columns = self._style.order(list({column: 0 for line in lines for column in line}))
        header = atomic.csv_text([self._columns], self._style.newline)
        atomic.write_text(self._path, header + self._text(lines))
