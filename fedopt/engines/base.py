"""The engine interface. A protocol calls it, and it never calls back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from fedopt.backend import Params, Tree
from fedopt.engines import runtime
from fedopt.rounds.loader import Job
from fedopt.rounds.messages import (
    Accumulator,
    Broadcast,
    ClientState,
    JobData,
    RoundInputs,
    State,
    Summary,
)
from fedopt.rounds.scoring import Scorer
from fedopt.rounds.state_store import ClientStateStore
from fedopt.rounds.training_setup import TrainingSetup

Item = TypeVar("Item")
Value = TypeVar("Value")


def dealt(options: Sequence[Item], client: int) -> Item:
    """A client's, when they are dealt to the clients in turn."""
    return options[client % len(options)]


class Stage(Protocol):
    def stage(self, client: int, memory: ClientState) -> None: ...


class Group(NamedTuple):
    """Clients that start from one broadcast, and whose replies are added up."""

    sent: Broadcast
    round_num: int
    jobs: Sequence[Job]
    new_states: Stage
    """Where their new states go."""


class Scoring(Protocol):
    """What an evaluation is made of. Rows and results are NumPy arrays; weights are tensors."""

    scorer: Scorer

    def map(
        self, function: Callable[[Tree, Item], Value], shared: Tree, items: Iterable[Item]
    ) -> Iterator[Value]:
        """`function(shared, item)` for each item, in order. Each device has a copy of `shared`."""

    def broadcast(self, exchange: int, state: State, inputs: RoundInputs) -> Broadcast: ...

    # The others are for the function that `map` calls.

    def evaluate(self, weights: Params, x: Tree, y: np.ndarray, batch_size: int) -> np.ndarray:
        """The scorer's sums over the rows."""

    def outputs(self, weights: Params, x: Tree) -> Tree:
        """The model's outputs for one batch."""

    def scored_outputs(self, weights: Params, x: Tree, y: np.ndarray) -> tuple[np.ndarray, Tree]:
        """The scorer's sums for one batch, and the outputs."""

    def call(self, function: Callable[[Params], Value], weights: Params) -> Value:
        """`function` of all the weights, frozen ones too. It runs op by op."""

    def personal_weights(self, sent: Broadcast, work: JobData, memory: ClientState) -> Params:
        """The weights that this client would use."""


class Engine(ABC):
    """Trains, reduces and scores. `exchange` counts a round's exchanges from 0."""

    setup: TrainingSetup
    scoring: Scoring
    parallelism: int = 1
    """How many clients it can train at once."""

    @abstractmethod
    def broadcast(self, exchange: int, state: State, inputs: RoundInputs) -> Broadcast: ...

    @abstractmethod
    def train(
        self, exchange: int, groups: Sequence[Group], store: ClientStateStore
    ) -> Iterator[Accumulator]:
        """Each group's replies, in order. The clients' states come from `store`."""

    @abstractmethod
    def merge(self, exchange: int, partials: Iterable[Accumulator]) -> Accumulator: ...

    @abstractmethod
    def apply(
        self, exchange: int, state: State, partial: Accumulator, inputs: RoundInputs
    ) -> tuple[State, Summary]:
        """The server's step. The summary comes as NumPy arrays."""

    @abstractmethod
    def close(self) -> None:
        """Ends every thread and process of the engine."""

    @property
    def groups(self) -> Sequence["Engine"]:
        """If clients keep models of different architectures, the engine of each."""
        return [self]

    def completed(self, state: State) -> State:
        """With anything that is too costly for every round, and is needed to score or store it."""
        return state

    def share_of_work(self, client: int) -> float:
        """What a row costs this client, against the whole model."""
        return 1.0

    def on_server(self) -> AbstractContextManager[None]:
        """Makes `xp` use the run's framework, on the server's device."""
        return runtime.of(self.setup.backend).on(self.setup.devices[0])

    def to_device(self, tree: Tree) -> Tree:
        """NumPy arrays as tensors on the server's device."""
        with self.on_server():
            return runtime.of(self.setup.backend).placed(tree)

    def to_host(self, tree: Tree) -> Tree:
        """Tensors as NumPy arrays."""
        return runtime.of(self.setup.backend).to_host(tree)
