"""Clients that train smaller forms of the server's model."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fedopt import trees
from fedopt.algorithms.types import SubModels
from fedopt.backend import Params, Tree
from fedopt.engines.base import Engine, Group, dealt
from fedopt.engines.groups import close_all
from fedopt.engines.static_norm import StaticBatchNorm
from fedopt.models.base import Arrays
from fedopt.models.slices import Slices
from fedopt.rounds.messages import Accumulator, Broadcast, RoundInputs, State, Summary
from fedopt.rounds.server import step_towards
from fedopt.rounds.state_store import ClientStateStore


class Parts(Engine):
    """`kinds` are dealt to the clients in turn, and each has an engine for its own small model.

    A broadcast's `message` and a partial's `update` hold those of each kind.
    """

    def __init__(
        self, whole: Engine, engines: Mapping[float, Engine], kinds: Sequence[float]
    ) -> None:
        self._whole, self._engines, self._kinds = whole, engines, kinds
        self.setup, self.scoring, self.parallelism = whole.setup, whole.scoring, whole.parallelism

    @abstractmethod
    def _start(self, kind: float, weights: Arrays, inputs: RoundInputs) -> Arrays:
        """What a client of this kind gets of the server's weights."""

    def _frozen(self, kind: float, inputs: RoundInputs) -> Arrays:
        """Those that differ from its engine's own."""
        return {}

    @abstractmethod
    def _stepped(
        self, state: State, weights: Arrays, results: Sequence["Result"], inputs: RoundInputs
    ) -> tuple[State, float, Params]:
        """The server's new state, the norm of its update, and any columns that count."""

    def share_of_work(self, client: int) -> float:
        return self._engines[dealt(self._kinds, client)].setup.model_size / self.setup.model_size

    def _state_of(self, kind: float, start: Arrays) -> State:
        return self._engines[kind].setup.state._replace(weights=self.to_device(start))

    def broadcast(self, exchange: int, state: State, inputs: RoundInputs) -> Broadcast:
        weights, each = self.to_host(state.weights), {}
        for kind, engine in self._engines.items():
            own = self._state_of(kind, self._start(kind, weights, inputs))
            sent, frozen = engine.broadcast(exchange, own, inputs), self._frozen(kind, inputs)
            each[kind] = sent._replace(weights={**self.to_device(frozen), **sent.weights})
        return Broadcast(state.weights, each, (), inputs.client_lr, inputs.round_num)

    def train(
        self, exchange: int, groups: Sequence[Group], store: ClientStateStore
    ) -> Iterator[Accumulator]:
        for group in groups:
            each = {}
            for kind, engine in self._engines.items():
                jobs = [job for job in group.jobs if dealt(self._kinds, job.client) == kind]
                own = group._replace(sent=group.sent.message[kind], jobs=jobs)
                (each[kind],) = engine.train(exchange, [own], store)
            yield Accumulator(each, ())

    def merge(self, exchange: int, partials: Iterable[Accumulator]) -> Accumulator:
        listed = list(partials)
        each = {
            kind: engine.merge(exchange, [partial.update[kind] for partial in listed])
            for kind, engine in self._engines.items()
        }
        return Accumulator(each, ())

    def apply(
        self, exchange: int, state: State, partial: Accumulator, inputs: RoundInputs
    ) -> tuple[State, Summary]:
        weights, summaries, results = self.to_host(state.weights), {}, []
        for kind, engine in self._engines.items():
            start, replies = self._start(kind, weights, inputs), partial.update[kind]
            mean, summaries[kind] = engine.apply(
                exchange, self._state_of(kind, start), replies, inputs
            )
            found = self.to_host((mean.weights, replies.totals["weight"], replies.each))
            results.append(Result(kind, start, *found))
        summary = self._summary(summaries)
        stepped, norm, counts = self._stepped(state, weights, results, inputs)
        counts = {name: n * (summary.clients > 0) for name, n in self.to_host(counts).items()}
        summary = summary._replace(counts=summary.counts | counts)
        if not summary.clients:
            return state, summary
        return stepped, summary._replace(
            columns=summary.columns | {"train/update_norm": np.array(norm)}
        )

    def _summary(self, by_kind: Mapping[float, Summary]) -> Summary:
        parts = list(by_kind.values())
        active = [part for part in parts if part.clients > 0] or parts[:1]
        shares = [max(part.clients, 1) for part in active]
        return Summary(
            columns={
                name: np.average([part.columns[name] for part in active], weights=shares)
                for name in parts[0].columns
            },
            counts={name: sum(part.counts[name] for part in parts) for name in parts[0].counts},
            metrics=sum(part.metrics for part in parts),
            clients=sum(part.clients for part in parts),
            corrupted=sum(part.corrupted for part in parts),
            is_finite=all(part.is_finite for part in parts),
            traffic=np.stack([by_kind[kind].traffic for kind in self._kinds]),
            turns=trees.map_leaves(lambda *rows: np.concatenate(rows), *(p.turns for p in parts)),
        )

    def close(self) -> None:
        close_all([self._whole, *(e for e in self._engines.values() if e is not self._whole)])


class Result(NamedTuple):
    """What the clients of one kind made of a round, as NumPy arrays."""

    kind: float
    start: Arrays
    mean: Arrays
    weight: np.ndarray
    each: Tree
    """Their `Replies`, if those are gathered."""


class NarrowParts(Parts):
    """HeteroFL: the kinds are widths, and a weight is averaged over the clients that held it."""

    def __init__(
        self,
        whole: Engine,
        engines: Mapping[float, Engine],
        slices: Mapping[float, Slices],
        rule: SubModels,
    ) -> None:
        super().__init__(whole, engines, rule.widths)
        self._slices, self._rolls, self._norm = slices, rule.rolls, StaticBatchNorm(whole)
        self._completed: tuple[State | None, Params] = None, {}

    def completed(self, state: State) -> State:
        if state is not self._completed[0]:
            self._completed = state, self._norm.measured(state.weights)
        return state._replace(weights=self._completed[1])

    def _shift(self, inputs: RoundInputs) -> int:
        return int(inputs.round_num) - 1 if self._rolls else 0

    def _start(self, kind: float, weights: Arrays, inputs: RoundInputs) -> Arrays:
        # The whole model's statistics are only for scoring, and may not have been measured.
        return self._slices[kind].of(weights | self._norm.at_start, self._shift(inputs))

    def _frozen(self, kind: float, inputs: RoundInputs) -> Arrays:
        return self._slices[kind].of(self.setup.frozen, self._shift(inputs))

    def _stepped(
        self, state: State, weights: Arrays, results: Sequence[Result], inputs: RoundInputs
    ) -> tuple[State, float, Params]:
        target, squares = dict(weights), 0.0
        for name in self.setup.spec.roles.params:
            total, mass = np.zeros_like(weights[name]), np.zeros_like(weights[name])
            for result in results:
                places = self._slices[result.kind].places(name, self._shift(inputs))
                total[places] += result.weight * (result.start[name] - result.mean[name])
                mass[places] += result.weight
            update = total / np.where(mass > 0, mass, 1)
            target[name] = weights[name] - update
            squares += np.square(update, dtype=np.float64).sum()
        with self.on_server():
            given = self.to_device((target, inputs.server_lr))
            state, counts = step_towards(self.setup.spec, state, *given)
        return state, math.sqrt(squares), counts
