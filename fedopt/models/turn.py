"""One client's use of a model, from its first batch to its last."""

from collections.abc import Callable, Collection

from fedopt import xp
from fedopt.backend import Params, Tensor, Tree


class Turn:
    """For a model that is a pure function, and so needs nothing of its own."""

    is_pure = True

    def __init__(self, channels_last: Collection[str] = ()) -> None:
        self.channels_last = channels_last
        """The kernels that the model takes in that layout on a CPU."""

    def own(self, tree: Tree) -> Tree:
        """The client's working state, in tensors that the model may write to."""
        return tree

    def gradient(
        self,
        number: int,
        objective: Callable[[Params, Params], tuple[Tensor, Tree]],
        params: Params,
        others: Params,
    ) -> Tree:
        """`xp.gradient` of `objective(params, others)`. `number` counts a step's gradients."""
        return xp.gradient(lambda watched: objective(watched, others), params)

    def end(self, frozen: Collection[str]) -> None:
        """Refuses a model that has changed any of these weights."""
