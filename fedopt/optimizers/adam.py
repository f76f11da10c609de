from typing import ClassVar

from fedopt import Tensor, Tree, setting, xp
from fedopt.optimizers import ElementwiseOptimizer, Step, moments, register, zeros


@register("adam")
class Adam(ElementwiseOptimizer):
    """Adam (Kingma and Ba, 2015): w −= lr · √(1 − β₂ᵗ) / (1 − β₁ᵗ) · m / (√v + ε)."""

    is_pointwise: ClassVar[bool] = True

    beta_1: float = setting(0.9, "Decay of m, the mean of g.", at_least=0, below=1)
    beta_2: float = setting(0.999, "Decay of v, the mean of g².", at_least=0, below=1)
    epsilon: float = setting(1e-7, "Added to the uncorrected √v; τ in FedAdam.", above=0)
    amsgrad: bool = setting(False, "Divide by the largest v so far.")
    bias_correction: bool = setting(True, "Correct m and v for their start; FedAdam has none.")

    def slots(self, param: Tensor) -> Tree:
        return zeros(param, "m", "v", "v_max") if self.amsgrad else zeros(param, "m", "v")

    def step(self, param: Tensor, grad: Tensor, slots: Tree, at: Step) -> tuple[Tensor, Tree]:
        m, v = moments(slots, grad, self.beta_1, self.beta_2)
        stepped = {"m": m, "v": v}
        if self.amsgrad:
            v = stepped["v_max"] = xp.maximum(slots["v_max"], v)
        lr = at.lr
        if self.bias_correction:
            lr = lr * (xp.sqrt(at.correction(self.beta_2)) / at.correction(self.beta_1))
        return param - lr * m / (xp.sqrt(v) + self.epsilon), stepped
