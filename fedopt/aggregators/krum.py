from fedopt import Tensor, setting, xp
from fedopt.aggregators import BYTES_PER_PAIR, CohortAggregator, register, squared_distances


@register("krum")
class Krum(CohortAggregator):
    """The update nearest to its n − f − 2 neighbours (Blanchard et al., 2017). Holds the cohort
    in memory.

    In a round with too few replies, the nearest neighbour alone decides.
    """

    byzantine: int = setting(1, "f, the most bad clients in a cohort.", at_least=0, at_most=10**7)
    selected: int = setting(
        1, "How many of the best to average; above 1 is Multi-Krum.", at_least=1, at_most=10**7
    )

    def objection(self, clients: int) -> str | None:
        fewest = max(2 * self.byzantine + 3, self.byzantine + self.selected)
        if clients >= fewest:
            return None
        return (
            f"needs at least {fewest} clients a round, not {clients}, for --krum_byzantine="
            f"{self.byzantine} and --krum_selected={self.selected}. Raise --clients_per_round."
        )

    def tolerated(self, clients: int) -> int:
        return self.byzantine

    def bytes_held(self, clients: int, parameters: int) -> int:
        return super().bytes_held(clients, parameters) + BYTES_PER_PAIR * clients**2

    def combine(self, updates: Tensor, weights: Tensor) -> Tensor:
        clients = xp.rows(updates)
        # One more than the neighbours, as each update is its own nearest.
        nearest = xp.minimum(xp.maximum(clients - self.byzantine - 1, 2), clients)
        scores = xp.sum(xp.top_k(-squared_distances(updates), nearest)[0], 1)
        _, best = xp.top_k(scores, xp.minimum(self.selected, clients))
        return xp.mean(xp.take(updates, best), 0)
