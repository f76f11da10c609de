from fedopt import Tensor, setting, xp
from fedopt.optimizers import LayerwiseOptimizer, Step, average, register


@register("lars")
class LARS(LayerwiseOptimizer):
    """LARS (You et al., 2017): m averages g + decay · w; w −= lr · ‖w‖ / (‖m‖ + ε) · m."""

    momentum: float = setting(0.9, "Decay of m.", at_least=0, below=1)
    weight_decay_rate: float = setting(0.0, "Adds this share of w to g.", at_least=0)
    epsilon: float = setting(1e-3, "Added to ‖m‖ in the trust ratio.", at_least=0)

    def slots(self, param: Tensor) -> Tensor:
        return xp.zeros_like(param)

    def step(self, param: Tensor, grad: Tensor, m: Tensor, at: Step) -> tuple[Tensor, Tensor]:
        m = average(m, self.decayed(grad, self.weight_decay_rate, param, at.name), self.momentum)
        return param - at.lr * self.adapted(m, param, at.name, self.epsilon), m
