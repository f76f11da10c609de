from fedopt import Tensor, Tree, setting, xp
from fedopt.optimizers import LayerwiseOptimizer, Step, moments, register, zeros


@register("lamb")
class LAMB(LayerwiseOptimizer):
    """LAMB (You et al., 2020): u = m̂ / (√v̂ + ε) + decay · w; w −= lr · ‖w‖ / ‖u‖ · u."""

    beta_1: float = setting(0.9, "Decay of m, the mean of g.", at_least=0, below=1)
    beta_2: float = setting(0.999, "Decay of v, the mean of g².", at_least=0, below=1)
    epsilon: float = setting(1e-6, "Added to the root of the corrected v.", above=0)
    weight_decay: float = setting(0.0, "Adds this share of w to u.", at_least=0)

    def slots(self, param: Tensor) -> Tree:
        return zeros(param, "m", "v")

    def step(self, param: Tensor, grad: Tensor, slots: Tree, at: Step) -> tuple[Tensor, Tree]:
        m, v = moments(slots, grad, self.beta_1, self.beta_2)
        root = xp.sqrt(v / at.correction(self.beta_2))
        u = m / at.correction(self.beta_1) / (root + self.epsilon)
        u = self.decayed(u, self.weight_decay, param, at.name)
        return param - at.lr * self.adapted(u, param, at.name), {"m": m, "v": v}
