from typing import Any

from fedopt.schedules import Number, WarmupSchedule, register


@register("constant")
class Constant(WarmupSchedule):
    """The base rate in every round after the warmup."""

    def factor(self, rounds_after_warmup: Number, ops: Any) -> Number:
        return ops.ones_like(rounds_after_warmup)
