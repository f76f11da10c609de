"""What an engine is asked to run."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fedopt.backend import Backend, Tree
from fedopt.models.base import Arrays
from fedopt.rounds.loader import ClientLoader, Job
from fedopt.rounds.messages import (
    Accumulator,
    Broadcast,
    ClientState,
    JobData,
    ServerData,
    State,
)
from fedopt.rounds.round_spec import RoundSpec


@dataclass(frozen=True)
class TrainingSetup:
    spec: RoundSpec
    loader: ClientLoader
    backend: Backend
    devices: list[str]
    """The first holds the server."""
    state: State
    """The server's first, on its device."""
    memory: ClientState
    """A client's first."""
    frozen: Arrays
    sample: JobData
    """Any client's, for the shapes and types."""
    server_loader: ClientLoader | None = None
    """Its one client is the server, if that uses rows of its own."""

    def server_data(self, round_num: int, frozen: Tree) -> ServerData | tuple[()]:
        if self.server_loader is None:
            return ()
        return ServerData(self.server_loader.load(round_num, Job(0)), frozen, self.memory)

    @property
    def model_size(self) -> int:
        """The number of weights, frozen ones included."""
        weights = {**self.state.weights, **self.frozen}
        return sum(math.prod(weight.shape) for weight in weights.values())

    def loader_for(self, exchange: int) -> ClientLoader:
        epochs = self.spec.exchanges[exchange].own_epochs()
        if epochs is None:
            return self.loader
        return dataclasses.replace(self.loader, epochs=epochs, steps=None, purpose=f"{exchange} ")


class Block(NamedTuple):
    """Clients that start from one broadcast, and are trained and folded in one call."""

    sent: Broadcast
    round_num: int
    jobs: Sequence[Job]


class Trained(NamedTuple):
    partial: Accumulator
    memories: Sequence[ClientState]
    """Each client's new one, as NumPy arrays. Empty if clients remember nothing."""
