"""Decides from the rows of metrics alone, so that a resumed run stops in the same round."""

import math
from collections.abc import Iterable

from fedopt.flags.general import Monitoring
from fedopt.records.metrics import Row

_TIMES_THE_UNTRAINED_LOSS = 1000


class DivergenceWatch:
    """`verdict` never depends on the run's length, so that an extended run equals a fresh one."""

    def __init__(self, monitoring: Monitoring, rows: Iterable[Row]) -> None:
        self._ceiling, self._patience = monitoring.divergence_loss, monitoring.divergence_patience
        self._rounds = self._rounds_above = self._rounds_dropped = 0
        self._most_dropped = monitoring.divergence_dropped_fraction
        self._honest = self.honest_dropped = self._rounds_with_drops = 0
        for row in rows:
            self.verdict(row)

    def verdict(self, row: Row, is_finite: bool = True) -> str | None:
        """Takes in the next row. Says why the run has diverged, if it has."""
        if not is_finite:
            return "the model is no longer finite"
        if reason := infinite_loss(row):
            return reason
        self._rounds = int(row["round_num"])
        if self._ceiling is None:
            self._ceiling = _TIMES_THE_UNTRAINED_LOSS * max(row["eval/loss"], 1)
        if "train/loss" in row:
            self._rounds_dropped = 0
            self._rounds_above = self._rounds_above + 1 if row["train/loss"] > self._ceiling else 0
        elif row.get("train/dropped_clients"):
            self._rounds_dropped += 1
        dropped = row.get("train/dropped_clients", 0) - row.get(
            "train/dropped_corrupted_clients", 0
        )
        self._honest += int(row.get("train/num_clients", 0) - row.get("train/corrupted_clients", 0))
        self.honest_dropped += int(dropped)
        self._rounds_with_drops += dropped > 0
        is_lasting = self._rounds_with_drops >= self._patience
        return self._reason(self._patience, self._patience) or (
            self._lost() if is_lasting else None
        )

    def verdict_at_end(self) -> str | None:
        """For a run that ends before its patience does."""
        whole_run = max(self._rounds, 1)
        return self._reason(min(whole_run, 2), whole_run) or self._lost()

    def _lost(self) -> str | None:
        """The model would be that of the other clients alone."""
        if self.honest_dropped <= self._most_dropped * self._honest:
            return None
        return (
            f"{self.honest_dropped:,} of {self._honest:,} honest updates were not finite, over "
            f"--divergence_dropped_fraction={self._most_dropped:g}"
        )

    def _reason(self, most_dropped: int, most_above: int) -> str | None:
        if self._rounds_dropped >= most_dropped:
            return f"no client's update was finite for {self._rounds_dropped} rounds"
        if self._rounds_above >= most_above:
            return (
                f"train/loss stayed above {self._ceiling:g} (--divergence_loss) "
                f"for {self._rounds_above} rounds"
            )
        return None


def infinite_loss(row: Row) -> str | None:
    for column in ("train/loss", "eval/loss"):
        if not math.isfinite(row.get(column, 0)):
            return f"{column} is {row[column]}"
    return None
