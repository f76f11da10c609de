"""The aggregator interface."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, ClassVar, Literal, NamedTuple

from fedopt import trees, xp
from fedopt.backend import Params, Tensor, Tree
from fedopt.registry import Registry
from fedopt.settings import Settings


def size_in_bytes(tree: Tree) -> int:
    tensors = map(xp.asarray, trees.leaves(tree))
    return sum(math.prod(tensor.shape) * xp.itemsize(tensor) for tensor in tensors)


class Aggregate(NamedTuple):
    """What an aggregator makes of a cohort."""

    update: Params
    """Not finite if there was nothing to combine; the server then stands still."""
    state: Tree = ()
    metrics: Mapping[str, Tensor] = MappingProxyType({})
    """Scalars by their whole column name."""


@dataclass(frozen=True)
class Aggregator(Settings, ABC):
    """A fold over updates: each is lifted to a partial result, and partials merge in any grouping.

    A partial may grow along its first axes, as when it keeps every update.
    """

    is_weighted: ClassVar[bool] = True
    """If not, --client_weighting is uniform."""
    holds_cohort: ClassVar[bool] = False
    """Whether it keeps all of a round's updates, to compare them."""
    is_mean: ClassVar[bool] = False
    """Whether it is `Mean`'s sum and division, for which privacy's noise and ε hold."""
    server_rows: ClassVar[Literal["labelled", "unlabelled"] | None] = None
    """What `prepare` needs in `server.rows`."""

    def __init_subclass__(cls) -> None:
        # A subclass may compute anything, so it must make this claim itself.
        cls.is_mean = vars(cls).get("is_mean", False)

    @property
    def adds_up(self) -> bool:
        """Whether `merge` is a plain sum, which can then be taken over many clients at once."""
        return self.is_mean

    def objection(self, clients: int) -> str | None:
        """Why this cohort size will not do, if so, to follow "--aggregator is NAME, which"."""
        return None

    def bytes_held(self, clients: int, parameters: int) -> int:
        """The most memory that it needs, if that grows with the cohort."""
        return 0

    def bytes_sent(self, update: Params) -> int:
        """The size of one client's update on its way to the server."""
        return size_in_bytes(update)

    def init(self, params: Params) -> Tree:
        """State that lasts from round to round. Clients see it too."""
        return ()

    def for_clients(self, state: Tree) -> Tree:
        """The part of the state that `lift` reads. The rest need not leave the server."""
        return state

    def prepare(self, state: Tree, server: Any) -> Tree:
        """What `finish` gets as its state, given the `algorithms.Server` of this round."""
        return state

    def arriving(self, update: Params, state: Tree, key: Tensor) -> Params:
        """What the compression and clipping in `lift` make of an update."""
        return update

    @abstractmethod
    def zero(self, params: Params) -> Tree:
        """The partial of no clients."""

    @abstractmethod
    def lift(self, update: Params, weight: Tensor, state: Tree, key: Tensor) -> Tree:
        """The partial of one client."""

    @abstractmethod
    def merge(self, first: Tree, second: Tree) -> Tree:
        """The partial of two groups of clients. It must be associative."""

    @abstractmethod
    def finish(self, partial: Tree, state: Tree, key: Tensor) -> Aggregate:
        """The combined update."""


@dataclass(frozen=True)
class Wrapper(Aggregator):
    """An aggregator around another, which it leaves to do whatever is not overridden."""

    inner: Aggregator

    def __post_init__(self) -> None:
        """The fields are checked already, and are no flags."""

    @property
    def adds_up(self) -> bool:
        return self.inner.adds_up

    def init(self, params: Params) -> Tree:
        return self.inner.init(params)

    def for_clients(self, state: Tree) -> Tree:
        return self.inner.for_clients(state)

    def prepare(self, state: Tree, server: Any) -> Tree:
        return self.inner.prepare(state, server)

    def arriving(self, update: Params, state: Tree, key: Tensor) -> Params:
        return self.inner.arriving(update, state, key)

    def zero(self, params: Params) -> Tree:
        return self.inner.zero(params)

    def lift(self, update: Params, weight: Tensor, state: Tree, key: Tensor) -> Tree:
        return self.inner.lift(update, weight, state, key)

    def merge(self, first: Tree, second: Tree) -> Tree:
        return self.inner.merge(first, second)

    def finish(self, partial: Tree, state: Tree, key: Tensor) -> Aggregate:
        return self.inner.finish(partial, state, key)

    def bytes_held(self, clients: int, parameters: int) -> int:
        return self.inner.bytes_held(clients, parameters)

    def bytes_sent(self, update: Params) -> int:
        return self.inner.bytes_sent(update)


registry: Registry[Aggregator] = Registry("aggregator", Aggregator, "fedopt.aggregators")
