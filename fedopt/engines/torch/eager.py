"""A recipe's functions, called as they are. Random keys stay on the host."""

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from fedopt import trees, xp
from fedopt.algorithms.base import Exchange
from fedopt.backend import Params, Tensor, Tree
from fedopt.engines.torch.global_draws import GlobalDraws
from fedopt.engines.torch.replay import Replayer
from fedopt.engines.torch.runtime import placed
from fedopt.engines.torch.stacking import train_stacked
from fedopt.rng import Stream
from fedopt.rounds import personal
from fedopt.rounds.client import ClientSide
from fedopt.rounds.messages import (
    Accumulator,
    Broadcast,
    ClientState,
    JobData,
    Outcome,
    RoundInputs,
    State,
    Summary,
    is_used,
)
from fedopt.rounds.round_spec import RoundSpec
from fedopt.rounds.rows import joined
from fedopt.rounds.scoring import Scorer
from fedopt.rounds.server import ServerSide
from fedopt.rounds.training_setup import Trained
from fedopt.xp.torch import torch


def _placed_work(work: JobData) -> JobData:
    x, y, facts, data = placed((joined([work.x]), work.y, work.facts, work.data))
    return JobData(x, y, xp.random.as_key(work.key), work.standing.tolist(), facts, data)


def _placed_inputs(inputs: RoundInputs) -> RoundInputs:
    client_lr, server_lr, round_num = placed(inputs[:-1])
    return RoundInputs(client_lr, server_lr, round_num, xp.random.as_key(inputs.key))


def _in_one_layout(tree: Tree) -> Tree:
    """As a checkpoint or another process would give it back, so that sums over it round alike."""
    return trees.map_leaves(lambda leaf: xp.asarray(leaf).contiguous(), tree)


def _meta(tree: Tree) -> Tree:
    """The shapes and types, without the memory."""
    return trees.map_leaves(lambda leaf: torch.empty_like(leaf, device="meta"), tree)


class EagerExchange:
    partial_grows: bool

    def __init__(
        self, spec: RoundSpec, exchange: Exchange, scorer: Scorer, draws: GlobalDraws
    ) -> None:
        self._keyed = draws.keyed
        self._client = ClientSide(spec, exchange, scorer)
        self._server = ServerSide(spec, exchange, scorer)
        self.merge = self._server.merge
        self.replayer: Replayer | None = None
        self._shapes: Tree = None
        self.trial: Callable[[], object] = lambda: None
        """Learns the shapes, if they are wanted before any client has trained."""

    def replay_steps(self, sent: Broadcast, work: JobData, memory: ClientState) -> str | None:
        """Or else says why not, as this client's first step shows."""
        self.replayer = Replayer(self._client)
        self.replayer.try_step(sent, _placed_work(work), placed(memory))
        return self.replayer.obstacle

    def learn_shapes(self, sent: Broadcast, work: JobData, memory: ClientState) -> Accumulator:
        """Trains one client, and returns its partial. Nothing but `broadcast` may come before."""
        outcome = self._outcome(sent, work, memory)
        # As if it were corrupted, so that a corruption's mistakes show too.
        partial, _, _ = self._contribution(sent, outcome, work, [1.0, 1.0])
        self._shapes = _meta((outcome.reply.update, partial.totals))
        pairs = zip(
            *(trees.leaves(p._replace(turns=())) for p in (self.zero(), partial)), strict=True
        )
        self.partial_grows = any(np.shape(none) != np.shape(one) for none, one in pairs)
        return partial

    def broadcast(self, state: State, inputs: RoundInputs) -> Broadcast:
        inputs = _placed_inputs(inputs)
        broadcast = functools.partial(self._server.broadcast, state, inputs)
        return _in_one_layout(self._keyed(inputs.key, broadcast))

    def zero(self) -> Accumulator:
        if self._shapes is None:
            self.trial()
        return self._server.zero(*self._shapes)

    def apply(
        self, state: State, partial: Accumulator, inputs: RoundInputs
    ) -> tuple[State, Summary]:
        inputs = _placed_inputs(inputs)
        apply = functools.partial(self._server.apply, state, partial, inputs)
        state, summary = self._keyed(xp.random.fold_in(inputs.key, Stream.PLUGINS), apply)
        return _in_one_layout(state), summary

    def train(
        self,
        sent: Broadcast,
        works: Sequence[JobData],
        memories: Sequence[ClientState],
        stacked: bool,
    ) -> Trained:
        total, kept = None, []
        outcomes = self.outcomes(sent, works, memories, stacked)
        for work, memory, outcome in zip(works, memories, outcomes, strict=True):
            partial, after, counts = self._contribution(sent, outcome, work, work.standing.tolist())
            if self._shapes is None:
                self._shapes = _meta((outcome.reply.update, partial.totals))
            if counts:
                total = partial if total is None else self.merge(total, partial)
            if is_used(memory):
                kept.append(trees.map_leaves(xp.to_numpy, after) if counts else memory)
        return Trained(_in_one_layout(self.zero() if total is None else total), kept)

    def outcomes(
        self,
        sent: Broadcast,
        works: Sequence[JobData],
        memories: Sequence[ClientState],
        stacked: bool,
    ) -> Iterator[Outcome]:
        if stacked:
            return train_stacked(self._client, sent, works, memories)
        pairs = zip(works, memories, strict=True)
        return (self._outcome(sent, work, memory) for work, memory in pairs)

    def _outcome(self, sent: Broadcast, work: JobData, memory: ClientState) -> Outcome:
        work, train = _placed_work(work), (self.replayer or self._client).train
        return self._keyed(work.key, functools.partial(train, sent, work, placed(memory)))

    def _contribution(
        self, sent: Broadcast, outcome: Outcome, work: JobData, standing: list[float]
    ) -> tuple[Accumulator, ClientState, Tensor]:
        key = xp.random.as_key(work.key)
        contribute = functools.partial(self._client.contribute, sent, outcome, key, standing)
        return self._keyed(xp.random.fold_in(key, Stream.PLUGINS), contribute)


class EagerFunctions:
    def __init__(self, spec: RoundSpec) -> None:
        self._spec, self.scorer = spec, Scorer(spec.model)
        self.draws = GlobalDraws(may_draw=spec.has_users_code)
        self._exchanges = [
            EagerExchange(spec, one, self.scorer, self.draws) for one in spec.exchanges
        ]

    def exchange(self, index: int) -> EagerExchange:
        return self._exchanges[index]

    def evaluate(self, weights: Params, x: Tree, y: np.ndarray, batch_size: int) -> Tensor:
        return self._scoring(self.scorer.evaluate, weights, placed(x), placed(y), batch_size)

    def outputs(self, weights: Params, x: Tree) -> Tree:
        return self._scoring(self.scorer.outputs, weights, placed(x))

    def scored_outputs(self, weights: Params, x: Tree, y: np.ndarray) -> tuple[Tensor, Tree]:
        return self._scoring(self.scorer.scored_outputs, weights, placed(x), placed(y))

    def _scoring(self, function: Callable[..., Tree], *arguments: Tree) -> Tree:
        return self.draws.keyed(0, functools.partial(function, *arguments))

    def personal_weights(self, sent: Broadcast, work: JobData, memory: ClientState) -> Params:
        work = _placed_work(work)
        given = (self._spec, self.scorer, sent, work, placed(memory))
        return self.draws.keyed(work.key, functools.partial(personal.personal_weights, *given))
