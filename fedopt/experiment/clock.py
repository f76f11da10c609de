"""How long a client's turn takes, in simulated seconds."""

import functools

from fedopt.algorithms.base import Traffic
from fedopt.engines.base import Engine
from fedopt.flags.config import Config
from fedopt.rounds import synchronous
from fedopt.rounds.loader import Cohort, Job
from fedopt.rounds.messages import PLACEHOLDER_INPUTS
from fedopt.rounds.state_store import ClientStateStore

_SPEEDS_KEPT = 2**14


class Clock:
    def __init__(self, config: Config, engine: Engine, memory: ClientStateStore) -> None:
        self._engine, self._memory = engine, memory
        setup = engine.setup
        self._loaders = [setup.loader_for(index) for index in range(len(setup.spec.exchanges))]
        speed_of = config.speeds.of(setup.loader.clients, config.training.seed)
        self._speed_of = functools.lru_cache(_SPEEDS_KEPT)(speed_of)

    @functools.cached_property
    def _traffic(self) -> Traffic:
        """It follows from shapes alone, so a round without clients tells it in advance."""
        state, nobody = self._engine.setup.state, Cohort(0, [])
        summaries = []
        for index in range(len(self._loaders)):
            _, summary = self._engine.exchange(
                index, state, PLACEHOLDER_INPUTS, nobody, self._memory
            )
            summaries.append(summary)
        return synchronous.traffic_of(summaries)

    def seconds(self, round_num: int, job: Job) -> float:
        """From the start of its download to the end of its upload, over all exchanges."""
        rows = sum(loader.rows(round_num, job) for loader in self._loaders)
        bytes_down = self._traffic.weights + self._traffic.message
        return self._speed_of(job.client).seconds(bytes_down, rows, self._traffic.reply)
