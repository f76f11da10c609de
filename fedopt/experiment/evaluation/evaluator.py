"""Scores a model on a split, pooled over its clients."""

import copy
import functools
import math
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from fedopt.backend import Params
from fedopt.data.clients import FederatedData
from fedopt.data.text import answers
from fedopt.engines.base import Engine, dealt
from fedopt.engines.devices import is_accelerator
from fedopt.errors import FlagError, InputError, cause_of
from fedopt.experiment.evaluation.generation import Generated, Generation
from fedopt.experiment.evaluation.metrics import MOST_VALUES, check_size, class_metrics
from fedopt.experiment.evaluation.personal import PersonalModels, index_of
from fedopt.experiment.evaluation.splits import Split
from fedopt.experiment.evaluation.users_metrics import UsersMetrics, mean_over
from fedopt.flags.config import Config
from fedopt.models.probabilities import probabilities
from fedopt.protocols.cohorts import corrupted_clients
from fedopt.records.metrics import Row
from fedopt.rounds.messages import Broadcast, RoundInputs, State
from fedopt.rounds.rows import first_rows, sliced
from fedopt.rounds.state_store import ClientStateStore
from fedopt.tasks.base import Examples

_BATCHES_PER_CHUNK = 8
_FEWEST_WEIGHTS_FOR_SINGLE_BATCHES = 500_000
_NONE = np.zeros(0)


class Scored(NamedTuple):
    """What a model made of some rows."""

    sums: np.ndarray
    outputs: np.ndarray
    """These and `labels` are kept only for metrics of a whole split, and else empty."""
    labels: np.ndarray
    own: np.ndarray = np.array({})
    """Holds the dict that --evaluate gave for one client, and the scores of its generations."""
    examples: np.ndarray = np.array({})
    """Holds some of those generations, as the `rows` of a dict."""

    def adding(self, generated: Generated) -> "Scored":
        own = np.array(self.own.item() | generated.metrics)
        return self._replace(own=own, examples=np.array({"rows": generated.examples}))


def prefixed(group: str, metrics: dict[str, float]) -> Row:
    return {f"{group}/{name}": value for name, value in metrics.items()}


class Evaluator:
    def __init__(
        self, config: Config, data: FederatedData, engine: Engine, memory: ClientStateStore
    ) -> None:
        self.scoring, self._setup = engine.scoring, engine.setup
        self.batch_size = config.eval_batch_size
        self.chunk_size = self.batch_size * _BATCHES_PER_CHUNK
        monitoring, self.is_debugging = config.monitoring, config.execution.debug
        self._extra_metrics = monitoring.class_metrics
        self.generation, self._always_generates = None, monitoring.always_generates
        if names := monitoring.generation_metrics:
            writer, metrics = config.task.writer(data), answers.metrics(names)
            self.generation = Generation(writer, metrics, self.scoring, self.batch_size)
        self._split_metrics = self._setup.spec.model.split_metrics
        if taken := set(self._extra_metrics).intersection(self._split_metrics):
            raise FlagError("metrics", f"has {min(taken)}, and so has the model. Drop one.")
        split_of = functools.partial(
            Split,
            preprocess=self._setup.loader.preprocess,
            seed=config.data.partition_seed,
            most_clients=monitoring.max_eval_clients,
            keeps_apart=config.task.keeps_clients_apart,
        )
        self.test = self.validation = split_of(data.test)
        rows = monitoring.num_validation_examples
        most_rows = rows if rows > 0 else None
        if data.validation is not None or most_rows:
            self.validation = split_of(data.validation or data.test, most_rows=most_rows)
        if monitoring.keep_best and data.validation is None:
            raise FlagError(
                "keep_best",
                "needs validation rows, or it would pick by the test. Set --validation_fraction.",
            )
        self._users = self._users_metrics(config)
        splits = {"test": self.test}
        if data.validation:
            splits["validation"] = self.validation
        self.personal = (
            PersonalModels(config, data.train, engine, memory) if config.is_personal else None
        )
        for name, split in splits.items():
            if self.personal:
                self.personal.check(name, split.clients, split.chosen)
            if self._extra_metrics:
                records = sum(map(split.clients.size, split.chosen))
                check_size(records, self._setup.loader.classes)
        self._train, self._attackers = data.train, None
        if fraction := config.behaviour.corrupted_fraction:
            self._attackers = corrupted_clients(len(data.train), fraction, config.training.seed)
        self.listed = self.test
        """The clients of client_metrics.csv. `test` has those of them that count in test/*."""
        if self.personal:
            self._leave_out_clients(self.personal, config.behaviour.score_corrupted_clients)
        others = zip(engine.groups[1:], memory.groups[1:], strict=True)
        self._groups = [self, *(self._of_group(config, *group) for group in others)]

    def _users_metrics(self, config: Config) -> UsersMetrics | None:
        if (evaluate := config.function("evaluate")) is None:
            return None
        ours = [*self._extra_metrics, *self._split_metrics, "backdoor_accuracy"]
        return UsersMetrics(evaluate, self._setup.spec.model, self.scoring, self.batch_size, ours)

    def _of_group(self, config: Config, engine: Engine, memory: ClientStateStore) -> "Evaluator":
        own = copy.copy(self)
        own.scoring, own._setup = engine.scoring, engine.setup
        own._users = own._users_metrics(config)
        own.personal = PersonalModels(config, self._train, engine, memory)
        return own

    def of_client(self, split: Split, index: int) -> "Evaluator":
        """The one that can score this client's own architecture."""
        if len(self._groups) == 1:
            return self
        return dealt(self._groups, index_of(self._train, split.clients.ids[index]) or 0)

    def is_corrupted(self, client_id: str) -> bool:
        index = None if self._attackers is None else index_of(self._train, client_id)
        return index is not None and self._attackers is not None and bool(self._attackers[index])

    def _leave_out_clients(self, personal: PersonalModels, scores_attackers: bool) -> None:
        """An attacker's own model, or one that never trained, says nothing of the method."""

        def counts(client_id: str) -> bool:
            is_honest = scores_attackers or not self.is_corrupted(client_id)
            return is_honest and personal.has_model(client_id)

        is_shared = self.validation is self.test
        self.listed, self.test = self.test.narrowed(personal.has_model), self.test.narrowed(counts)
        self.validation = self.test if is_shared else self.validation.narrowed(counts)
        if not self.test.chosen or not self.validation.chosen:
            raise FlagError(
                "corrupted_fraction",
                "leaves no honest client to score. Lower it, or set --score_corrupted_clients.",
            )

    def validate(self, state: State, inputs: RoundInputs) -> Row:
        """The columns `eval/*`."""
        start, split = time.perf_counter(), self.validation
        if self.personal is None:
            chunks = split.pooled(self._rows_per_call())
            parts = self.scoring.map(self.scored, state.weights, chunks)
        else:

            def of_client(sent: Broadcast, job: tuple[int, Examples]) -> Scored:
                index, examples = job
                own = self.of_client(split, index)
                weights = own.own_weights(sent, inputs, split, index)
                scored = own.scored_client(weights, examples)
                if not self._always_generates:
                    return scored
                return self.with_generations(scored, weights, split, index)

            parts = self.scoring.map(of_client, self.sent(state, inputs), split.by_client())
        row = prefixed("eval", self.metrics_of(parts))
        if self.personal is None:
            row |= prefixed("eval", self.users_metrics(state.weights, split))
            if self.generation is not None and self._always_generates:
                generated = self.generation.of_shared_model(state.weights, split)
                row |= prefixed("eval", mean_over([(one.rows, one.metrics) for one in generated]))
        return row | {"time/eval_seconds": time.perf_counter() - start}

    def _rows_per_call(self) -> int:
        """One batch of a large model pays for a call, and keeps all cores busy to the end."""
        is_large = self._setup.model_size >= _FEWEST_WEIGHTS_FOR_SINGLE_BATCHES
        if is_large and not is_accelerator(self._setup.devices[0]):
            return self.batch_size
        return self.chunk_size

    def sample_rows(self, rows: int) -> Examples:
        return first_rows(self._setup.sample[:2], rows)

    def sent(self, state: State, inputs: RoundInputs) -> Broadcast:
        return self.scoring.broadcast(len(self._setup.spec.exchanges) - 1, state, inputs)

    def own_weights(self, sent: Broadcast, inputs: RoundInputs, split: Split, index: int) -> Params:
        assert self.personal is not None
        return self.personal.weights(sent, int(inputs.round_num), split.clients.ids[index])

    def scored(self, weights: Params, examples: Examples) -> Scored:
        """For a function that `Scoring.map` calls."""
        x, y = examples
        if not (self._extra_metrics or self._split_metrics):
            return Scored(self.scoring.evaluate(weights, x, y, self.batch_size), _NONE, _NONE)
        parts = []
        for start in range(0, len(y), self.batch_size):
            inputs, labels = sliced(examples, start, start + self.batch_size)
            sums, outputs = self.scoring.scored_outputs(weights, inputs, labels)
            parts.append(Scored(sums, outputs, labels))
        return _together(parts)

    def scored_client(self, weights: Params, examples: Examples) -> Scored:
        """Like `scored`, with what --evaluate makes of this one client."""
        scored = self.scored(weights, examples)
        if self._users is None:
            return scored
        return scored._replace(own=np.array(self._users.of(weights, lambda: [examples])))

    def with_generations(self, scored: Scored, weights: Params, split: Split, index: int) -> Scored:
        """A client's scores, with those of what its own model writes for the same rows."""
        if self.generation is None:
            return scored
        return scored.adding(
            self.generation.of_own_model(weights, split, index, int(scored.sums[0]))
        )

    def users_metrics(self, weights: Params, split: Split) -> dict[str, float]:
        """What --evaluate makes of a whole split."""
        if (users := self._users) is None:
            return {}
        chunks = functools.partial(split.pooled, self._rows_per_call())
        (found,) = self.scoring.map(users.of, weights, [chunks])
        return found

    def metrics_of(self, parts: Iterable[Scored]) -> dict[str, float]:
        parts = list(_within_limit(parts))
        sums, outputs, labels, *_ = _together(parts)
        metrics = self.scoring.scorer.read(sums)
        metrics |= mean_over([(part.sums[0].item(), part.own.item()) for part in parts])
        for name, metric in self._split_metrics.items():
            try:
                metrics[name] = metric(labels, outputs)
            except (ValueError, TypeError, RuntimeError, ZeroDivisionError) as error:
                # The model may have diverged, which is a result and no fault of the metric.
                if np.isfinite(outputs).all():
                    raise InputError(f"The metric {name} fails: {cause_of(error)}") from error
                metrics[name] = math.nan
        if not self._extra_metrics:
            return metrics
        probs = probabilities(outputs, self._setup.spec.model.gives_logits)
        return metrics | class_metrics(self._extra_metrics, labels, probs)


def _within_limit(parts: Iterable[Scored]) -> Iterator[Scored]:
    held = 0
    for part in parts:
        if (held := held + part.outputs.size) > MOST_VALUES:
            raise InputError(
                "A metric that gives one number gets all the outputs of a split, and the most is "
                f"{MOST_VALUES:,} values. Let it give one value for each example, "
                "or set --max_eval_clients."
            )
        yield part


def _together(parts: list[Scored]) -> Scored:
    sums, outputs, labels, *_ = zip(*parts, strict=True)
    return Scored(np.sum(sums, 0), np.concatenate(outputs), np.concatenate(labels))
