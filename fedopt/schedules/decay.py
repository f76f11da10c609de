"""Three decays of x, the rounds since the warmup divided by `decay_steps`."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

from fedopt import REQUIRED, setting
from fedopt.schedules import Number, WarmupSchedule, register


@dataclass(frozen=True)
class Decay(WarmupSchedule):
    decay_steps: int = setting(REQUIRED, "Rounds in one period of decay.", at_least=1)
    decay_rate: float = setting(REQUIRED, "Strength of the decay.", at_least=0)
    staircase: bool = setting(False, "Decay only at the end of each period.")

    def factor(self, rounds_after_warmup: Number, ops: Any) -> Number:
        periods = rounds_after_warmup / self.decay_steps
        return self.after(ops.floor(periods) if self.staircase else periods, ops)

    @abstractmethod
    def after(self, periods: Number, ops: Any) -> Number: ...


@register("exp_decay")
class ExponentialDecay(Decay):
    """lr · decay_rate^x, where x is rounds since the warmup / decay_steps."""

    def after(self, periods: Number, ops: Any) -> Number:
        return self.decay_rate**periods


@register("inv_lin_decay")
class InverseLinearDecay(Decay):
    """lr / (1 + decay_rate · x), where x is rounds since the warmup / decay_steps."""

    def after(self, periods: Number, ops: Any) -> Number:
        return 1 / (1 + self.decay_rate * periods)


@register("inv_sqrt_decay")
class InverseSqrtDecay(Decay):
    """lr / √(1 + decay_rate · x), where x is rounds since the warmup / decay_steps."""

    def after(self, periods: Number, ops: Any) -> Number:
        return 1 / ops.sqrt(1 + self.decay_rate * periods)
