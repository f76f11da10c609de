from collections.abc import Collection, Mapping
from typing import Any, ClassVar

from fedopt import Tensor, Tree, setting, xp
from fedopt.optimizers import DecayingOptimizer, Step, moments, register, zeros


@register("adamw")
class AdamW(DecayingOptimizer):
    """AdamW (Loshchilov and Hutter, 2019): w −= lr · (m / (√v + ε) + decay · w)."""

    weight_decay_rate: float = setting(0.0, "Decoupled weight decay.", at_least=0)
    beta_1: float = setting(0.9, "Decay of m, the mean of g.", at_least=0, below=1)
    beta_2: float = setting(0.999, "Decay of v, the mean of g².", at_least=0, below=1)
    epsilon: float = setting(1e-6, "Added to √v.", above=0)
    bias_correction: bool = setting(False, "Correct m and v, as PyTorch does and BERT does not.")

    run_defaults: ClassVar[Mapping[str, Any]] = {"bias_correction": True}

    def slots(self, param: Tensor) -> Tree:
        return zeros(param, "m", "v")

    def step(self, param: Tensor, grad: Tensor, slots: Tree, at: Step) -> tuple[Tensor, Tree]:
        m, v = moments(slots, grad, self.beta_1, self.beta_2)
        mean, square = m, v
        if self.bias_correction:
            mean, square = m / at.correction(self.beta_1), v / at.correction(self.beta_2)
        u = mean / (xp.sqrt(square) + self.epsilon)
        u = self.decayed(u, self.weight_decay_rate, param, at.name)
        return param - at.lr * u, {"m": m, "v": v}

    def warnings(self, names: Collection[str]) -> list[str]:
        if self.exclude_from_weight_decay and not self.weight_decay_rate:
            return ["exclude_from_weight_decay does nothing, as weight_decay_rate is 0."]
        return super().warnings(names)
