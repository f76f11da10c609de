from collections.abc import Mapping
from typing import Any, ClassVar

from fedopt import Tensor, Tree, setting, xp
from fedopt.optimizers import ElementwiseOptimizer, Step, filled, register, shrink
from fedopt.trees import choose


@register("ftrl")
class Ftrl(ElementwiseOptimizer):
    """FTRL-Proximal (McMahan et al., 2013), which recomputes w from sums of the gradients.

    Without `warm_start` it is Keras's, which forgets most of the starting weights and scales w
    with the rate. A step at a rate of 0 changes nothing.
    """

    forgets_weights: ClassVar[bool] = True

    learning_rate_power: float = setting(-0.5, "The rate falls as v to this power.", at_most=0)
    initial_accumulator_value: float = setting(0.1, "Starting value of v, Σg².", at_least=0)
    l1_regularization_strength: float = setting(0.0, "L1 penalty.", at_least=0)
    l2_regularization_strength: float = setting(0.0, "L2 penalty that steadies w.", at_least=0)
    l2_shrinkage_regularization_strength: float = setting(
        0.0, "L2 penalty that joins the gradient.", at_least=0
    )
    beta: float = setting(0.0, "Added to the power of v, as ε is elsewhere.", at_least=0)
    warm_start: bool = setting(False, "Go on from the starting weights, and as the rate changes.")

    run_defaults: ClassVar[Mapping[str, Any]] = {
        "warm_start": True,
        "initial_accumulator_value": 1e-6,
    }

    def slots(self, param: Tensor) -> Tree:
        slots = {"v": filled(param, self.initial_accumulator_value), "z": xp.zeros_like(param)}
        return slots | ({"inverse_rate": xp.zeros_like(param)} if self.warm_start else {})

    def _power(self, v: Tensor) -> Tensor:
        return xp.sqrt(v) if self.learning_rate_power == -0.5 else v**-self.learning_rate_power

    def step(self, param: Tensor, grad: Tensor, slots: Tree, at: Step) -> tuple[Tensor, Tree]:
        v = slots["v"] + xp.square(grad)
        scale = self._power(v)
        pull = 2 * self.l2_shrinkage_regularization_strength * param
        inverse_rate = (scale + self.beta) / at.lr
        if self.warm_start:
            growth, kept = inverse_rate - slots["inverse_rate"], {"inverse_rate": inverse_rate}
        else:
            growth, kept = (scale - self._power(slots["v"])) / at.lr, {}
        z = slots["z"] + grad + pull - growth * param
        curvature = inverse_rate + 2 * self.l2_regularization_strength
        solved = xp.divide_no_nan(-shrink(z, self.l1_regularization_strength), curvature)
        return choose(xp.equal(at.lr, 0), (param, slots), (solved, {"v": v, "z": z, **kept}))
