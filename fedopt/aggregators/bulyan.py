import math

from fedopt import Tensor, setting, xp
from fedopt.aggregators import BYTES_PER_PAIR, CohortAggregator, register, squared_distances
from fedopt.aggregators.median import median


@register("bulyan")
class Bulyan(CohortAggregator):
    """Krum picks n − 2f updates, one by one; each coordinate then averages the n − 4f of their
    values nearest to its median (El Mhamdi et al., 2018). Holds the cohort in memory.

    In a round with too few replies, f is as large as they allow.
    """

    byzantine: int = setting(1, "f, the most bad clients in a cohort.", at_least=0, at_most=10**7)

    def objection(self, clients: int) -> str | None:
        if clients >= (fewest := 4 * self.byzantine + 3):
            return None
        return (
            f"needs at least {fewest} clients a round, not {clients}, for --bulyan_byzantine="
            f"{self.byzantine}. Raise --clients_per_round."
        )

    def tolerated(self, clients: int) -> int:
        return self.byzantine

    def bytes_held(self, clients: int, parameters: int) -> int:
        return super().bytes_held(clients, parameters) + BYTES_PER_PAIR * clients**2

    def combine(self, updates: Tensor, weights: Tensor) -> Tensor:
        clients = xp.rows(updates)
        bad = xp.minimum(xp.maximum((clients - 3) // 4, 0), self.byzantine)
        selection = xp.take(updates, _picked(updates, bad))
        by_coordinate = xp.permute_dims(selection, [1, 0])
        closeness = -xp.abs(by_coordinate - median(selection)[:, None])
        _, nearest = xp.top_k(closeness, clients - 4 * bad)
        return xp.mean(xp.take_along_axis(by_coordinate, nearest), 1)


def _picked(updates: Tensor, bad: Tensor) -> Tensor:
    """The places of the n − 2f updates that Krum picks. In a tie, the earlier wins."""
    clients, distances = xp.rows(updates), squared_distances(updates)
    neighbours = xp.argsort(distances)
    rising = xp.take_along_axis(distances, neighbours)

    def pick(done: Tensor, remains: Tensor) -> Tensor:
        # One more than the neighbours, as each update is its own nearest.
        wanted = xp.astype(xp.maximum(clients - done - bad - 1, 2), xp.float64)
        counts = xp.take(remains, neighbours)
        scores = xp.sum(xp.where(xp.cumulative_sum(counts, 1) <= wanted, rising * counts, 0), 1)
        best = xp.argmax(xp.where(remains > 0, -scores, -math.inf))
        return xp.where(xp.equal(xp.arange(clients), best), 0, remains)

    remains = xp.loop(clients - 2 * bad, pick, xp.ones_like(xp.diagonal(distances)))
    return xp.top_k(-remains, clients - 2 * bad)[1]
