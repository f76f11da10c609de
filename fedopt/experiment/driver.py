"""Computes each round's state and row of metrics, and writes nothing."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fedopt import rng
from fedopt.data.clients import FederatedData
from fedopt.engines.base import Engine
from fedopt.experiment.evaluation import Evaluator
from fedopt.experiment.final_test import Final, FinalTest
from fedopt.experiment.sampling import Cohorts
from fedopt.flags.config import Config
from fedopt.privacy import accounting
from fedopt.records.journal import Journal
from fedopt.records.metrics import Row
from fedopt.rounds import synchronous
from fedopt.rounds.memory import ClientMemory
from fedopt.rounds.messages import Controls, State


class Round(NamedTuple):
    state: State
    row: Row
    is_finite: bool = True


class Driver:
    """No row depends on --total_rounds, so that an extended run equals a long one."""

    def __init__(
        self, config: Config, data: FederatedData, engine: Engine, memory: ClientMemory
    ) -> None:
        self._config, self._engine, self._memory = config, engine, memory
        self._cohorts = Cohorts(config, engine.workload.feed)
        self._evaluator = Evaluator(config, data, engine, memory)

    def run(self, round_num: int, state: State) -> Round:
        """Round 0 only evaluates. Clients' new memories are left staged."""
        trained = self.train(round_num, state) if round_num else Round(state, {"round_num": 0})
        row = trained.row
        row |= self._spent(row)
        if trained.is_finite and self._is_evaluated(round_num):
            row |= self._evaluator.validate(trained.state, self._controls(round_num))
        return trained

    def test(
        self, state: State, row: Row, journal: Journal, progress: Callable[[int, int], None]
    ) -> Final:
        test = FinalTest(self._evaluator, self._config.algorithm.has_shared_model)
        return test.run(state, self._controls(int(row["round_num"])), row, journal, progress)

    def _rates(self, round_num: int) -> Row:
        """Round 0 trains nothing, but a client may fine-tune in it."""
        index = max(round_num - 1, 0)
        return {
            "client_learning_rate": float(self._config.client_lr_schedule(index)),
            "server_learning_rate": float(self._config.server_lr_schedule(index)),
        }

    def _controls(self, round_num: int) -> Controls:
        with np.errstate(over="ignore"):
            client_lr, server_lr = np.array(list(self._rates(round_num).values()), np.float32)
        key = rng.key(self._config.training.seed, "server", round_num)
        return Controls(client_lr, server_lr, np.float32(round_num), key)

    def train(self, round_num: int, state: State) -> Round:
        start, controls = time.perf_counter(), self._controls(round_num)
        cohort, census = self._cohorts.draw(round_num)
        summaries = []
        for index in range(len(self._engine.workload.recipe.exchanges)):
            state, summary = self._engine.exchange(index, state, controls, cohort, self._memory)
            summaries.append(summary)
        report = synchronous.report(summaries, len(cohort.visits), self._engine.scoring.scorer)
        row = {"round_num": round_num, **report.columns, **census, **self._rates(round_num)}
        row["time/train_seconds"] = time.perf_counter() - start
        return Round(state, row, report.is_finite)

    def _spent(self, row: Row) -> Row:
        """The privacy spent up to this row's round. It follows from the round's number alone."""
        privacy, rounds = self._config.privacy, int(row["round_num"])
        if privacy.flag is None:
            return {}
        if rounds == 0:
            return {"privacy/epsilon": 0.0}
        rate = self._config.training.clients_per_round / self._engine.workload.recipe.population
        noise = row["privacy/noise_multiplier"]
        return {"privacy/epsilon": accounting.epsilon(rate, noise, rounds, privacy.dp_delta)}

    def _is_evaluated(self, round_num: int) -> bool:
        return round_num % self._config.monitoring.rounds_per_eval == 0
