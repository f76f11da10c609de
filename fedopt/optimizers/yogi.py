from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from fedopt import Tensor, Tree, setting, xp
from fedopt.optimizers import ElementwiseOptimizer, Step, average, filled, register, shrink


@register("yogi")
class Yogi(ElementwiseOptimizer):
    """Yogi (Zaheer et al., 2018): Adam with v += (1 − β₂) · sign(g² − v) · g²."""

    is_pointwise: ClassVar[bool] = True

    beta1: float = setting(0.9, "Decay of m, the mean of g.", at_least=0, below=1)
    beta2: float = setting(0.999, "How slowly v follows g².", at_least=0, below=1)
    epsilon: float = setting(1e-3, "Added to the uncorrected √v; τ in FedYogi.", above=0)
    l1_regularization_strength: float = setting(0.0, "Proximal L1 penalty.", at_least=0)
    l2_regularization_strength: float = setting(0.0, "Proximal L2 penalty.", at_least=0)
    initial_accumulator_value: float = setting(1.0, "Starting value of v.", at_least=0)
    activation: Literal["sign", "tanh"] = setting("sign", "sign(x), or the smooth tanh(10x).")
    bias_correction: bool = setting(True, "Correct m and v as Adam does; FedYogi has none.")

    run_defaults: ClassVar[Mapping[str, Any]] = {"initial_accumulator_value": 0.0}

    def slots(self, param: Tensor) -> Tree:
        return {"m": xp.zeros_like(param), "v": filled(param, self.initial_accumulator_value)}

    def step(self, param: Tensor, grad: Tensor, slots: Tree, at: Step) -> tuple[Tensor, Tree]:
        square = xp.square(grad)
        gap = square - slots["v"]
        direction = xp.sign(gap) if self.activation == "sign" else xp.tanh(10 * gap)
        m = average(slots["m"], grad, self.beta1)
        v = slots["v"] + (1 - self.beta2) * direction * square
        lr = at.lr
        if self.bias_correction:
            lr = lr * (xp.sqrt(at.correction(self.beta2)) / at.correction(self.beta1))
        rates = lr / (xp.sqrt(v) + self.epsilon)
        param = param - rates * m
        if self.l1_regularization_strength:
            param = shrink(param, self.l1_regularization_strength * rates)
        if self.l2_regularization_strength:
            param = param / (1 + self.l2_regularization_strength * rates)
        return param, {"m": m, "v": v}
