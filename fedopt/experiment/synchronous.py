"""Rounds in which a cohort starts together, and the server waits for it or for enough of it."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from fedopt.backend import Params
from fedopt.engines.base import Engine
from fedopt.experiment.clock import Clock
from fedopt.experiment.pacing import Pacing, Round
from fedopt.experiment.sampling import Cohorts
from fedopt.flags.config import Config
from fedopt.population.protocols import Synchronous
from fedopt.rounds import synchronous
from fedopt.rounds.loader import Cohort, Job
from fedopt.rounds.messages import RoundInputs, State
from fedopt.rounds.state_store import ClientStateStore

_log = logging.getLogger(__name__)


class SynchronousPacing(Pacing):
    def __init__(
        self, config: Config, engine: Engine, memory: ClientStateStore, cohorts: Cohorts
    ) -> None:
        super().__init__(config, engine, memory, cohorts)
        self._clock = Clock(config, engine, memory) if config.speeds.has_clock else None
        self._seconds = self._staged_seconds = 0.0
        self._has_warned = False

    def train(self, round_num: int, state: State, inputs: RoundInputs) -> Round:
        polled: set[int] = set()

        def losses(clients: Sequence[int]) -> np.ndarray:
            polled.update(clients)
            return self._losses(state.weights, clients)

        may_ask = self._config.selection.uses_losses
        started, counts = self._cohorts.draw(round_num, losses if may_ask else None)
        cohort = started
        if self._clock is not None:
            cohort, seconds = self._in_time(started, self._clock)
            self._staged_seconds = self._seconds + seconds
            counts |= self._cohorts.counts(cohort.jobs)
            counts["train/late_clients"] = len(started.jobs) - len(cohort.jobs)
            counts["clock/seconds"] = self._staged_seconds
        if self.participation is not None:
            self.participation.stage(_clients(started), _clients(cohort))

        summaries = []
        for index in range(len(self._engine.setup.spec.exchanges)):
            state, summary = self._engine.exchange(index, state, inputs, cohort, self._memory)
            summaries.append(summary)
        report = synchronous.report(
            summaries,
            self._engine.scoring.scorer,
            replied=cohort.jobs,
            starts=len(started.jobs),
            polls=len(polled.difference(_clients(started))),
        )
        return Round(state, report.columns | counts, report.is_finite)

    def _losses(self, weights: Params, clients: Sequence[int]) -> np.ndarray:
        scoring, loader = self._engine.scoring, self._engine.setup.loader

        def loss(weights: Params, client: int) -> float:
            job = Job(client, self._cohorts.is_corrupted(client))
            x, y = loader.all_rows(loader.clients[client], job)
            sums = scoring.evaluate(weights, x, y, self._config.task.eval_batch_size)
            return scoring.scorer.read(sums).get("loss", math.nan)

        return np.array(list(scoring.map(loss, weights, map(int, clients))))

    def _in_time(self, started: Cohort, clock: Clock) -> tuple[Cohort, float]:
        """Those that the server waits for, and for how long. In a tie, the first selected wins."""
        protocol, jobs = self._config.protocol, started.jobs
        assert isinstance(protocol, Synchronous)
        seconds = [clock.seconds(started.round_num, job) for job in jobs]
        awaited = sorted(range(len(jobs)), key=seconds.__getitem__)
        if protocol.over_selection > 1:
            del awaited[self._config.training.clients_per_round :]
        deadline = protocol.deadline_seconds or math.inf
        kept = [jobs[place] for place in sorted(awaited) if seconds[place] <= deadline]
        if jobs and not kept and not self._has_warned:
            self._has_warned = True
            _log.warning(
                "In round %d nobody met --deadline_seconds=%g. The fastest client needed %.3g s.",
                started.round_num,
                deadline,
                min(seconds),
            )
        slowest = seconds[awaited[-1]] if awaited else 0.0
        return Cohort(started.round_num, kept), min(slowest, deadline)

    def commit(self) -> None:
        super().commit()
        self._seconds = self._staged_seconds

    def arrays(self) -> Iterator[tuple[str, np.ndarray]]:
        yield from super().arrays()
        if self._clock is not None:
            yield "population/seconds", np.array(self._seconds)

    def restore(self, read: Callable[[str], np.ndarray], round_num: int) -> None:
        super().restore(read, round_num)
        if self._clock is not None:
            self._seconds = self._staged_seconds = read("population/seconds").item()


def _clients(cohort: Cohort) -> list[int]:
    return [job.client for job in cohort.jobs]
