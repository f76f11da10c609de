"""Steps that average honest updates together before a robust aggregator sees them.

The less the honest updates differ, the less room an attacker has to hide among them.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from fedopt import xp
from fedopt.aggregators.base import Aggregate, Aggregator, Wrapper
from fedopt.aggregators.cohort import BYTES_PER_PAIR, CohortAggregator, squared_distances
from fedopt.backend import Tensor, Tree
from fedopt.registry import Registry
from fedopt.rng import Stream
from fedopt.settings import Settings, setting


@dataclass(frozen=True)
class Premix(Settings, ABC):
    @abstractmethod
    def groups(self, updates: Tensor, tolerated: int, key: Tensor) -> Tensor:
        """A matrix of truths, with a row for each mean to pass on and a column for each update.

        `tolerated` is how many bad clients the aggregator allows for in a full cohort.
        """

    def passed_on(self, clients: int) -> int:
        """How many means it makes of this many updates."""
        return clients

    def objection(self, clients: int) -> str | None:
        """Why this cohort size will not do, if so, to follow "--premix is NAME, which"."""
        return None

    def around(self, aggregator: Aggregator, clients: int) -> Aggregator:
        assert isinstance(aggregator, CohortAggregator)
        return Premixed(aggregator, self, aggregator.tolerated(clients))


registry: Registry[Premix] = Registry("premix", Premix, "fedopt.aggregators")
get = registry.get
register = registry.register


@dataclass(frozen=True)
class Premixed(Wrapper):
    """A mean weighs what its members do on average."""

    premix: Premix
    tolerated: int

    def bytes_held(self, clients: int, parameters: int) -> int:
        mixing = 16 * clients * parameters + BYTES_PER_PAIR * clients**2
        return self.inner.bytes_held(clients, parameters) + mixing

    def finish(self, partial: Tree, state: Tree, key: Tensor) -> Aggregate:
        rows, weights = partial["rows"], partial["weights"]

        def mixed() -> tuple[Tensor, Tensor]:
            groups = self.premix.groups(rows, self.tolerated, xp.random.fold_in(key, Stream.PREMIX))
            members = xp.astype(groups, xp.float32)
            shares = members / xp.sum(members, 1, True)
            return xp.matmul(shares, rows), xp.sum(shares * weights, 1)

        means, masses = xp.cond(xp.rows(rows) > 0, mixed, lambda: (rows, weights))
        return self.inner.finish({**partial, "rows": means, "weights": masses}, state, key)


@registry.register("none")
class Unmixed(Premix):
    """The aggregator gets the updates themselves."""

    def groups(self, updates: Tensor, tolerated: int, key: Tensor) -> Tensor:
        places = xp.arange(xp.rows(updates))
        return xp.equal(places[:, None], places)

    def around(self, aggregator: Aggregator, clients: int) -> Aggregator:
        return aggregator


@registry.register("nearest")
class NearestNeighbours(Premix):
    """Each update becomes the mean of the n − f nearest, itself included (Allouah et al., 2023).

    In a round with too few replies, f is the most that is still a minority.
    """

    byzantine: int | None = setting(
        None, "f; by default as many as the aggregator tolerates.", at_least=0, at_most=10**7
    )

    def objection(self, clients: int) -> str | None:
        if self.byzantine is None or 2 * self.byzantine < clients:
            return None
        return (
            f"needs more than {2 * self.byzantine} clients a round, not {clients}, for "
            f"--premix_byzantine={self.byzantine}. Raise --clients_per_round."
        )

    def groups(self, updates: Tensor, tolerated: int, key: Tensor) -> Tensor:
        clients = xp.rows(updates)
        bad = xp.minimum(
            (clients - 1) // 2, tolerated if self.byzantine is None else self.byzantine
        )
        ranks = xp.argsort(xp.argsort(squared_distances(updates)))
        return ranks < clients - bad


@registry.register("bucketing")
class Bucketing(Premix):
    """Shuffles the updates, and passes on the mean of every s (Karimireddy et al., 2022)."""

    bucket_size: int = setting(2, "s; the last bucket may be smaller.", at_least=1, at_most=10**7)

    def passed_on(self, clients: int) -> int:
        return math.ceil(clients / self.bucket_size)

    def groups(self, updates: Tensor, tolerated: int, key: Tensor) -> Tensor:
        clients = xp.rows(updates)
        bucket_of = xp.argsort(xp.random.uniform([clients], key)) // self.bucket_size
        return xp.equal(xp.arange((clients - 1) // self.bucket_size + 1)[:, None], bucket_of)
