from typing import ClassVar

from fedopt import Tensor, setting, xp
from fedopt.optimizers import ElementwiseOptimizer, Step, register


@register("momentum")
class Momentum(ElementwiseOptimizer):
    """Momentum with the rate outside the velocity: u = momentum · u + g; w −= lr · u."""

    is_pointwise: ClassVar[bool] = True
    is_linear: ClassVar[bool] = True

    momentum: float = setting(0.9, "Decay of u.", at_least=0, at_most=1)
    nesterov: bool = setting(False, "Look ahead: w −= lr · (g + momentum · u).")

    def slots(self, param: Tensor) -> Tensor:
        return xp.zeros_like(param)

    def step(self, param: Tensor, grad: Tensor, u: Tensor, at: Step) -> tuple[Tensor, Tensor]:
        u = self.momentum * u + grad
        return param - at.lr * (grad + self.momentum * u if self.nesterov else u), u
