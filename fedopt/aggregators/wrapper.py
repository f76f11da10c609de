from dataclasses import dataclass
from typing import Any

from fedopt.aggregators.base import Aggregate, Aggregator
from fedopt.backend import Params, Tensor, Tree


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
