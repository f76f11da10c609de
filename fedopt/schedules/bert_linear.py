from typing import Any

from fedopt.schedules import Formula, Number, register, total_steps


@register("bert_linear")
class BertLinear(Formula):
    """BERT's: rises from 0 as lr · r / warmup_steps, then falls as lr · (1 − r / total_steps)."""

    total_steps: int = total_steps()

    def rate(self, r: Number, ops: Any) -> Number:
        falling = 1 - ops.minimum(r / self.total_steps, 1)
        return self.learning_rate * ops.where(r < self.warmup, r / max(self.warmup, 1), falling)
