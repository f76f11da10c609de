"""A recipe's functions, traced once for any rate, seed, cohort or client size."""

import collections
import functools
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from fedopt import trees
from fedopt.algorithms.base import Exchange
from fedopt.backend import Params, Tensor, Tree
from fedopt.engines import debugging, seeding
from fedopt.engines.tensorflow import packing
from fedopt.engines.tensorflow.compiled import Compiled, in_python, of_any_length, specs_of
from fedopt.engines.tensorflow.packing import Packed
from fedopt.engines.tensorflow.stacking import train_stacked
from fedopt.rounds import personal
from fedopt.rounds.client import ClientSide
from fedopt.rounds.messages import (
    Accumulator,
    Broadcast,
    ClientState,
    JobData,
    Outcome,
    RoundInputs,
    ServerData,
    State,
)
from fedopt.rounds.private_steps import PrivateSide
from fedopt.rounds.round_spec import RoundSpec, has_plugins
from fedopt.rounds.scoring import Scorer
from fedopt.rounds.server import ServerSide
from fedopt.rounds.training_setup import Trained, TrainingSetup
from fedopt.xp.dispatch import for_accelerator, setting
from fedopt.xp.tensorflow import tf

_KEPT_RECIPES = 16
_BATCH_SIZE = tf.TensorSpec([], tf.int32)


class Signature(NamedTuple):
    """The specs of what a round's graphs take."""

    state: State
    inputs: RoundInputs
    frozen: Params
    work: JobData
    memory: ClientState
    server: ServerData | tuple[()]

    @classmethod
    def of(cls, setup: TrainingSetup) -> "Signature":
        work, scalar = _work_specs(setup.sample), tf.TensorSpec([])
        inputs = RoundInputs(scalar, scalar, scalar, work.key)
        state, frozen, memory = specs_of((setup.state, setup.frozen, setup.memory))
        own = setup.server_data(0, ())
        server = ServerData(_work_specs(own.work), frozen, memory) if own else ()
        return cls(state, inputs, frozen, work, memory, server)


def _work_specs(work: JobData) -> JobData:
    x, y, data, ends = of_any_length((work.x, work.y, work.data, work.ends))
    return specs_of(work)._replace(x=x, y=y, data=data, ends=ends)


def _loosened(first: Tree, second: Tree) -> Tree:
    """Specs that fit both, as for a partial that grows with each client."""
    return trees.map_leaves(
        lambda a, b: tf.TensorSpec(a.shape.most_specific_compatible_shape(b.shape), a.dtype),
        first,
        second,
    )


class ExchangeGraphs:
    def __init__(
        self, spec: RoundSpec, exchange: Exchange, scorer: Scorer, signature: Signature
    ) -> None:
        self._client = (PrivateSide if spec.row_noise else ClientSide)(spec, exchange, scorer)
        self._server = server = ServerSide(spec, exchange, scorer)
        self.broadcast = Compiled(server.broadcast, signature.state, signature.inputs)
        sent = self.broadcast.output_specs
        self.sent_specs = sent = sent._replace(weights={**sent.weights, **signature.frozen})
        untrained = Compiled(self._untrained, sent, signature.work, signature.memory)
        update, single = untrained.output_specs
        self.zero = Compiled(lambda: server.zero(update, single.totals))
        self._partial_specs = specs = _loosened(self.zero.output_specs, single)
        self.partial_grows = not all(
            s.shape.is_fully_defined() for s in trees.leaves(specs._replace(turns=()))
        )
        self.merge = Compiled(server.merge, specs, specs)
        self.apply = Compiled(
            server.apply, signature.state, specs, signature.inputs, signature.server
        )
        self._block_specs = (sent, packing.packed_specs(signature.work, signature.memory))
        self._block = Compiled(self._one_by_one, *self._block_specs)
        self._stacked: Compiled | None = None
        self._tracing, self._is_accelerated = threading.Lock(), for_accelerator.get()

    def draws_without_key(self) -> bool:
        return any(graph.draws_without_key() for graph in (self.broadcast, self._block, self.apply))

    def constants(self) -> list[list[bytes]]:
        return [graph.constants() for graph in (self.broadcast, self._block, self.apply)]

    def train(
        self,
        sent: Broadcast,
        works: Sequence[JobData],
        memories: Sequence[ClientState],
        stacked: bool,
    ) -> Trained:
        graph = self._stacked_block() if stacked else self._block
        partial, kept = graph(sent, packing.pack(works, memories))
        return Trained(partial, packing.unpack_memories(kept, len(works)))

    def _stacked_block(self) -> Compiled:
        """It is traced when it is first wanted."""
        with self._tracing, setting(for_accelerator, self._is_accelerated):
            self._stacked = self._stacked or Compiled(self._side_by_side, *self._block_specs)
        return self._stacked

    def _untrained(
        self, sent: Broadcast, work: JobData, memory: ClientState
    ) -> tuple[Tree, Accumulator]:
        """A client's update and partial without its steps: quick to trace, and the same shapes."""
        side = self._client
        client = side.client(sent, work, memory)
        progress = trees.map_leaves(tf.convert_to_tensor, side.begin(sent, client, memory))
        outcome = side.end(sent, client, memory, progress)
        return outcome.reply.update, side.contribute(sent, outcome, work.key, work.standing)[0]

    def _one_by_one(self, sent: Broadcast, block: Packed) -> tuple[Accumulator, ClientState]:
        def outcome_of(i: Tensor) -> Outcome:
            return self._client.train(sent, block.work(i), block.memory(i))

        return self._collect(sent, block, outcome_of)

    def _side_by_side(self, sent: Broadcast, block: Packed) -> tuple[Accumulator, ClientState]:
        return self._collect(sent, block, train_stacked(self._client, sent, block))

    def _collect(
        self, sent: Broadcast, block: Packed, outcome_of: Callable[[Tensor], Outcome]
    ) -> tuple[Accumulator, ClientState]:
        """A block's partial, and its clients' new memories. A dropped client keeps its old one."""

        def add_client(i: Tensor, total: Accumulator, memories: Tree) -> tuple:
            outcome, memory = outcome_of(i), block.memory(i)
            key, standing = block.keys[i], block.standings[i]
            partial, kept, counts = self._client.contribute(sent, outcome, key, standing)
            if trees.leaves(memory):
                memory = trees.select(counts, kept, memory)
            total = trees.when(counts, lambda t: self._server.merge(t, partial), total, shapes[1])
            return i + 1, total, trees.map_leaves(lambda a, m: a.write(i, m), memories, memory)

        clients = tf.shape(block.keys)[0]
        memories = trees.map_leaves(
            lambda leaf: tf.TensorArray(leaf.dtype, clients, element_shape=leaf.shape[1:]),
            block.memories,
        )
        shapes = (
            tf.TensorShape([]),
            trees.map_leaves(lambda spec: spec.shape, self._partial_specs),
            trees.map_leaves(lambda _: tf.TensorShape(None), block.memories),
        )
        start = (0, self.zero(), memories)
        _, total, memories = tf.while_loop(lambda i, *_: i < clients, add_client, start, shapes)
        return total, trees.map_leaves(lambda array: array.stack(), memories)


class Graphs:
    """The graphs of a recipe. Each is traced when it is first wanted, on whichever thread."""

    def __init__(
        self, spec: RoundSpec, signature: Signature, is_accelerated: bool, debug: bool = False
    ) -> None:
        self._debug = debug
        self._spec, self._signature, self._is_accelerated = spec, signature, is_accelerated
        self._weights = {**signature.state.weights, **signature.frozen}
        self._x, self._y = signature.work.x, signature.work.y
        self._graphs: dict[Hashable, Tree] = {}
        self._tracing = threading.RLock()
        self.scorer = Scorer(spec.model)
        # The scorer learns the model's metrics here.
        self._compiled(self.scorer.scored_outputs, self._x, self._y)

    def _traced(self, name: Hashable, trace: Callable[[], Tree]) -> Tree:
        if name not in self._graphs:
            with self._tracing, setting(for_accelerator, self._is_accelerated):
                if name not in self._graphs:
                    with setting(in_python, self._debug), debugging.unseen(self._debug):
                        self._graphs[name] = trace()
        return self._graphs[name]

    def exchange(self, index: int) -> ExchangeGraphs:
        def trace() -> ExchangeGraphs:
            exchange = self._spec.exchanges[index]
            parts = (self._spec, exchange, self.scorer, self._signature)
            with seeding.refusing():
                graphs = ExchangeGraphs(*parts)
            if not has_plugins(self._spec):
                return graphs
            if graphs.draws_without_key():
                seeding.warn("TensorFlow's global generator")
            if graphs.constants() != ExchangeGraphs(*parts).constants():
                raise seeding.frozen_by_tracing("a generator, counter or clock of Python's")
            return graphs

        return self._traced(index, trace)

    def _compiled(self, method: Callable[..., Tree], *specs: Tree) -> Compiled:
        """A method of the scorer, which takes the weights and then what `specs` describe."""
        return self._traced(method, lambda: Compiled(method, self._weights, *specs))

    def outputs(self, weights: Params, x: Tree) -> Tree:
        return self._compiled(self.scorer.outputs, self._x)(weights, x)

    def scored_outputs(self, weights: Params, x: Tree, y: np.ndarray) -> tuple[Tensor, Tree]:
        return self._compiled(self.scorer.scored_outputs, self._x, self._y)(weights, x, y)

    def evaluate(self, weights: Params, x: Tree, y: np.ndarray, batch_size: int) -> Tensor:
        graph = self._compiled(self.scorer.evaluate, self._x, self._y, _BATCH_SIZE)
        return graph(weights, x, y, batch_size)

    def personal_weights(self, sent: Broadcast, work: JobData, memory: ClientState) -> Params:
        def trace() -> Compiled:
            function = functools.partial(personal.personal_weights, self._spec, self.scorer)
            last = self.exchange(len(self._spec.exchanges) - 1)
            return Compiled(function, last.sent_specs, self._signature.work, self._signature.memory)

        return self._traced("personal", trace)(sent, work, memory)


_recent: collections.OrderedDict[Hashable, Graphs] = collections.OrderedDict()


def graphs_for(setup: TrainingSetup, is_accelerated: bool, debug: bool = False) -> Graphs:
    """The graphs, shared with recent runs of the same recipe in this process."""
    spec, signature = setup.spec, Signature.of(setup)
    if debug:
        return Graphs(spec, signature, is_accelerated, debug)
    identity = (spec, repr(signature), is_accelerated)
    try:
        is_known = identity in _recent
    except TypeError:  # A user's model need not be hashable.
        return Graphs(spec, signature, is_accelerated)
    if not is_known:
        _recent[identity] = Graphs(spec, signature, is_accelerated)
    _recent.move_to_end(identity)
    if len(_recent) > _KEPT_RECIPES:
        _recent.popitem(last=False)
    return _recent[identity]
