"""A plug-in with an optimizer and a schedule. Copy it to start your own.

fedopt list optimizers lion --plugin=experiments/plugins/lion.py
fedopt run --plugin=experiments/plugins/lion.py --server_optimizer=lion \
    --server_learning_rate=0.01 --server_lr_schedule=halving --server_lr_every=50
"""

from dataclasses import dataclass

from fedopt import Tensor, optimizers, schedules, setting, xp
from fedopt.optimizers import ElementwiseOptimizer, Step


@optimizers.register("lion")
@dataclass(frozen=True)
class Lion(ElementwiseOptimizer):
    """Lion (Chen et al., 2023): w −= lr · sign(β₁ · m + (1 − β₁) · g)."""

    beta_1: float = setting(0.9, "Weight of m in the direction.", at_least=0, below=1)
    beta_2: float = setting(0.99, "Decay of m, the mean of g.", at_least=0, below=1)

    def slots(self, param: Tensor) -> Tensor:
        return xp.zeros_like(param)

    def step(self, param: Tensor, grad: Tensor, m: Tensor, at: Step) -> tuple[Tensor, Tensor]:
        direction = xp.sign(self.beta_1 * m + (1 - self.beta_1) * grad)
        return param - at.lr * direction, self.beta_2 * m + (1 - self.beta_2) * grad


@schedules.register("halving")
@dataclass(frozen=True)
class Halving(schedules.Schedule):
    """Halves the rate at fixed intervals."""

    every: int = setting(100, "Rounds between halvings.", at_least=1)

    def __call__(self, round_index: int) -> float:
        return self.learning_rate * 0.5 ** (round_index // self.every)
