from typing import ClassVar

from fedopt import Tensor, Tree, setting, xp
from fedopt.optimizers import ElementwiseOptimizer, Step, average, register, zeros


@register("adadelta")
class Adadelta(ElementwiseOptimizer):
    """Adadelta (Zeiler, 2012, where lr is 1): d = g · √(x + ε) / √(v + ε); w −= lr · d."""

    is_pointwise: ClassVar[bool] = True

    rho: float = setting(0.95, "Decay of v and x, the means of g² and d².", at_least=0, below=1)
    epsilon: float = setting(1e-7, "Added inside both roots; sizes the first steps.", above=0)

    def slots(self, param: Tensor) -> Tree:
        return zeros(param, "v", "x")

    def step(self, param: Tensor, grad: Tensor, slots: Tree, at: Step) -> tuple[Tensor, Tree]:
        v = average(slots["v"], xp.square(grad), self.rho)
        d = grad * xp.sqrt(slots["x"] + self.epsilon) / xp.sqrt(v + self.epsilon)
        return param - at.lr * d, {"v": v, "x": average(slots["x"], xp.square(d), self.rho)}
