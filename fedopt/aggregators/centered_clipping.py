from fedopt import Params, Tensor, Tree, setting, trees, xp
from fedopt.aggregators import Aggregate, CohortAggregator, as_vector, combined, register


@register("centered_clipping")
class CenteredClipping(CohortAggregator):
    """Moves a centre by the mean of the updates' clipped offsets from it (Karimireddy et al.,
    2021). Holds the cohort in memory.

    The centre c starts at 0, lasts from round to round, and is the aggregate. Each iteration adds
    the mean of (xᵢ − c) · min(1, τ / ‖xᵢ − c‖).
    """

    radius: float = setting(
        0.5, "τ; about the norm of an honest update.", at_least=1e-30, at_most=1e30
    )
    iterations: int = setting(1, "L, the moves in a round.", at_least=1, at_most=100_000)

    def init(self, params: Params) -> Params:
        return trees.zeros_like(params)

    def for_clients(self, state: Tree) -> Tree:
        return ()

    def combine(self, updates: Tensor, weights: Tensor, centre: Tensor = None) -> Tensor:
        # The square of a finite outlier can overflow in single precision.
        points = xp.astype(updates, xp.float64)

        def move(step: Tensor, centre: Tensor) -> Tensor:
            offsets = points - centre
            distances = xp.sqrt(xp.sum(xp.square(offsets), 1, True))
            return centre + xp.mean(offsets * (self.radius / xp.maximum(distances, self.radius)), 0)

        start = xp.zeros([updates.shape[1]]) if centre is None else centre
        return xp.loop(self.iterations, move, xp.astype(start, xp.float64))

    def finish(self, partial: Tree, state: Params, key: Tensor) -> Aggregate:
        centre = as_vector({name: state[name] for name in partial["layout"]})
        update = combined(partial, lambda rows, weights: self.combine(rows, weights, centre))
        return Aggregate(update, {**state, **update})
