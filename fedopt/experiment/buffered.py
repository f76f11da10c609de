"""Rounds in which the server steps on the first updates to arrive, as in FedBuff and FedAsync."""

import collections
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple, cast

import numpy as np

from fedopt import trees
from fedopt.engines.base import Engine
from fedopt.experiment.clock import Clock
from fedopt.experiment.pacing import Pacing, Round
from fedopt.experiment.sampling import Cohorts
from fedopt.flags.config import Config
from fedopt.population.protocols import FedBuff
from fedopt.population.timeline import Flight, Moment, Step, Timeline
from fedopt.rounds import synchronous
from fedopt.rounds.buffered import Arrival, Buffers
from fedopt.rounds.messages import PLACEHOLDER_INPUTS, Broadcast, RoundInputs, State
from fedopt.rounds.state_store import ClientStateStore
from fedopt.rounds.training_setup import Trainer

_CLIENTS_PER_THREAD = 4


class _Snapshot(NamedTuple):
    moment: Moment
    versions: dict[int, Broadcast]
    """What the clients at work were sent, by the round in which they began."""


def _versions_in_use(moment: Moment) -> list[int]:
    """The rounds whose broadcasts some client has yet to train on."""
    return sorted({flight.round_num for flight in moment.flights if flight.reports})


class BufferedPacing(Pacing):
    def __init__(
        self, config: Config, engine: Engine, memory: ClientStateStore, cohorts: Cohorts
    ) -> None:
        super().__init__(config, engine, memory, cohorts)
        assert isinstance(config.protocol, FedBuff)
        self._protocol, self._clock = config.protocol, Clock(config, engine, memory)
        self._trainer = cast(Trainer, engine)
        self._buffers = Buffers(self._trainer, memory)
        buffer, population = config.training.clients_per_round, engine.setup.spec.population
        concurrency = self._protocol.at_work(buffer, population)
        self._timeline = Timeline(concurrency, buffer, self._cohorts.order, self._work)
        # A small buffer would leave threads idle, so those of later rounds are looked at too.
        execution = config.execution
        at_once = _CLIENTS_PER_THREAD * max(execution.thread_count, execution.workers or 1)
        self._rounds_ahead = min(at_once, concurrency) // buffer
        self._steps: collections.deque[tuple[Step, list[Arrival]]] = collections.deque()
        self._committed = self._staged = _Snapshot(Moment(), {})

    def _work(self, round_num: int, client: int, turn: int) -> tuple[float, bool] | None:
        if not self._engine.setup.loader.clients.size(client):
            return None
        job = self._cohorts.job(round_num, client, turn)
        return self._clock.seconds(round_num, job), not self._cohorts.drops_out(round_num, job)

    def _arrival(self, flight: Flight, round_num: int) -> Arrival:
        job = self._cohorts.job(flight.round_num, flight.client, flight.turn)
        discount = self._protocol.discount(round_num - flight.round_num)
        return Arrival(flight.round_num, job._replace(discount=discount))

    def _plan(self, rounds: int) -> None:
        """Works out the next steps. No model has a say in who arrives when."""
        while len(self._steps) < rounds:
            before = self._steps[-1][0].after if self._steps else self._committed.moment
            step = self._timeline.step(before)
            arrivals = [self._arrival(flight, step.after.round_num) for flight in step.arrivals]
            self._steps.append((step, arrivals))

    def train(self, round_num: int, state: State, inputs: RoundInputs) -> Round:
        self._plan(1 + self._rounds_ahead)
        step, arrivals = self._steps[0]
        assert step.after.round_num == round_num
        sent = self._trainer.broadcast(0, state, inputs)
        versions = {r: v._replace(honest=sent.honest) for r, v in self._committed.versions.items()}
        versions[round_num] = sent
        buffers = [buffer for _, buffer in self._steps]
        partial = self._buffers.partial(round_num, buffers, versions)
        state, summary = self._trainer.apply(0, state, partial, inputs)

        in_use = {r: versions[r]._replace(honest=()) for r in _versions_in_use(step.after)}
        self._staged = _Snapshot(step.after, in_use)
        if self.participation is not None:
            self.participation.stage(step.starts, (flight.client for flight in step.arrivals))
        scorer = self._engine.scoring.scorer
        jobs = [arrival.job for arrival in arrivals]
        report = synchronous.report([summary], scorer, jobs, len(step.starts))
        row = report.columns | self._cohorts.counts(jobs, step.dropouts)
        row["train/staleness"] = sum(round_num - a.began for a in arrivals) / len(arrivals)
        row["clock/seconds"] = step.after.seconds
        return Round(state, row, report.is_finite)

    def commit(self) -> None:
        super().commit()
        if self._staged is not self._committed:
            self._committed = self._staged
            self._steps.popleft()

    def arrays(self) -> Iterator[tuple[str, np.ndarray]]:
        moment, versions = self._committed
        yield from itertools.chain(super().arrays(), moment.arrays())
        for began, sent in versions.items():
            yield from trees.named_leaves(self._engine.to_host(sent), f"versions/{began}")

    def restore(self, read: Callable[[str], np.ndarray], round_num: int) -> None:
        super().restore(read, round_num)
        moment = Moment.restored(read, round_num)
        template = self._trainer.broadcast(0, self._engine.setup.state, PLACEHOLDER_INPUTS)
        versions = {}
        for began in _versions_in_use(moment):
            sent = trees.fill(template._replace(honest=()), f"versions/{began}", read)
            versions[began] = self._engine.to_device(sent)
        self._committed = self._staged = _Snapshot(moment, versions)
