import math
from typing import Any

from fedopt import setting
from fedopt.schedules import Number, WarmupSchedule, register, total_steps


@register("cosine")
class Cosine(WarmupSchedule):
    """Half a cosine wave, from lr after the warmup down to lr · final_fraction at total_steps."""

    total_steps: int = total_steps()
    final_fraction: float = setting(
        0.0, "Share of the base rate at the end.", at_least=0, at_most=1
    )

    def factor(self, rounds_after_warmup: Number, ops: Any) -> Number:
        progress = ops.minimum(rounds_after_warmup / max(self.total_steps - self.warmup, 1), 1)
        wave = (1 + ops.cos(math.pi * progress)) / 2
        return self.final_fraction + (1 - self.final_fraction) * wave
