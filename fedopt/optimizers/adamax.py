from typing import ClassVar

from fedopt import Tensor, Tree, setting, xp
from fedopt.optimizers import ElementwiseOptimizer, Step, average, register, zeros


@register("adamax")
class Adamax(ElementwiseOptimizer):
    """AdaMax (Kingma and Ba, 2015): v = max(β₂ · v, |g|); w −= lr / (1 − β₁ᵗ) · m / (v + ε)."""

    is_pointwise: ClassVar[bool] = True

    beta_1: float = setting(0.9, "Decay of m, the mean of g.", at_least=0, below=1)
    beta_2: float = setting(0.999, "Decay of v, the peak of |g|.", at_least=0, below=1)
    epsilon: float = setting(1e-7, "Added to v.", above=0)

    def slots(self, param: Tensor) -> Tree:
        return zeros(param, "m", "v")

    def step(self, param: Tensor, grad: Tensor, slots: Tree, at: Step) -> tuple[Tensor, Tree]:
        m = average(slots["m"], grad, self.beta_1)
        v = xp.maximum(self.beta_2 * slots["v"], xp.abs(grad))
        lr = at.lr / at.correction(self.beta_1)
        return param - lr * m / (v + self.epsilon), {"m": m, "v": v}
