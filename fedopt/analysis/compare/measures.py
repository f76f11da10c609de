"""A metric together with its direction, and the figures that one run gives for it."""

import math
from dataclasses import dataclass

import numpy as np

from fedopt import metrics
from fedopt.analysis.compare.costs import Cost
from fedopt.analysis.load.runs import Run

SPLITS = ("train", "eval", "test")
LONGEST_WINDOW = 100


def window_of(length: int, window: int | None) -> int:
    """How many of a run's last rounds are averaged."""
    return max(min(length, window or min(LONGEST_WINDOW, math.ceil(length / 10))), 1)


@dataclass(frozen=True)
class Measure:
    column: str
    sign: int

    @property
    def split(self) -> str:
        return self.column.partition("/")[0]

    @property
    def name(self) -> str:
        return self.column.partition("/")[2]

    @property
    def is_share(self) -> bool:
        """Whether it lies between 0 and 1, and is shown as a percentage."""
        return metrics.is_share(self.name)

    @property
    def flag_value(self) -> str:
        """As --select_by names it."""
        return self.column

    @property
    def scale(self) -> int:
        return 100 if self.is_share else 1

    def on(self, split: str) -> "Measure":
        return Measure(f"{split}/{self.name}", self.sign)

    def is_measured_in(self, run: Run) -> bool:
        return not np.isnan(run.values(self.column)).all()

    def final(self, run: Run, window: int | None) -> float:
        """The mean over the last rounds, or else the last value. NaN if there is none."""
        rounds, values = run.curve(self.column)
        if not len(values):
            return math.nan
        if self.split == "eval" and run.best_round in rounds:
            return float(values[rounds == run.best_round][0])
        recent = values[rounds > run.length - window_of(run.length, window)]
        if self.split == "test" or not len(recent):
            return float(values[-1])
        return mean(recent.tolist())

    def with_unit(self, value: float) -> str:
        return f"{value * self.scale:g}{'%' if self.is_share else ''}"

    def first_round_at(self, run: Run, target: float, interpolate: bool) -> float:
        """NaN if the run never gets there."""
        rounds, values = run.curve(self.column)
        best = np.maximum.accumulate(self.sign * values)
        first = int(np.searchsorted(best, self.sign * target))
        if first == len(rounds):
            return math.nan
        if not (interpolate and first):
            return int(rounds[first])
        around = slice(first - 1, first + 1)
        return float(np.interp(self.sign * target, best[around], rounds[around]))


@dataclass(frozen=True)
class Peak(Measure):
    """A metric in whichever round it was best."""

    def final(self, run: Run, window: int | None) -> float:
        values = run.curve(self.column)[1].tolist()
        return max(values, key=lambda value: self.sign * value, default=math.nan)


@dataclass(frozen=True)
class CostToTarget(Measure):
    """What a run has cost when `curve` reaches the target. Less is better."""

    curve: Measure
    target: float
    cost: Cost
    interpolate: bool

    @property
    def is_share(self) -> bool:
        return False

    @property
    def flag_value(self) -> str:
        return "target"

    def final(self, run: Run, window: int | None) -> float:
        first = self.curve.first_round_at(run, self.target, self.interpolate)
        return float(self.cost.at(run, first))


def are_tied(first: float, second: float) -> bool:
    """Equal but for the rounding of float32, in which metrics are computed."""
    return math.isclose(first, second, rel_tol=1e-6)


def mean(values: list[float]) -> float:
    """The same in any order. NaN unless there are values, and all are finite."""
    if not values or not math.isfinite(sum(values)):
        return math.nan
    return math.fsum(values) / len(values)


def spread(values: list[float]) -> float:
    """The sample standard deviation. NaN for fewer than two values."""
    if len(values) < 2:
        return math.nan
    centre = mean(values)
    return math.hypot(*(value - centre for value in values)) / math.sqrt(len(values) - 1)
