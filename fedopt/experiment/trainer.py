"""Computes each round's state and row of metrics, and writes nothing."""

import time
from collections.abc import Callable

import numpy as np

from fedopt import rng
from fedopt.data.clients import FederatedData
from fedopt.engines.base import Engine
from fedopt.experiment import backdoor, corrupting
from fedopt.experiment.buffered import BufferedPacing
from fedopt.experiment.evaluation import Evaluator
from fedopt.experiment.final_test import Final, FinalTest
from fedopt.experiment.pacing import Pacing, Round
from fedopt.experiment.sampling import Cohorts
from fedopt.experiment.synchronous import SynchronousPacing
from fedopt.flags.config import Config
from fedopt.privacy.base import Sampling
from fedopt.records.journal import Journal
from fedopt.records.metrics import Row
from fedopt.rounds.messages import RoundInputs, State
from fedopt.rounds.state_store import ClientStateStore


class Driver:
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
        pacing = BufferedPacing if setup.spec.stale else SynchronousPacing
        self.pacing: Pacing = pacing(config, engine, memory, Cohorts(config, setup.loader, secret))
        self._trigger = corrupting.trigger(config, data, setup.loader, setup.sample)
        self._evaluator = Evaluator(config, data, engine, memory)

    def run(self, round_num: int, state: State) -> Round:
        """Round 0 only evaluates. Clients' new memories are left staged."""
        trained = self.train(round_num, state) if round_num else Round(state, self._first_row())
        row = trained.row
        row |= self._spent(row)
        if trained.is_finite and self._is_evaluated(round_num):
            row |= self._evaluator.validate(trained.state, self._inputs(round_num))
        return trained

    def test(
        self, state: State, row: Row, journal: Journal, progress: Callable[[int, int], None]
    ) -> Final:
        test = FinalTest(self._evaluator)
        inputs, setup = self._inputs(int(row["round_num"])), self._engine.setup
        columns, clients = test.run(state, inputs, row, journal, progress)
        if self._trigger is not None:
            gives_logits = setup.spec.model.gives_logits
            columns |= backdoor.success(self._evaluator, self._trigger, gives_logits, state, inputs)
        if self.pacing.participation is not None:
            clients = self.pacing.participation.added_to(clients, setup.loader.clients.ids)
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
        trained = self.pacing.train(round_num, state, self._inputs(round_num))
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
