"""What training has cost by each round: rounds, bytes or simulated seconds."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedopt.analysis.load.runs import Run


class Unit(NamedTuple):
    size: float
    name: str
    used_from: float


@dataclass(frozen=True)
class Cost:
    name: str
    """As `--x` has it."""
    noun: str
    """What is counted, in the plural."""
    axis_label: str
    units: tuple[Unit, ...]
    columns: tuple[str, ...] = ()
    """They are added up. Without any, the cost is the round's number."""
    is_per_round: bool = False
    remedy: str = ""

    def of(self, run: Run) -> np.ndarray | None:
        """The cost so far at each of the run's rounds, or None if it was not recorded."""
        if not self.columns:
            return run.rounds
        values = np.sum([run.values(column) for column in self.columns], axis=0)
        trained = run.rounds > 0
        if not trained.any() or not np.isfinite(values[trained]).all():
            return None
        if not self.is_per_round:
            return np.nan_to_num(values)
        has_every_round = trained.sum() == run.length
        return np.cumsum(np.nan_to_num(values)) if has_every_round else None

    def at(self, run: Run, rounds: np.ndarray | float) -> np.ndarray:
        """The cost by these rounds, which may be fractions; NaN if it was not recorded."""
        if (costs := self.of(run)) is None:
            return np.full(np.shape(rounds), np.nan)
        return np.interp(rounds, run.rounds, costs)

    def unit_for(self, largest: float) -> Unit:
        fitting = [unit for unit in self.units if largest >= unit.used_from]
        return fitting[-1] if fitting else self.units[0]

    def text(self, value: float, unit: Unit) -> str:
        """Rounds have at least two digits unless they are whole, and other costs three."""
        value /= unit.size
        if not self.columns and value < 10:
            return f"{value:.2g}"
        is_whole = not self.columns or not 0 < value < 100
        return f"{value:.0f}" if is_whole else f"{value:#.3g}".rstrip(".")


ROUNDS = Cost("round", "rounds", "Round", (Unit(1, "rounds", 0),))
BYTES = Cost(
    "bytes",
    "bytes",
    "Traffic, up and down ({})",
    tuple(Unit(1e3**i, name, 1e3**i) for i, name in enumerate(("bytes", "kB", "MB", "GB", "TB"))),
    ("train/bytes_down", "train/bytes_up"),
    is_per_round=True,
    remedy="Runs in the reference's format do not record their traffic.",
)
CLOCK = Cost(
    "clock",
    "seconds",
    "Simulated time ({})",
    (Unit(1, "seconds", 0), Unit(3600, "hours", 36_000)),
    ("clock/seconds",),
    remedy="Run with --client_speeds, which turns the simulated clock on.",
)
COSTS = {cost.name: cost for cost in (ROUNDS, BYTES, CLOCK)}
