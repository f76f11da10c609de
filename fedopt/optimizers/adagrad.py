from collections.abc import Mapping
from typing import Any, ClassVar

from fedopt import Tensor, setting, xp
from fedopt.optimizers import ElementwiseOptimizer, Step, filled, register


@register("adagrad")
class Adagrad(ElementwiseOptimizer):
    """Adagrad (Duchi et al., 2011): v += g²; w −= lr · g / (√v + ε)."""

    is_pointwise: ClassVar[bool] = True

    initial_accumulator_value: float = setting(0.1, "Starting value of v.", at_least=0)
    epsilon: float = setting(1e-7, "Added to √v; τ in FedAdagrad.", above=0)

    run_defaults: ClassVar[Mapping[str, Any]] = {"initial_accumulator_value": 0.0}
    server_defaults: ClassVar[Mapping[str, Any]] = {"epsilon": 1e-3}

    def slots(self, param: Tensor) -> Tensor:
        return filled(param, self.initial_accumulator_value)

    def step(self, param: Tensor, grad: Tensor, v: Tensor, at: Step) -> tuple[Tensor, Tensor]:
        v = v + xp.square(grad)
        return param - at.lr * grad / (xp.sqrt(v) + self.epsilon), v
