"""How often each client was asked to train, and how often its update was used."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

_COLUMNS = ("times_started", "updates_used")


class Participation:
    """A round's counts are staged, so one that is cut short leaves no trace."""

    def __init__(self) -> None:
        self._counts: dict[str, Counter[int]] = {column: Counter() for column in _COLUMNS}
        self._staged: list[list[int]] = []

    def stage(self, started: Iterable[int], used: Iterable[int]) -> None:
        self._staged = [list(started), list(used)]

    def commit(self) -> None:
        for counts, clients in zip(self._counts.values(), self._staged, strict=False):
            counts.update(clients)
        self._staged = []

    def arrays(self) -> Iterator[tuple[str, np.ndarray]]:
        for column, counts in self._counts.items():
            yield f"population/{column}", np.array(sorted(counts.items()), np.int64)

    def restore(self, read: Callable[[str], np.ndarray]) -> None:
        self._counts = {c: Counter(dict(read(f"population/{c}").tolist())) for c in _COLUMNS}

    def added_to(self, tested: list[dict[str, Any]], ids: Sequence[str]) -> list[dict[str, Any]]:
        """The rows of `client_metrics.csv`. Clients that trained and were not tested come last."""
        counted = {
            ids[client]: {column: counts[client] for column, counts in self._counts.items()}
            for client in sorted(self._counts[_COLUMNS[0]])
        }
        never = dict.fromkeys(_COLUMNS, 0)
        rows = [row | counted.pop(row["client_id"], never) for row in tested]
        return rows + [{"client_id": name, "num_examples": 0, **c} for name, c in counted.items()]
