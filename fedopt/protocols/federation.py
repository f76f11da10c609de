"""What a protocol does a round with. It notes all that happens, for the round's row."""

import collections
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from fedopt import xp
from fedopt.algorithms.base import Traffic
from fedopt.backend import Params, Tensor, Tree
from fedopt.engines.base import Engine, Group
from fedopt.errors import FlagError
from fedopt.protocols.clock import Clock
from fedopt.protocols.cohorts import Cohorts
from fedopt.protocols.tally import Tally
from fedopt.rng import Stream
from fedopt.rounds import tampering
from fedopt.rounds.loader import Job
from fedopt.rounds.messages import Accumulator, Broadcast, RoundInputs, State
from fedopt.rounds.server import step_towards
from fedopt.rounds.state_store import ClientStateStore

_log = logging.getLogger(__name__)

_STATES_PER_THREAD = 8


@dataclass(frozen=True)
class Resources:
    """What stays the same from round to round."""

    engine: Engine
    store: ClientStateStore
    cohorts: Cohorts
    clock: Clock | None
    cohort_size: int
    eval_batch_size: int
    warned: set[str] = field(default_factory=set)


class Federation:
    """The clients and the server, for one round.

    Attributes:
        round_num: It counts from 1.
        population: The number of clients. Their indices count from 0.
        cohort_size: --clients_per_round.
        exchanges: The algorithm's trips to the clients in a round. Most have only trip 0.
        kept: What the protocol keeps between rounds. Assign a new value; never change the old one.
        seconds: The simulated time, if `has_clock`. The protocol moves it on.
    """

    def __init__(
        self, resources: Resources, round_num: int, inputs: RoundInputs, kept: Tree, seconds: float
    ) -> None:
        self.resources, self.engine, self._inputs = resources, resources.engine, inputs
        self.round_num, self.kept, self.seconds = round_num, kept, seconds
        spec = self.engine.setup.spec
        self.population, self.cohort_size = spec.population, resources.cohort_size
        self.exchanges = range(len(spec.exchanges))
        self.has_clock = resources.clock is not None
        self.tally = Tally()
        self._turns: collections.Counter[int] = collections.Counter()

    def select(self, state: State, draw: int | None = None) -> list[Job]:
        """The round's cohort, as --selection picks it.

        A protocol with several cohorts in a round numbers all its draws, from 1.
        """

        def losses(clients: Sequence[int]) -> np.ndarray:
            self.tally.polled.update(clients)
            return self._losses(state.weights, clients)

        return self.jobs(self.resources.cohorts.draw(draw or self.round_num, losses))

    def jobs(self, clients: Iterable[int]) -> list[Job]:
        """A turn for each of these clients, but for those that have no rows or drop out."""
        cohorts, jobs = self.resources.cohorts, []
        for client in map(int, clients):
            if not 0 <= client < self.population:
                last = self.population - 1
                raise FlagError("protocol", f"names client {client}, but they are 0 to {last}.")
            if not self.engine.setup.loader.clients.size(client):
                continue
            job = cohorts.job(self.round_num, client, self._turns[client])
            self._turns[client] += 1
            if cohorts.drops_out(self.round_num, job):
                self.tally.dropouts += 1
            else:
                jobs.append(job)
        return jobs

    def broadcast(self, state: State, exchange: int = 0) -> Broadcast:
        """What the server sends in this state: its weights, and the algorithm's message."""
        return self.engine.broadcast(exchange, state, self._inputs)

    def train(self, sent: Broadcast, jobs: Sequence[Job], exchange: int = 0) -> Accumulator:
        """Trains these clients from one broadcast, side by side, and adds up their replies."""
        self._note(jobs, exchange)
        first, attackers = tampering.in_order(self.engine.setup.spec, jobs)
        replies = self._train(sent, first, exchange)
        if not attackers:
            return replies
        informed = tampering.informed(sent, replies, len(attackers))
        return self.merge([replies, self._train(informed, attackers, exchange)], exchange)

    def train_each(
        self, jobs: Sequence[Job], state_of: Callable[[int], State]
    ) -> Iterator[tuple[Job, State]]:
        """Trains each client from a state of its own, and gives that state with its reply applied.

        Only a few states are held at once. Attackers that watch the others come last.
        """
        self._note(jobs, 0)
        first, attackers = tampering.in_order(self.engine.setup.spec, jobs)
        store, seen = self.resources.store, self.merge([])
        at_once = _STATES_PER_THREAD * self.engine.parallelism
        for wave in (first, attackers):
            for start in range(0, len(wave), at_once):
                some = wave[start : start + at_once]
                states = [state_of(job.client) for job in some]
                sent = list(map(self.broadcast, states))
                if wave is attackers:
                    sent = [tampering.informed(one, seen, len(attackers)) for one in sent]
                groups = [
                    Group(s, self.round_num, [j], store) for s, j in zip(sent, some, strict=True)
                ]
                trained = self.engine.train(0, groups, store)
                for job, state, replies in zip(some, states, trained, strict=True):
                    if attackers and wave is first:
                        seen = self.merge([seen, replies])
                    yield job, self.apply(state, replies)

    def _note(self, jobs: Sequence[Job], exchange: int) -> None:
        if not all(isinstance(job, Job) for job in jobs):
            raise FlagError(
                "protocol", "must train jobs, as `fed.select` and `fed.jobs` give them."
            )
        if exchange == self.exchanges[-1]:
            self.count(started=[job.client for job in jobs], replied=jobs)
        if self.engine.setup.spec.row_noise is not None:
            turns = [(job.client, job.turn) for job in self.tally.replied]
            if len(set(turns)) < len(turns):
                raise FlagError(
                    "protocol",
                    "trains one job twice, and so repeats its noise. Ask `fed.jobs` for another.",
                )

    def _train(self, sent: Broadcast, jobs: Sequence[Job], exchange: int) -> Accumulator:
        store = self.resources.store
        (replies,) = self.engine.train(exchange, [Group(sent, self.round_num, jobs, store)], store)
        return replies

    def merge(self, replies: Iterable[Accumulator], exchange: int = 0) -> Accumulator:
        """Several results of `train` as one."""
        return self.engine.merge(exchange, replies)

    def apply(self, state: State, replies: Accumulator, exchange: int = 0) -> State:
        """The state after the server has aggregated these replies, and taken its step."""
        state, summary = self.engine.apply(exchange, state, replies, self._inputs)
        self.tally.summaries[exchange].append(summary)
        return state

    def weight_of(self, replies: Accumulator) -> float:
        """The sum of these clients' weights, as --client_weighting gives them."""
        return float(self.engine.to_host(replies.totals["weight"]))

    def step_towards(self, state: State, weights: Params) -> State:
        """With `averages_only`: the step of the server's optimizer, whose sgd arrives there."""
        lr = self.engine.to_device(self._inputs.server_lr)
        state, counts = step_towards(self.engine.setup.spec, state, weights, lr)
        for column, count in self.engine.to_host(counts).items():
            self.tally.logged[column] = self.tally.logged.get(column, 0) + count.item()
        return state

    def key(self, client: int) -> Tensor:
        """For `xp.random`: this round's, for something that the protocol does for this client."""
        round_key = xp.random.fold_in(xp.random.as_key(self._inputs.key), Stream.PROTOCOL)
        return xp.random.fold_in(round_key, client)

    def duration(self, job: Job, traffic: Traffic | None = None) -> float:
        """The simulated seconds from the start of its download to the end of its upload.

        `traffic` takes the place of what the client and the server would send each other.
        """
        if self.resources.clock is None:
            raise FlagError(
                "protocol", "asks how long a client takes, so it needs --client_speeds."
            )
        return self.resources.clock.seconds(self.round_num, job, traffic)

    def count(self, started: Iterable[int] = (), replied: Iterable[Job] = ()) -> None:
        """Notes downloads and uploads other than those of `train`, as of a client that is late."""
        self.tally.started += started
        self.tally.replied += replied

    def log(self, name: str, value: float) -> None:
        """Fills the column `train/<name>`."""
        self.tally.logged[f"train/{name}"] = value

    def warn_once(self, message: str, *values: object) -> None:
        """As `logging` does, but only the first time in a run."""
        if message not in self.resources.warned:
            self.resources.warned.add(message)
            _log.warning(message, *values)

    def _losses(self, weights: Params, clients: Sequence[int]) -> np.ndarray:
        scoring, loader = self.engine.scoring, self.engine.setup.loader

        def loss(weights: Params, client: int) -> float:
            job = Job(client, self.resources.cohorts.is_corrupted(client))
            x, y = loader.all_rows(loader.clients[client], job)
            sums = scoring.evaluate(weights, x, y, self.resources.eval_batch_size)
            return scoring.scorer.read(sums).get("loss", math.nan)

        return np.array(list(scoring.map(loss, weights, map(int, clients))))
