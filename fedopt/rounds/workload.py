"""What an engine is asked to run, and what a round asks of it."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from fedopt.backend import Backend
from fedopt.models.base import Arrays
from fedopt.rounds.feed import Feed, Visit
from fedopt.rounds.memory import ClientMemory
from fedopt.rounds.messages import Broadcast, Controls, Memory, Partial, State, Summary, Work
from fedopt.rounds.recipe import Recipe


@dataclass(frozen=True)
class Workload:
    recipe: Recipe
    feed: Feed
    backend: Backend
    devices: list[str]
    """The first holds the server."""
    state: State
    """The server's first, on its device."""
    memory: Memory
    """A client's first."""
    frozen: Arrays
    sample: Work
    """Any client's, for the shapes and types."""

    @property
    def model_size(self) -> int:
        """The number of weights, frozen ones included."""
        weights = {**self.state.weights, **self.frozen}
        return sum(math.prod(weight.shape) for weight in weights.values())

    def feed_for(self, exchange: int) -> Feed:
        epochs = self.recipe.exchanges[exchange].own_epochs()
        if epochs is None:
            return self.feed
        return dataclasses.replace(self.feed, epochs=epochs, steps=None, purpose=f"{exchange} ")


class Block(NamedTuple):
    """Clients that start from one broadcast, and are trained and folded in one call."""

    sent: Broadcast
    round_num: int
    visits: Sequence[Visit]


class Trained(NamedTuple):
    partial: Partial
    memories: Sequence[Memory]
    """Each client's new one, as NumPy arrays. Empty if clients remember nothing."""


class Trainer(Protocol):
    """An engine, as a round sees it. `exchange` counts the round's exchanges from 0."""

    workload: Workload

    def broadcast(self, exchange: int, state: State, controls: Controls) -> Broadcast: ...

    def plan(self, visits: Sequence[Visit], memory: ClientMemory) -> list[list[Visit]]:
        """The clients of each block."""

    def train(
        self, exchange: int, blocks: Sequence[Block], memory: ClientMemory
    ) -> Iterator[Trained]:
        """Each block's result, in order."""

    def fold(self, exchange: int, partials: Iterable[Partial]) -> Partial: ...

    def apply(
        self, exchange: int, state: State, partial: Partial, controls: Controls
    ) -> tuple[State, Summary]:
        """The summary comes as NumPy arrays."""
