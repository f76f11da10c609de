"""Clients that train narrower parts of the server's model. Each width has an engine of its own."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fedopt import trees
from fedopt.algorithms.types import SubModels
from fedopt.backend import Tensor
from fedopt.engines.base import Engine, Group, dealt
from fedopt.engines.groups import close_all
from fedopt.engines.static_norm import StaticBatchNorm
from fedopt.models.base import Arrays
from fedopt.models.slices import Slices
from fedopt.rounds.messages import Accumulator, Broadcast, RoundInputs, State, Summary
from fedopt.rounds.server import step_towards
from fedopt.rounds.state_store import ClientStateStore


class Part(NamedTuple):
    engine: Engine
    slices: Slices


class PartsOfOneModel(Engine):
    """Its broadcast's `message` and its partial's `update` hold those of each width."""

    def __init__(self, whole: Engine, parts: Mapping[float, Part], rule: SubModels) -> None:
        self._whole, self._parts, self._rule = whole, parts, rule
        self.setup, self.scoring, self.parallelism = whole.setup, whole.scoring, whole.parallelism
        self._norm = StaticBatchNorm(whole)

    def share_of_work(self, client: int) -> float:
        own = self._parts[dealt(self._rule.widths, client)].engine
        return own.setup.model_size / self.setup.model_size

    def _shift(self, inputs: RoundInputs) -> int:
        return int(inputs.round_num) - 1 if self._rule.rolls else 0

    def _state_of(self, part: Part, weights: Arrays, shift: int) -> State:
        own = self.to_device(part.slices.of(weights, shift))
        return part.engine.setup.state._replace(weights=own)

    def broadcast(self, exchange: int, state: State, inputs: RoundInputs) -> Broadcast:
        weights, shift, each = self.to_host(state.weights), self._shift(inputs), {}
        for width, part in self._parts.items():
            sent = part.engine.broadcast(exchange, self._state_of(part, weights, shift), inputs)
            frozen = self.to_device(part.slices.of(self.setup.frozen, shift))
            each[width] = sent._replace(weights={**frozen, **sent.weights})
        return Broadcast(state.weights, each, (), inputs.client_lr, inputs.round_num)

    def train(
        self, exchange: int, groups: Sequence[Group], store: ClientStateStore
    ) -> Iterator[Accumulator]:
        for group in groups:
            each = {}
            for width, (engine, _) in self._parts.items():
                jobs = [job for job in group.jobs if dealt(self._rule.widths, job.client) == width]
                own = group._replace(sent=group.sent.message[width], jobs=jobs)
                (each[width],) = engine.train(exchange, [own], store)
            yield Accumulator(each, ())

    def merge(self, exchange: int, partials: Iterable[Accumulator]) -> Accumulator:
        listed = list(partials)
        each = {
            width: engine.merge(exchange, [partial.update[width] for partial in listed])
            for width, (engine, _) in self._parts.items()
        }
        return Accumulator(each, ())

    def apply(
        self, exchange: int, state: State, partial: Accumulator, inputs: RoundInputs
    ) -> tuple[State, Summary]:
        weights, shift = self.to_host(state.weights), self._shift(inputs)
        names, summaries = self.setup.spec.roles.params, {}
        sums, masses = ({name: np.zeros_like(weights[name]) for name in names} for _ in range(2))
        for width, part in self._parts.items():
            before, replies = self._state_of(part, weights, shift), partial.update[width]
            after, summaries[width] = part.engine.apply(exchange, before, replies, inputs)
            own, mass = self.to_host((after.weights, replies.totals["weight"]))
            for name in names:
                places = part.slices.places(name, shift)
                sums[name][places] += mass * (weights[name][places] - own[name])
                masses[name][places] += mass
        update = {name: sums[name] / np.where(masses[name] > 0, masses[name], 1) for name in names}

        summary = self._summary(summaries, update)
        target = self.to_device(weights | {name: weights[name] - update[name] for name in names})
        with self.on_server():
            lr = self.to_device(inputs.server_lr)
            stepped, counts = step_towards(self.setup.spec, state, target, lr)
        counts = {name: n * (summary.clients > 0) for name, n in self.to_host(counts).items()}
        if summary.clients > 0:
            state = stepped._replace(weights=self._norm.measured(stepped.weights))
        return state, summary._replace(counts=summary.counts | counts)

    def _summary(self, by_width: Mapping[float, Summary], update: Arrays) -> Summary:
        parts = list(by_width.values())
        clients = np.array([part.clients for part in parts])

        def mean(column: str) -> Tensor:
            values = np.array([part.columns[column] for part in parts])
            return np.average(values[clients > 0], weights=clients[clients > 0])

        columns = (
            {name: mean(name) for name in parts[0].columns} if clients.any() else parts[0].columns
        )
        if clients.any():
            squares = sum(np.square(values, dtype=np.float64).sum() for values in update.values())
            columns["train/update_norm"] = np.sqrt(squares)
        return Summary(
            columns=columns,
            counts={name: sum(part.counts[name] for part in parts) for name in parts[0].counts},
            metrics=sum(part.metrics for part in parts),
            clients=clients.sum(),
            corrupted=sum(part.corrupted for part in parts),
            is_finite=all(part.is_finite for part in parts),
            traffic=np.stack([by_width[width].traffic for width in self._rule.widths]),
            turns=trees.map_leaves(lambda *rows: np.concatenate(rows), *(p.turns for p in parts)),
        )

    def close(self) -> None:
        narrow = (engine for engine, _ in self._parts.values() if engine is not self._whole)
        close_all([self._whole, *narrow])
