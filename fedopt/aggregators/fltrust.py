from typing import Any, ClassVar, Literal

from fedopt import Params, Tensor, Tree, xp
from fedopt.aggregators import Aggregate, CohortAggregator, as_vector, combined, register

_EPSILON = 1e-9


@register("fltrust")
class FlTrust(CohortAggregator):
    """FLTrust (Cao et al., 2021): trusts an update as far as it points where the server's own does.

    The server trains on its rows as a client would, which gives D₀. Each update is scaled to the
    length of D₀, and weighted by max(0, cos(Dᵢ, D₀)). Holds the cohort in memory.
    """

    server_rows: ClassVar[Literal["labelled"]] = "labelled"

    def prepare(self, state: Tree, server: Any) -> Params:
        return server.rows.update()

    def combine(self, updates: Tensor, weights: Tensor, own: Tensor = None) -> Tensor:
        # The square of a finite outlier can overflow in single precision.
        updates, own = xp.astype(updates, xp.float64), xp.astype(own, xp.float64)
        length = xp.sqrt(xp.sum(xp.square(own)))
        directions = xp.divide_no_nan(updates, xp.sqrt(xp.sum(xp.square(updates), 1, True)))
        trust = xp.maximum(xp.divide_no_nan(xp.sum(directions * own, 1, True), length), 0)
        return length * xp.sum(trust * directions, 0) / (xp.sum(trust) + _EPSILON)

    def finish(self, partial: Tree, state: Params, key: Tensor) -> Aggregate:
        own = as_vector(state)
        return Aggregate(combined(partial, lambda rows, weights: self.combine(rows, weights, own)))
