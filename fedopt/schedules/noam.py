from typing import Any

from fedopt import setting
from fedopt.schedules import Formula, Number, register


@register("noam")
class Noam(Formula):
    """The Transformer's: lr / √dim · min(1 / √s, s / warmup_steps^1.5), where s = r + 1."""

    learning_rate: float = setting(1.0, "Scales the whole schedule.", at_least=0, at_most=1e38)
    warmup_steps: int | None = setting(4000, "Rounds of linear warmup; none if 0 or less.")
    dim: int = setting(512, "The model's width.", at_least=1)

    def rate(self, r: Number, ops: Any) -> Number:
        share = 1 / ops.sqrt(r + 1)
        if self.warmup:
            share = ops.minimum(share, (r + 1) * self.warmup**-1.5)
        return self.learning_rate * self.dim**-0.5 * share
