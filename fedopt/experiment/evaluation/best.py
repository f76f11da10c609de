"""--keep_best and --early_stopping_rounds. Both go by the rows alone, so a resumed run agrees."""

import math
from collections.abc import Iterable

from fedopt.errors import FlagError, did_you_mean
from fedopt.flags.general import Monitoring
from fedopt.records.metrics import Row


class Best:
    """The evaluated round with the best value so far. In a tie, the earliest."""

    def __init__(self, monitoring: Monitoring, rows: Iterable[Row] = ()) -> None:
        self._monitoring = monitoring
        self.round_num: int | None = None
        self._score = -math.inf
        self.is_out_of_patience = False
        for row in rows:
            self.add(row)

    def add(self, row: Row) -> bool:
        """Whether this round is the new best."""
        if (goal := self._monitoring.goal) is None or "eval/num_examples" not in row:
            return False
        (column, sign), number = goal, int(row["round_num"])
        if self.round_num is None:
            check_column(column, row)
        score = sign * row.get(column, math.nan)
        if self.round_num is None or score > self._score:
            self.round_num, self._score = number, -math.inf if math.isnan(score) else score
        patience = self._monitoring.early_stopping_rounds or math.inf
        self.is_out_of_patience = number - self.round_num >= patience
        return self.round_num == number


def check_column(column: str, row: Iterable[str]) -> None:
    if column not in (known := [name for name in row if name.startswith("eval/")]):
        hint = did_you_mean(column, known) or f" It has {', '.join(known)}."
        raise FlagError("keep_best", f"is {column}, which this run does not measure.{hint}")
