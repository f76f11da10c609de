"""Clients of several architectures. Each group has an engine and a store of its own."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from fedopt.backend import Tree
from fedopt.engines.base import Engine, Group, dealt
from fedopt.rounds.messages import Accumulator, Broadcast, RoundInputs, State, Summary
from fedopt.rounds.state_store import ClientStateStore, in_group, reading_group


class MixedModels(Engine):
    """No weight travels, so all replies have one form, and the first engine can be the server."""

    def __init__(self, engines: Sequence[Engine]) -> None:
        self._engines, self._first = engines, engines[0]
        self.setup, self.scoring = self._first.setup, self._first.scoring
        self.parallelism = self._first.parallelism

    @property
    def groups(self) -> Sequence[Engine]:
        return self._engines

    def broadcast(self, exchange: int, state: State, inputs: RoundInputs) -> Broadcast:
        return self._first.broadcast(exchange, state, inputs)

    def train(
        self, exchange: int, groups: Sequence[Group], store: ClientStateStore
    ) -> Iterator[Accumulator]:
        for group in groups:
            partials: list[Accumulator] = []
            for engine, own_store in zip(self._engines, store.groups, strict=True):
                if jobs := [j for j in group.jobs if dealt(self._engines, j.client) is engine]:
                    sent = group.sent._replace(weights=engine.setup.state.weights)
                    own = group._replace(sent=sent, jobs=jobs)
                    partials += engine.train(exchange, [own], own_store)
            yield self.merge(exchange, partials)

    def merge(self, exchange: int, partials: Iterable[Accumulator]) -> Accumulator:
        return self._first.merge(exchange, partials)

    def apply(
        self, exchange: int, state: State, partial: Accumulator, inputs: RoundInputs
    ) -> tuple[State, Summary]:
        return self._first.apply(exchange, state, partial, inputs)

    def close(self) -> None:
        close_all(self._engines)


class GroupedStore(ClientStateStore):
    """The clients are dealt these stores in turn."""

    def __init__(self, stores: Sequence[ClientStateStore]) -> None:
        super().__init__(stores[0].initial)
        self._stores = stores

    @property
    def groups(self) -> Sequence[ClientStateStore]:
        return self._stores

    def get(self, client: int) -> Tree:
        return dealt(self._stores, client).get(client)

    def stage(self, client: int, memory: Tree) -> None:
        dealt(self._stores, client).stage(client, memory)

    def commit(self) -> None:
        for store in self._stores:
            store.commit()

    def arrays(self) -> Iterator[tuple[str, np.ndarray]]:
        for number, store in enumerate(self._stores):
            yield from ((in_group(number, name), values) for name, values in store.arrays())

    def restore(self, read: Callable[[str], np.ndarray]) -> None:
        for number, store in enumerate(self._stores):
            store.restore(reading_group(number, read))

    def close(self) -> None:
        for store in self._stores:
            store.close()


def close_all(engines: Iterable[Engine]) -> None:
    """The last first, as each puts back the settings that it found."""
    with contextlib.ExitStack() as stack:
        for engine in engines:
            stack.callback(engine.close)
