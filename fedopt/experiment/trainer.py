"""Computes each round's state and row of metrics, and writes nothing."""

import logging
import time
from collections.abc import Callable

import numpy as np

from fedopt import rng
from fedopt.data.clients import ClientData, FederatedData
from fedopt.engines.base import Engine
from fedopt.experiment.evaluation import backdoor, best
from fedopt.experiment.evaluation.evaluator import Evaluator
from fedopt.experiment.evaluation.final_test import Final, FinalTest
from fedopt.flags.config import Config
from fedopt.population.selection import Population
from fedopt.privacy.base import Sampling
from fedopt.protocols.clock import Clock
from fedopt.protocols.cohorts import Cohorts
from fedopt.protocols.federation import Resources
from fedopt.protocols.runner import Round, Runner
from fedopt.records.journal import Journal
from fedopt.records.metrics import Row
from fedopt.rounds.messages import RoundInputs, State
from fedopt.rounds.state_store import ClientStateStore

_log = logging.getLogger(__name__)

_HUGE_POPULATION = 5_000_000


def cohorts_of(config: Config, clients: ClientData, secret: int | None = None) -> Cohorts:
    training, selection, privacy = config.training, config.selection, config.privacy
    seed = training.client_datasets_random_seed if secret is None else secret
    assert seed is not None
    sampler = None
    if privacy.flag is not None:
        sampler = privacy.sampler(Sampling(len(clients), training.clients_per_round), selection)
    may_be_fast = privacy.flag is None or privacy.follows_uniform_fast
    if len(clients) >= _HUGE_POPULATION and selection.is_default and may_be_fast:
        _log.warning(
            "Each round goes through all %s clients to pick its cohort. "
            "--selection=uniform_fast gives each the same chance, in no time.",
            f"{len(clients):,}",
        )
    wanted = config.protocol.selected(training.clients_per_round, len(clients))
    population = Population(clients, seed)
    return Cohorts(population, selection, wanted, config.behaviour, training.seed, sampler)


class Trainer:
    """No row depends on --total_rounds, so that an extended run equals a long one."""

    def __init__(
        self,
        config: Config,
        data: FederatedData,
        engine: Engine,
        memory: ClientStateStore,
        secret: int | None = None,
    ) -> None:
        """`secret` seeds a private run's noise and sampling, unless --dp_seed does."""
        seeds = (secret, config.privacy.dp_seed, config.training.seed)
        self._server_seed = next(seed for seed in seeds if seed is not None)
        self._config, self._engine = config, engine
        setup = engine.setup
        cohorts, clock = cohorts_of(config, setup.loader.clients, secret), None
        if config.speeds.has_clock:
            clock = Clock(
                config.speeds.of(setup.loader.clients, config.training.seed), engine, memory
            )
        sizes = config.training.clients_per_round, config.eval_batch_size
        resources = Resources(engine, memory, cohorts, clock, *sizes)
        self.runner = Runner(config.protocol, resources, config.counts_participation)
        self._trigger = backdoor.trigger(config, data, setup.loader, setup.sample)
        self._first_scores: Row | None = None
        self._evaluator = Evaluator(config, data, engine, memory)

    def run(self, round_num: int, state: State) -> Round:
        """Round 0 only evaluates. Clients' new memories are left staged."""
        trained = self.train(round_num, state) if round_num else Round(state, self._first_row())
        row = trained.row
        row |= self._spent(row)
        if trained.is_finite and self._is_evaluated(round_num):
            known = None if round_num else self._first_scores
            row |= known or self.validate(round_num, trained.state)
        return trained

    def validate(self, round_num: int, state: State) -> Row:
        return self._evaluator.validate(state, self._inputs(round_num))

    def try_evaluation(self) -> None:
        """So that a mistake in --evaluate or --keep_best shows before anything is written."""
        if (goal := self._config.monitoring.goal) or "evaluate" in self._config.code:
            self._first_scores = self.validate(0, self._engine.setup.state)
            if goal:
                best.check_column(goal[0], self._first_scores)

    def test(
        self,
        round_num: int,
        state: State,
        row: Row,
        journal: Journal,
        progress: Callable[[int, int], None],
    ) -> Final:
        test = FinalTest(self._evaluator)
        inputs, setup = self._inputs(round_num), self._engine.setup
        columns, clients = test.run(state, inputs, row, journal, progress)
        if self._trigger is not None:
            gives_logits = setup.spec.model.gives_logits
            columns |= backdoor.success(self._evaluator, self._trigger, gives_logits, state, inputs)
        clients = self.runner.with_turns(clients, setup.loader.clients.ids)
        if self._config.attack is not None:
            is_corrupted = self._evaluator.is_corrupted
            clients = [row | {"corrupted": int(is_corrupted(row["client_id"]))} for row in clients]
        return Final(columns, clients)

    def _first_row(self) -> Row:
        return {"round_num": 0} | ({"clock/seconds": 0.0} if self._config.speeds.has_clock else {})

    def _rates(self, round_num: int) -> Row:
        """Round 0 trains nothing, but a client may fine-tune in it."""
        index = max(round_num - 1, 0)
        return {
            "client_learning_rate": float(self._config.client_lr_schedule(index)),
            "server_learning_rate": float(self._config.server_lr_schedule(index)),
        }

    def _inputs(self, round_num: int) -> RoundInputs:
        with np.errstate(over="ignore"):
            client_lr, server_lr = np.array(list(self._rates(round_num).values()), np.float32)
        key = rng.key(self._server_seed, "server", round_num)
        return RoundInputs(client_lr, server_lr, np.float32(round_num), key)

    def train(self, round_num: int, state: State) -> Round:
        start = time.perf_counter()
        trained = self.runner.train(round_num, state, self._inputs(round_num))
        row = {"round_num": round_num, **trained.row, **self._rates(round_num)}
        row["time/train_seconds"] = time.perf_counter() - start
        return trained._replace(row=row)

    def _spent(self, row: Row) -> Row:
        """The privacy spent up to this row's round. It follows from the round's number alone."""
        privacy, rounds = self._config.privacy, int(row["round_num"])
        if privacy.flag is None:
            return {}
        if rounds == 0:
            return {"privacy/epsilon": 0.0}
        population = self._engine.setup.spec.population
        sampling = Sampling(population, self._config.training.clients_per_round)
        noise = row["privacy/noise_multiplier"]
        return {"privacy/epsilon": privacy.epsilon(sampling, noise, rounds)}

    def _is_evaluated(self, round_num: int) -> bool:
        return round_num % self._config.monitoring.rounds_per_eval == 0
