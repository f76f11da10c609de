"""How long a client's turn takes, in simulated seconds."""

import functools
from collections.abc import Callable

from fedopt.algorithms.base import Traffic
from fedopt.engines.base import Engine, Group, dealt
from fedopt.population.speeds import Speed
from fedopt.protocols.tally import traffic_of
from fedopt.rounds.loader import Job
from fedopt.rounds.messages import PLACEHOLDER_INPUTS
from fedopt.rounds.state_store import ClientStateStore

_SPEEDS_KEPT = 2**14


class Clock:
    def __init__(
        self, speed_of: Callable[[int], Speed], engine: Engine, store: ClientStateStore
    ) -> None:
        self._engine, self._store = engine, store
        self._loaders = [
            engine.setup.loader_for(i) for i in range(len(engine.setup.spec.exchanges))
        ]
        self._speed_of = functools.lru_cache(_SPEEDS_KEPT)(speed_of)

    @functools.cached_property
    def _traffic(self) -> list[Traffic]:
        """It follows from shapes alone, so a round without clients tells it in advance."""
        engine, state, summaries = self._engine, self._engine.setup.state, []
        for index in range(len(self._loaders)):
            nobody = Group(engine.broadcast(index, state, PLACEHOLDER_INPUTS), 0, [], self._store)
            (replies,) = engine.train(index, [nobody], self._store)
            summaries.append(engine.apply(index, state, replies, PLACEHOLDER_INPUTS)[1])
        return traffic_of(summaries)

    def seconds(self, round_num: int, job: Job, traffic: Traffic | None = None) -> float:
        """From the start of its download to the end of its upload, over all exchanges."""
        rows = sum(loader.rows(round_num, job) for loader in self._loaders)
        work = rows * self._engine.share_of_work(job.client)
        traffic = traffic or dealt(self._traffic, job.client)
        bytes_down = traffic.weights + traffic.message
        return self._speed_of(job.client).seconds(bytes_down, work, traffic.reply)
