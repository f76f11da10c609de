from typing import ClassVar

from fedopt import Params, Tensor, Tree, trees, xp
from fedopt.aggregators import Aggregate, Aggregator, register


@register("mean")
class Mean(Aggregator):
    """The mean of the updates, weighted as --client_weighting says."""

    is_mean: ClassVar[bool] = True

    def zero(self, params: Params) -> Tree:
        return {"sum": trees.zeros_like(params), "weight": xp.zeros([])}

    def lift(self, update: Params, weight: Tensor, state: Tree, key: Tensor) -> Tree:
        return {"sum": trees.scale(update, weight), "weight": weight}

    def merge(self, first: Tree, second: Tree) -> Tree:
        return trees.add(first, second)

    def finish(self, partial: Tree, state: Tree, key: Tensor) -> Aggregate:
        return Aggregate(trees.map_leaves(lambda total: total / partial["weight"], partial["sum"]))
