"""The models of clients that have no server. They lie in the store of clients' states."""

from collections.abc import Callable

import numpy as np

from fedopt import machine, trees, xp
from fedopt.aggregators.base import size_in_bytes
from fedopt.backend import Params, Tree
from fedopt.errors import FlagError
from fedopt.machine import GIB
from fedopt.models.base import Arrays
from fedopt.protocols.federation import Federation
from fedopt.rounds.messages import Node, State
from fedopt.rounds.round_spec import pick

_SENDING, _RECEIVING = 0, 1


def _like(values: np.ndarray, old: np.ndarray) -> np.ndarray:
    """A count of batches is a statistic too, and its mean need not be whole."""
    return np.asarray(values if old.dtype.kind == "f" else np.rint(values), old.dtype)


class Nodes:
    """For one round. `state` is the server's, whose weights are the clients' mean."""

    def __init__(self, fed: Federation, state: State) -> None:
        self._fed, self._engine, self._store = fed, fed.engine, fed.resources.store
        self._state, self._spec = state, fed.engine.setup.spec
        assert self._spec.mixing is not None
        self._mixing, self._roles = self._spec.mixing, self._spec.roles

    def _get(self, client: int) -> Node:
        return self._store.get(client).node

    def _set(self, client: int, **parts: Tree) -> None:
        memory = self._store.get(client)
        self._store.stage(client, memory._replace(node=memory.node._replace(**parts)))

    def check(self, fewest: int, most: int) -> None:
        """Given the fewest and the most models that a client mixes, its own included."""
        mixing = self._mixing
        objection = mixing.premix.objection(fewest)
        if objection or mixing.aggregator.objection(mixing.premix.passed_on(fewest)):
            raise FlagError(
                "topology",
                f"gives a client only {fewest} models to compare, its own included, which is too "
                f"few for this --{'premix' if objection else 'aggregator'}. Use a denser graph.",
            )
        size = sum(self._get(0).weights[name].size for name in self._roles.params)
        if (needed := mixing.among(most).bytes_held(most, size)) > machine.total_memory():
            raise FlagError(
                "topology",
                f"has a client compare {most:,} models, in up to {needed / GIB:,.1f} GiB, which "
                "is more than this machine has. Use a sparser graph.",
            )

    def state_of(self, client: int) -> State:
        own = self._engine.to_device(self._get(client).weights)
        return self._state._replace(weights={**self._state.weights, **own})

    def message_bytes(self) -> int:
        params, statistics = self._roles.params, self._roles.statistics
        sent = self._mixing.compression.bytes_sent(pick(self._state.weights, params))
        return sent + size_in_bytes(pick(self._state.weights, statistics))

    def publish(self, client: int, weights: Params) -> None:
        """With compression, it sends how the weights differ from those that it has shown so far."""
        own = pick(weights, self._roles.params + self._roles.statistics)
        shown = own
        if not self._mixing.is_lossless:
            before = self._engine.to_device(pick(self._get(client).shown, self._roles.params))
            change = trees.subtract(pick(own, self._roles.params), before)
            key = xp.random.fold_in(self._fed.key(client), _SENDING)
            sent = self._call(self._mixing.compression.transmit, change, key)
            shown = own | trees.add(before, sent)
        own, shown = self._engine.to_host((own, shown))
        self._set(client, weights=own, shown=shown)

    def mix(self, client: int, neighbours: np.ndarray, shares: np.ndarray) -> None:
        """`shares` begins with the client's own."""
        if not len(neighbours):
            return
        node, is_plain = self._get(client), self._mixing.is_plain
        names = (self._roles.params if is_plain else ()) + self._roles.statistics
        if self._spec.takes_median_of_statistics:
            models = [node.weights, *(self._get(other).shown for other in neighbours.tolist())]
            mixed = {n: _like(np.median([m[n] for m in models], 0), node.weights[n]) for n in names}
        else:
            mixed = self._mean(node.weights, neighbours, shares, names) if names else {}
        state = node.aggregator
        if not is_plain:
            aggregate = self._call(self._aggregated, client, node, neighbours, shares)
            params, state = self._engine.to_host(aggregate)
            mixed |= params
        self._set(client, weights=mixed, aggregator=state)

    def _mean(
        self, own: Arrays, neighbours: np.ndarray, shares: np.ndarray, names: tuple[str, ...]
    ) -> Arrays:
        moves = {name: np.zeros(own[name].shape, np.float32) for name in names}
        for other, share in zip(neighbours.tolist(), shares[1:].tolist(), strict=True):
            shown = self._get(other).shown
            for name, move in moves.items():
                move += share * (shown[name] - own[name])
        return {name: _like(own[name] + move, own[name]) for name, move in moves.items()}

    def _aggregated(
        self, client: int, node: Node, neighbours: np.ndarray, shares: np.ndarray
    ) -> tuple[Params, Tree]:
        """The way from its own model to each of the others counts as an update."""
        names, aggregator = self._roles.params, self._mixing.among(len(shares))
        own, state = self._engine.to_device((pick(node.weights, names), node.aggregator))
        key = xp.random.fold_in(self._fed.key(client), _RECEIVING)

        def lifted(update: Params, share: float) -> Tree:
            weight = xp.asarray(share if self._mixing.aggregator.is_weighted else 1, xp.float32)
            return aggregator.lift(update, weight, aggregator.for_clients(state), key)

        partial = lifted(trees.zeros_like(own), shares[0])
        for other, share in zip(neighbours.tolist(), shares[1:], strict=True):
            shown = self._engine.to_device(pick(self._get(other).shown, names))
            partial = aggregator.merge(partial, lifted(trees.subtract(own, shown), share))
        aggregate = aggregator.finish(partial, state, key)
        return trees.subtract(own, aggregate.update), aggregate.state

    def _call(self, function: Callable[..., Tree], *arguments: Tree) -> Tree:
        """So that a plug-in's draws from the global generators repeat."""
        return self._engine.scoring.call(lambda _: function(*arguments), {})

    def consensus(self) -> tuple[Params, float]:
        """The honest clients' mean, and the mean of their parameters' squared distances from it."""
        cohorts, everyone = self._fed.resources.cohorts, range(self._fed.population)
        clients = [client for client in everyone if not cohorts.is_corrupted(client)] or everyone
        first = self._get(clients[0]).weights
        sums, squares = {name: np.zeros(values.shape) for name, values in first.items()}, 0.0
        for client in clients:
            for name, values in self._get(client).weights.items():
                offset = np.subtract(values, first[name], dtype=np.float64)
                sums[name] += offset
                squares += np.square(offset).sum() if name in self._roles.params else 0.0
        mean = {name: _like(first[name] + sums[name] / len(clients), first[name]) for name in first}
        of_mean = sum(np.square(sums[name] / len(clients)).sum() for name in self._roles.params)
        return self._engine.to_device(mean), max(float(squares / len(clients) - of_mean), 0.0)
