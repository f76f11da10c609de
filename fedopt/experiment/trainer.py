"""Computes each round's state and row of metrics, and writes nothing."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from fedopt import rng
from fedopt.data.clients import FederatedData
from fedopt.engines.base import Engine
from fedopt.experiment.build.sampling import cohorts_of
from fedopt.experiment.evaluation import backdoor, best
from fedopt.experiment.evaluation.evaluator import Evaluator
from fedopt.experiment.evaluation.final_test import Final, FinalTest
from fedopt.flags.config import Config
from fedopt.privacy import examples
from fedopt.privacy.base import Sampling
from fedopt.protocols.clock import Clock
from fedopt.protocols.federation import Resources
from fedopt.protocols.runner import Round, Runner
from fedopt.records.journal import Journal
from fedopt.records.metrics import Row
from fedopt.rounds.messages import RoundInputs, State
from fedopt.rounds.state_store import ClientStateStore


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
        is_public = not config.privacy.per_client
        self._server_seed = seeds[-1] if is_public else next(s for s in seeds if s is not None)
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
        return self._evaluator.validate(self._engine.completed(state), self._inputs(round_num))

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
        test, state = FinalTest(self._evaluator), self._engine.completed(state)
        inputs, setup = self._inputs(round_num), self._engine.setup
        columns, clients, generations = test.run(state, inputs, row, journal, progress)
        if self._trigger is not None:
            gives_logits = setup.spec.model.gives_logits
            columns |= backdoor.success(self._evaluator, self._trigger, gives_logits, state, inputs)
        clients = self.runner.with_turns(clients, setup.loader.clients.ids)
        if setup.spec.row_noise is not None:
            clients = self._with_epsilons(clients, setup.spec.row_noise.multiplier)
        if self._config.attack is not None:
            is_corrupted = self._evaluator.is_corrupted
            clients = [row | {"corrupted": int(is_corrupted(row["client_id"]))} for row in clients]
        # A private run's results are meant to be shared, and these hold the clients' own texts.
        return Final(columns, clients, () if self._config.privacy.flag else generations)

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
        """The privacy spent up to this row's round."""
        privacy, rounds = self._config.privacy, int(row["round_num"])
        if privacy.flag is None:
            return {}
        if rounds == 0:
            return {"privacy/epsilon": 0.0}
        if (row_noise := self._engine.setup.spec.row_noise) is not None:
            exposures = self._exposures().values()
            return {
                "privacy/epsilon": examples.largest_epsilon(
                    privacy, row_noise.multiplier, exposures
                ),
                "privacy/noise_multiplier": row_noise.multiplier,
            }
        population = self._engine.setup.spec.population
        sampling = Sampling(population, self._config.training.clients_per_round)
        noise = row["privacy/noise_multiplier"]
        return {"privacy/epsilon": privacy.epsilon(sampling, noise, rounds)}

    def _exposures(self) -> dict[int, examples.Exposure]:
        loader = self._engine.setup.loader
        return {
            client: examples.Exposure(loader.chance(loader.clients.size(client)), steps)
            for client, steps in self.runner.private_steps().items()
        }

    def _with_epsilons(self, rows: list[dict[str, Any]], noise: float) -> list[dict[str, Any]]:
        """Clients that trained and were not tested come last."""
        ids, privacy = self._engine.setup.loader.clients.ids, self._config.privacy
        spent = {
            ids[client]: {"epsilon": examples.epsilon(privacy, noise, exposure)}
            for client, exposure in sorted(self._exposures().items())
        }
        rows = [row | spent.pop(row["client_id"], {"epsilon": 0.0}) for row in rows]
        return rows + [{"client_id": name, "num_examples": 0, **own} for name, own in spent.items()]

    def _is_evaluated(self, round_num: int) -> bool:
        return round_num % self._config.monitoring.rounds_per_eval == 0
