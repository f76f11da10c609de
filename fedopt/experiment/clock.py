"""How long a client's turn takes, in simulated seconds."""

import functools

from fedopt.algorithms.base import Traffic
from fedopt.engines.base import Engine
from fedopt.flags.config import Config
from fedopt.rounds import synchronous
from fedopt.rounds.feed import Cohort, Visit
from fedopt.rounds.memory import ClientMemory
from fedopt.rounds.messages import PLACEHOLDER_CONTROLS

_SPEEDS_KEPT = 2**14


class Clock:
    def __init__(self, config: Config, engine: Engine, memory: ClientMemory) -> None:
        self._engine, self._memory = engine, memory
        workload = engine.workload
        self._feeds = [workload.feed_for(index) for index in range(len(workload.recipe.exchanges))]
        speed_of = config.speeds.of(workload.feed.clients, config.training.seed)
        self._speed_of = functools.lru_cache(_SPEEDS_KEPT)(speed_of)

    @functools.cached_property
    def _traffic(self) -> Traffic:
        """It follows from shapes alone, so a round without clients tells it in advance."""
        state, nobody = self._engine.workload.state, Cohort(0, [])
        summaries = []
        for index in range(len(self._feeds)):
            _, summary = self._engine.exchange(
                index, state, PLACEHOLDER_CONTROLS, nobody, self._memory
            )
            summaries.append(summary)
        return synchronous.traffic_of(summaries)

    def seconds(self, round_num: int, visit: Visit) -> float:
        """From the start of its download to the end of its upload, over all exchanges."""
        rows = sum(feed.rows(round_num, visit) for feed in self._feeds)
        bytes_down = self._traffic.weights + self._traffic.message
        return self._speed_of(visit.client).seconds(bytes_down, rows, self._traffic.reply)
