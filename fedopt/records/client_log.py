"""`client_rounds.csv`: a row for each client's turn, appended round by round."""

import csv
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fedopt.records import atomic
from fedopt.records.tables import as_text

FILE = "client_rounds.csv"


class ClientLog:
    def __init__(self, path: Path, round_num: int) -> None:
        """Drops what a killed run wrote after this round, since it will be written again."""
        self._path = path
        self._columns: list[str] = []
        if not path.exists():
            return
        with path.open(newline="", encoding="utf-8") as old, atomic.replacing(path) as new:
            for row in csv.reader(line for line in old if line.endswith("\n")):
                if self._columns and int(row[0]) > round_num:
                    break
                self._columns = self._columns or row
                new.write(atomic.csv_text([row]).encode())

    def append(self, turns: Sequence[Mapping[str, Any]]) -> None:
        lines: list[list[Any]] = []
        if turns and not self._columns:
            self._columns = list(turns[0])
            lines.append(self._columns)
        lines += ([as_text(turn.get(column)) for column in self._columns] for turn in turns)
        with atomic.storing(self._path), self._path.open("a", encoding="utf-8", newline="") as file:
            file.write(atomic.csv_text(lines))

    def sync(self) -> None:
        """Before a checkpoint, after which these rounds are never trained again."""
        with atomic.storing(self._path), self._path.open("ab") as file:
            os.fsync(file.fileno())
