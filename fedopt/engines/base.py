"""The engine interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, TypeVar

import numpy as np

from fedopt.backend import Params, Tree
from fedopt.rounds.loader import Cohort
from fedopt.rounds.messages import Broadcast, ClientState, JobData, RoundInputs, State, Summary
from fedopt.rounds.scoring import Scorer
from fedopt.rounds.state_store import ClientStateStore
from fedopt.rounds.training_setup import TrainingSetup

Item = TypeVar("Item")
Value = TypeVar("Value")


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

    def personal_weights(self, sent: Broadcast, work: JobData, memory: ClientState) -> Params:
        """The weights that this client would use."""


class Engine(ABC):
    """Runs a workload's rounds. Close it when the run ends."""

    setup: TrainingSetup
    scoring: Scoring

    @abstractmethod
    def exchange(
        self,
        index: int,
        state: State,
        inputs: RoundInputs,
        cohort: Cohort,
        memory: ClientStateStore,
    ) -> tuple[State, Summary]:
        """Runs the round's exchange of this index. Clients' new memories are left staged."""

    @abstractmethod
    def to_device(self, tree: Tree) -> Tree:
        """NumPy arrays as tensors on the server's device."""

    @abstractmethod
    def to_host(self, tree: Tree) -> Tree:
        """Tensors as NumPy arrays."""

    @abstractmethod
    def close(self) -> None:
        """Ends every thread and process of the engine."""
