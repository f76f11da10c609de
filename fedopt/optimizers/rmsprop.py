from typing import ClassVar

from fedopt import Tensor, Tree, setting, xp
from fedopt.optimizers import ElementwiseOptimizer, Step, average, register, zeros


@register("rmsprop")
class RMSprop(ElementwiseOptimizer):
    """RMSprop (Tieleman and Hinton, 2012): v averages g²; w −= lr · g / (√v + ε)."""

    is_pointwise: ClassVar[bool] = True

    rho: float = setting(0.9, "Decay of v.", at_least=0, below=1)
    momentum: float = setting(0.0, "Decay of a velocity of such steps.", at_least=0, at_most=1)
    epsilon: float = setting(1e-7, "Added to √v; with momentum, to v inside the root.", above=0)
    centered: bool = setting(False, "Take the squared mean of g from v, leaving the variance.")

    def slots(self, param: Tensor) -> Tree:
        used = {"v": True, "c": self.centered, "u": self.momentum}
        return zeros(param, *(name for name in used if used[name]))

    def step(self, param: Tensor, grad: Tensor, slots: Tree, at: Step) -> tuple[Tensor, Tree]:
        slots = dict(slots)
        q = slots["v"] = average(slots["v"], xp.square(grad), self.rho)
        if self.centered:
            slots["c"] = average(slots["c"], grad, self.rho)
            # Under a steady gradient, rounding takes the variance below zero.
            q = xp.maximum(q - xp.square(slots["c"]), 0)
        if not self.momentum:
            return param - at.lr * grad / (xp.sqrt(q) + self.epsilon), slots
        slots["u"] = self.momentum * slots["u"] + at.lr * grad / xp.sqrt(q + self.epsilon)
        return param - slots["u"], slots
