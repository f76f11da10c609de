from typing import ClassVar

from fedopt import Tensor, Tree, setting, xp
from fedopt.optimizers import ElementwiseOptimizer, Step, register


@register("sgd")
class SGD(ElementwiseOptimizer):
    """Gradient descent, the rate inside the velocity: u = momentum · u − lr · g; w += u."""

    is_pointwise: ClassVar[bool] = True
    is_linear: ClassVar[bool] = True

    momentum: float = setting(0.0, "Decay of u; 0.9 makes FedAvgM.", at_least=0, at_most=1)
    nesterov: bool = setting(False, "Look ahead: w += momentum · u − lr · g.")

    @property
    def is_plain_descent(self) -> bool:
        return not self.momentum and type(self) is SGD

    def slots(self, param: Tensor) -> Tree:
        return xp.zeros_like(param) if self.momentum else ()

    def step(self, param: Tensor, grad: Tensor, u: Tree, at: Step) -> tuple[Tensor, Tree]:
        if not self.momentum:
            return xp.descend(param, grad, at.lr), u
        descent = xp.scaled(grad, at.lr)
        u = self.momentum * u - descent
        return param + (self.momentum * u - descent if self.nesterov else u), u
