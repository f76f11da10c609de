"""Order statistics of each coordinate (Yin et al., 2018)."""

from fedopt import Tensor, setting, xp
from fedopt.aggregators import CohortAggregator, register


def _mean_of_middle(updates: Tensor, cut: Tensor) -> Tensor:
    """Each coordinate's mean without its `cut` largest and `cut` smallest values."""
    largest_first, _ = xp.top_k(xp.permute_dims(updates, [1, 0]), xp.rows(updates) - cut)
    return xp.mean(largest_first[:, cut:], 1)


def median(updates: Tensor) -> Tensor:
    return _mean_of_middle(updates, (xp.rows(updates) - 1) // 2)


@register("median")
class Median(CohortAggregator):
    """Each coordinate's median (Yin et al., 2018). Holds the cohort in memory."""

    def combine(self, updates: Tensor, weights: Tensor) -> Tensor:
        return median(updates)


@register("trimmed_mean")
class TrimmedMean(CohortAggregator):
    """Each coordinate's mean less its extremes (Yin et al., 2018). Holds the cohort in memory."""

    fraction: float = setting(
        0.3, "Share of the cohort cut from each end, rounded down.", at_least=0, below=0.5
    )

    def tolerated(self, clients: int) -> int:
        return min(int(clients * self.fraction + 1e-9), super().tolerated(clients))

    def combine(self, updates: Tensor, weights: Tensor) -> Tensor:
        clients = xp.rows(updates)
        # In floating point, 0.29 × 100 falls just short of 29.
        cut = xp.astype(xp.astype(clients, xp.float64) * self.fraction + 1e-9, xp.int32)
        return _mean_of_middle(updates, xp.minimum(cut, (clients - 1) // 2))
