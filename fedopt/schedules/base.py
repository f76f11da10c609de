"""The schedule interface, and the warmup that most schedules share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from fedopt.registry import Registry
from fedopt.settings import REQUIRED, Settings, setting

Number: TypeAlias = Any
"""A float64 scalar of NumPy's or of TensorFlow's."""


@dataclass(frozen=True)
class Schedule(Settings, ABC):
    """A learning rate for each round. Round r uses index r − 1."""

    learning_rate: float = setting(
        REQUIRED, "The rate before any schedule.", at_least=0, at_most=1e38
    )

    @abstractmethod
    def __call__(self, round_index: int) -> float: ...


@dataclass(frozen=True)
class Formula(Schedule):
    """A schedule without branches, so that one definition serves numbers and traced graphs."""

    warmup_steps: int | None = setting(None, "Rounds of linear warmup; none if 0 or less.")

    def __call__(self, round_index: int) -> float:
        # A rate that overflows shows as a run that diverges.
        with np.errstate(all="ignore"):
            return float(self.rate(np.float64(round_index), np))

    @abstractmethod
    def rate(self, r: Number, ops: Any) -> Number:
        """The rate at index `r`. `ops` is NumPy or TensorFlow: use only the names they share."""

    @property
    def warmup(self) -> int:
        return max(self.warmup_steps or 0, 0)


@dataclass(frozen=True)
class WarmupSchedule(Formula):
    """Rises as (r + 1) / W for W rounds, then follows `factor` from its start."""

    def rate(self, r: Number, ops: Any) -> Number:
        after = self.learning_rate * self.factor(ops.maximum(r - self.warmup, 0), ops)
        if not self.warmup:
            return after
        return ops.where(r < self.warmup, self.learning_rate * (r + 1) / self.warmup, after)

    @abstractmethod
    def factor(self, rounds_after_warmup: Number, ops: Any) -> Number:
        """The share of the base rate."""


def total_steps() -> int:
    """The field of a schedule that has an end."""
    return setting(REQUIRED, "Rounds to the schedule's end; by default --total_rounds.", at_least=1)


registry: Registry[Schedule] = Registry("schedule", Schedule, "fedopt.schedules")
