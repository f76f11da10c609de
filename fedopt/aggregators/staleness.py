"""The discount on an update that was made from an older model."""

from dataclasses import dataclass
from typing import NamedTuple

from fedopt import trees
from fedopt.aggregators.wrapper import Wrapper
from fedopt.backend import Params, Tensor, Tree


class StaleWeight(NamedTuple):
    """Stands in for a client's weight, which compression and clipping pass on untouched."""

    weight: Tensor
    discount: Tensor


@dataclass(frozen=True)
class Discounted(Wrapper):
    """Shortens the update and leaves its weight, so a mean of K still divides by K."""

    def lift(self, update: Params, weight: StaleWeight, state: Tree, key: Tensor) -> Tree:
        return self.inner.lift(trees.scale(update, weight.discount), weight.weight, state, key)
