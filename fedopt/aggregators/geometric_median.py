from typing import ClassVar

from fedopt import Tensor, setting, xp
from fedopt.aggregators import CohortAggregator, register
from fedopt.aggregators.median import median


@register("geometric_median")
class GeometricMedian(CohortAggregator):
    """The point of least weighted distance to the updates (Pillutla et al., 2022). Holds the
    cohort in memory.

    Smoothed Weiszfeld steps find it. They start at the coordinates' median, which no outlier
    can drag far.
    """

    is_weighted: ClassVar[bool] = True

    iterations: int = setting(10, "Weiszfeld steps.", at_least=1, at_most=100_000)
    smoothing: float = setting(1e-6, "Smaller distances count as this one.", above=0)

    def combine(self, updates: Tensor, weights: Tensor) -> Tensor:
        # The square of a finite outlier can overflow in single precision.
        points, masses, start = (
            xp.astype(x, xp.float64) for x in (updates, weights, median(updates))
        )

        def improve(step: Tensor, centre: Tensor) -> Tensor:
            distances = xp.sqrt(xp.sum(xp.square(points - centre), 1))
            pull = masses / xp.maximum(distances, self.smoothing)
            return xp.matmul(pull[None] / xp.sum(pull), points)[0]

        return xp.loop(self.iterations, improve, start)
