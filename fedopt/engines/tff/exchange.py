"""One exchange of a recipe as one federated computation."""

from collections.abc import Callable, Sequence

import numpy as np

from fedopt import trees
from fedopt.algorithms.base import Exchange
from fedopt.backend import Params, Tensor, Tree, tf
from fedopt.engines.tensorflow.compiled import specs_of
from fedopt.engines.tensorflow.graphs import Signature
from fedopt.engines.tff import library
from fedopt.rounds.client import ClientSide
from fedopt.rounds.messages import (
    Accumulator,
    Broadcast,
    ClientState,
    JobData,
    RoundInputs,
    State,
    Summary,
)
from fedopt.rounds.round_spec import RoundSpec
from fedopt.rounds.scoring import Scorer
from fedopt.rounds.server import ServerSide

AtServer = tuple[State, RoundInputs, Params]
"""The last are the frozen weights: TFF's clients have nothing but what they are sent."""


def _flat_type(specs: Tree) -> Tree:
    """Trees cross into TFF as flat tuples, because it keeps neither all containers nor order."""
    tff = library.load()
    return tff.StructType(
        [tff.TensorType(s.dtype.as_numpy_dtype, s.shape.as_list()) for s in tf.nest.flatten(specs)]
    )


def _flat_value(specs: Tree, tree: Tree) -> tuple[np.ndarray, ...]:
    pairs = zip(tf.nest.flatten(specs), tf.nest.flatten(tree), strict=True)
    return tuple(np.asarray(leaf, spec.dtype.as_numpy_dtype) for spec, leaf in pairs)


class _Local:
    """A function from up to two trees to a tuple of trees, as a computation of TFF's."""

    def __init__(self, function: Callable[..., tuple], *specs: Tree, single: bool = False) -> None:
        """With `single`, the function returns one tree."""

        def on_leaves(arguments: Sequence[Sequence[Tensor]]) -> tuple:
            result = function(*map(tf.nest.pack_sequence_as, specs, arguments))
            result = trees.map_leaves(tf.convert_to_tensor, result)
            self.specs = specs_of(result)
            if single:
                return tuple(tf.nest.flatten(result))
            return tuple(tuple(tf.nest.flatten(tree)) for tree in result)

        def body(*arguments: Tree) -> tuple:
            return tf.function(on_leaves, autograph=False)([list(part) for part in arguments])

        # TFF reads a function's signature to decide whether to unpack a struct for it.
        exact = (lambda: body(), lambda only: body(only), lambda one, two: body(one, two))
        wrap = library.load().tensorflow.computation
        self.computation = wrap(exact[len(specs)], *map(_flat_type, specs))


class FederatedExchange:
    """Broadcasts, maps the clients' training, aggregates, and takes the server's step."""

    def __init__(
        self, spec: RoundSpec, exchange: Exchange, scorer: Scorer, signature: Signature
    ) -> None:
        self._client = ClientSide(spec, exchange, scorer)
        self._server = ServerSide(spec, exchange, scorer)
        self._server_specs = (signature.state, signature.inputs, signature.frozen)
        self._client_specs = (signature.work, signature.memory)
        self._with_memories, self._without_memories = self._compose()

    def _send(self, at_server: AtServer) -> Broadcast:
        state, inputs, frozen = at_server
        sent = self._server.broadcast(state, inputs)
        return sent._replace(weights={**sent.weights, **frozen})

    def _train(
        self, sent: Broadcast, client: tuple[JobData, ClientState]
    ) -> tuple[tuple, ClientState]:
        work, before = client
        outcome = self._client.train(sent, work, before)
        self._update_specs = specs_of(outcome.reply.update)
        partial, kept, counts = self._client.contribute(sent, outcome, work.key, work.standing)
        after = trees.map_leaves(lambda a, b: tf.where(counts, a, b), kept, before)
        return (partial, counts), after

    def _accumulate(
        self, total: Accumulator, contribution: tuple[Accumulator, Tensor]
    ) -> Accumulator:
        partial, counts = contribution
        shapes = trees.map_leaves(lambda leaf: leaf.shape, total)
        return trees.when(counts, lambda so_far: self._merge(so_far, partial), total, shapes)

    def _merge(self, first: Accumulator, second: Accumulator) -> Accumulator:
        merged = self._server.merge(first, second)
        return trees.map_leaves(lambda a, like: tf.ensure_shape(a, like.shape), merged, first)

    def _compose(self) -> tuple[Callable, Callable]:
        tff, server = library.load(), self._server_specs
        send = _Local(self._send, server, single=True)
        train = _Local(self._train, send.specs, self._client_specs)
        contribution = train.specs[0]
        zero = _Local(
            lambda: self._server.zero(self._update_specs, contribution[0].totals), single=True
        )
        # A partial that grows with each client has an axis of unknown length.
        total = trees.map_leaves(
            lambda none, one: none.most_specific_common_supertype([one]),
            zero.specs,
            contribution[0],
        )
        accumulate = _Local(self._accumulate, total, contribution, single=True)
        merge = _Local(self._merge, total, total, single=True)
        report = _Local(lambda partial: partial, total, single=True)
        step = _Local(
            lambda held, p: self._server.apply(held[0], p, held[1]), server, total, single=True
        )
        self._result_specs = step.specs

        def exchange(at_server: Tree, clients: Tree) -> tuple:
            sent = tff.federated_broadcast(tff.federated_map(send.computation, at_server))
            trained = tff.federated_map(train.computation, (sent, clients))
            aggregate = tff.federated_aggregate(
                trained[0],
                zero.computation(),
                accumulate.computation,
                merge.computation,
                report.computation,
            )
            return tff.federated_map(step.computation, (at_server, aggregate)), trained[1]

        types = (
            tff.FederatedType(_flat_type(server), tff.SERVER),
            tff.FederatedType(_flat_type(self._client_specs), tff.CLIENTS),
        )
        return (
            tff.federated_computation(exchange, *types),
            tff.federated_computation(lambda one, many: exchange(one, many)[0], *types),
        )

    def __call__(
        self, held: AtServer, clients: Sequence[tuple[JobData, ClientState]]
    ) -> tuple[State, Summary, list[ClientState]]:
        """For each client's work and memory: the new state, the summary and the new memories."""
        at_server = _flat_value(self._server_specs, held)
        at_clients = [_flat_value(self._client_specs, client) for client in clients]
        like = self._client_specs[1]
        # TFF cannot return a value that is placed at no clients.
        if clients and tf.nest.flatten(like):
            result, flat = self._with_memories(at_server, at_clients)
            memories = [tf.nest.pack_sequence_as(like, list(map(np.asarray, m))) for m in flat]
        else:
            result = self._without_memories(at_server, at_clients)
            memories = [memory for _, memory in clients]
        state, summary = tf.nest.pack_sequence_as(
            self._result_specs, list(map(tf.constant, result))
        )
        return state, summary, memories
