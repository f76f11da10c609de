"""What the drivers of all protocols share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fedopt.engines.base import Engine
from fedopt.experiment.participation import Participation
from fedopt.experiment.sampling import Cohorts
from fedopt.flags.config import Config
from fedopt.records.metrics import Row
from fedopt.rounds.messages import RoundInputs, State
from fedopt.rounds.state_store import ClientStateStore


class Round(NamedTuple):
    state: State
    row: Row
    is_finite: bool = True


class Pacing(ABC):
    """Decides whose updates make up each server step, and takes the steps in order.

    Like the clients' memory, what it keeps between rounds counts only once it is committed.
    """

    def __init__(
        self, config: Config, engine: Engine, memory: ClientStateStore, cohorts: Cohorts
    ) -> None:
        self._config, self._engine, self._memory = config, engine, memory
        self._cohorts = cohorts
        self.participation = Participation() if config.counts_participation else None

    @abstractmethod
    def train(self, round_num: int, state: State, inputs: RoundInputs) -> Round:
        """The round after the last one that was committed."""

    def commit(self) -> None:
        if self.participation is not None:
            self.participation.commit()

    def arrays(self) -> Iterator[tuple[str, np.ndarray]]:
        """All that is committed, by name, for a checkpoint."""
        if self.participation is not None:
            yield from self.participation.arrays()

    def restore(self, read: Callable[[str], np.ndarray], round_num: int) -> None:
        if self.participation is not None:
            self.participation.restore(read)
