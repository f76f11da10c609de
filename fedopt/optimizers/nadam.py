from fedopt import Params, Tensor, Tree, setting, xp
from fedopt.optimizers import ElementwiseOptimizer, Step, moments, register, zeros


@register("nadam")
class Nadam(ElementwiseOptimizer):
    """Nadam (Dozat, 2016): Adam with Nesterov's look-ahead, its momentum rising towards β₁."""

    beta_1: float = setting(0.9, "Decay of m, the mean of g.", at_least=0, below=1)
    beta_2: float = setting(0.999, "Decay of v, the mean of g².", at_least=0, below=1)
    epsilon: float = setting(1e-7, "Added to the root of the corrected v.", above=0)

    def _momentum(self, count: Tensor) -> Tensor:
        return self.beta_1 * (1 - 0.5 * 0.96 ** (0.004 * count))

    def slots(self, param: Tensor) -> Tree:
        return zeros(param, "m", "v")

    def init(self, params: Params) -> Tree:
        return super().init(params) | {"product": xp.ones([], xp.float64)}

    def update(self, grads: Params, state: Tree, params: Params, lr: Tensor) -> tuple[Params, Tree]:
        # All parameters share one product of the momenta so far; each step only borrows it.
        count = xp.astype(state["count"] + 1, xp.float64)
        shared = {"product": state["product"] * self._momentum(count)}
        lent = {name: {**slots, **shared} for name, slots in state["slots"].items()}
        params, state = super().update(grads, {**state, "slots": lent}, params, lr)
        return params, state | shared

    def step(self, param: Tensor, grad: Tensor, slots: Tree, at: Step) -> tuple[Tensor, Tree]:
        m, v = moments(slots, grad, self.beta_1, self.beta_2)
        product = xp.astype(slots["product"], param.dtype)
        now, then = self._momentum(at.count), self._momentum(at.count + 1)
        ahead = (1 - now) / (1 - product) * grad + then / (1 - product * then) * m
        root = xp.sqrt(v / at.correction(self.beta_2))
        return param - at.lr * ahead / (root + self.epsilon), {"m": m, "v": v}
