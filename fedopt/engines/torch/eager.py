"""A recipe's functions, called as they are. Random keys stay on the host."""

import functools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from fedopt import trees, xp
from fedopt.algorithms.base import Exchange
from fedopt.backend import Params, Tensor, Tree
from fedopt.engines.torch import summing
from fedopt.engines.torch.descent import side_for
from fedopt.engines.torch.global_draws import GlobalDraws
from fedopt.engines.torch.replay import Replayer
from fedopt.engines.torch.resident import ResidentRows
from fedopt.engines.torch.runtime import placed
from fedopt.engines.torch.stacking import Stack
from fedopt.engines.torch.summing import Contribution, Summed
from fedopt.rng import Stream
from fedopt.rounds import personal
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
from fedopt.rounds.rows import row_of
from fedopt.rounds.scoring import Scorer
from fedopt.rounds.server import ServerSide
from fedopt.rounds.training_setup import Trained
from fedopt.xp.dispatch import for_accelerator
from fedopt.xp.torch import flat, torch

_log = logging.getLogger(__name__)


def _placed_work(work: JobData, rows: ResidentRows | None = None) -> JobData:
    x, (y, data) = (rows or ResidentRows()).inputs([work]), placed((work.y, work.data))
    key, standing = xp.random.as_key(work.key), work.standing.tolist()
    return work._replace(x=x, y=y, key=key, standing=standing, data=data)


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
        self._client, self._in_stack = (side_for(spec, exchange, scorer, s) for s in (False, True))
        self._server = ServerSide(spec, exchange, scorer)
        self.merge = self._server.merge
        self.replayer: Replayer | None = None
        self.rows = ResidentRows()
        self.stacks_contributions = False
        """Whether `end` and all that follows it are known to run for a whole stack at once."""
        self._shapes: Tree = None
        self.trial: Callable[[], object] = lambda: None
        """Learns the shapes, if they are wanted before any client has trained."""

    def replay_steps(self, sent: Broadcast, work: JobData, memory: ClientState) -> str | None:
        """Or else says why not, as this client's first step shows."""
        replayer = Replayer(self._client, sent, _placed_work(work), placed(memory))
        self.replayer = None if replayer.step.obstacle else replayer
        return replayer.step.obstacle

    def learn_shapes(self, sent: Broadcast, work: JobData, memory: ClientState) -> Accumulator:
        """Trains one client, and returns its partial. Nothing but `broadcast` may come before."""
        outcome = self._outcome(sent, work, memory)
        # As if it were corrupted, so that a corruption's mistakes show too.
        partial = self._contribution(sent, outcome, work, [1.0, 1.0]).partial
        pairs = zip(
            *(trees.leaves(p._replace(turns=())) for p in (self.zero(), partial)), strict=True
        )
        self.partial_grows = any(np.shape(none) != np.shape(one) for none, one in pairs)
        return partial

    def broadcast(self, state: State, inputs: RoundInputs) -> Broadcast:
        inputs = _placed_inputs(inputs)
        return _in_one_layout(self._keyed(inputs.key, self._server.broadcast, state, inputs))

    def zero(self) -> Accumulator:
        if self._shapes is None:
            self.trial()
        return self._server.zero(*self._shapes)

    def apply(
        self, state: State, partial: Accumulator, inputs: RoundInputs, own: Tree
    ) -> tuple[State, Summary]:
        inputs = _placed_inputs(inputs)
        if own:
            own = own._replace(work=_placed_work(own.work), memory=placed(own.memory))
        key = xp.random.fold_in(inputs.key, Stream.PLUGINS)
        state, summary = self._keyed(key, self._server.apply, state, partial, inputs, own)
        return _in_one_layout(state), summary

    def train(
        self,
        sent: Broadcast,
        works: Sequence[JobData],
        memories: Sequence[ClientState],
        stacked: bool,
    ) -> Trained:
        if self.replayer and (reason := self._client.spec.model.impurity()):
            self.replayer = None
            _log.info("Steps are no longer replayed: %s.", reason)
        if (replayer := self.replayer) and replayer.finish:
            shared, given = replayer.shared(sent), zip(works, placed(memories), strict=True)
            parts = (replayer.contribution(shared, _placed_work(w), m) for w, m in given)
            total, after = summing.of_leaves(parts, replayer.finish.template)
        elif stacked and self.stacks_contributions:
            total, after = self._sum_of_stack(
                Stack(self._in_stack, sent, works, memories, self.rows)
            )
        else:
            pairs = zip(self.outcomes(sent, works, memories, stacked), works, strict=True)
            total, after = self._sum(
                self._contribution(sent, outcome, work, work.standing.tolist())
                for outcome, work in pairs
            )
        kept = []
        if is_used(memories[0]):
            states = zip(flat.to_host(after), memories, strict=True)
            kept = [new if counts else old for (new, counts), old in states]
        return Trained(_in_one_layout(self.zero() if total is None else total), kept)

    @property
    def _adds_up(self) -> bool:
        return self._client.spec.adds_up and not self.partial_grows

    def _sum(self, parts: Iterable[Contribution]) -> Summed:
        if not for_accelerator.get():
            return summing.one_by_one(parts, self.merge)
        if self._adds_up:
            return summing.masked(parts)
        return summing.after_one_wait(parts, self.merge)

    def _sum_of_stack(self, stack: Stack) -> Summed:
        parts, rows = Contribution(*stack.contributions()), np.argsort(stack.order).tolist()
        if not self._adds_up:
            return summing.after_one_wait((row_of(parts, row) for row in rows), self.merge)
        memories = [row_of(parts[1:], row) for row in rows] if is_used(parts.memory) else []
        return Summed(summing.masked_stack(parts.partial, parts.counts), memories)

    def outcomes(
        self,
        sent: Broadcast,
        works: Sequence[JobData],
        memories: Sequence[ClientState],
        stacked: bool,
    ) -> Iterator[Outcome]:
        if stacked:
            return Stack(self._in_stack, sent, works, memories, self.rows).outcomes()
        pairs = zip(works, memories, strict=True)
        return (self._outcome(sent, work, memory) for work, memory in pairs)

    def _outcome(self, sent: Broadcast, work: JobData, memory: ClientState) -> Outcome:
        work, memory = _placed_work(work, self.rows), placed(memory)
        if replayer := self.replayer:
            return replayer.outcome(replayer.shared(sent), work, memory)
        return self._keyed(work.key, self._client.train, sent, work, memory)

    def _contribution(
        self, sent: Broadcast, outcome: Outcome, work: JobData, standing: list[float]
    ) -> Contribution:
        key = xp.random.as_key(work.key)
        contribute = functools.partial(self._client.contribute, sent, outcome, key, standing)
        part = Contribution(*self._keyed(xp.random.fold_in(key, Stream.PLUGINS), contribute))
        if self._shapes is None:
            self._shapes = _meta((outcome.reply.update, part.partial.totals))
        return part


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
        return self.draws.keyed(0, self.scorer.evaluate, weights, placed(x), placed(y), batch_size)

    def outputs(self, weights: Params, x: Tree) -> Tree:
        return self.draws.keyed(0, self.scorer.outputs, weights, placed(x))

    def scored_outputs(self, weights: Params, x: Tree, y: np.ndarray) -> tuple[Tensor, Tree]:
        return self.draws.keyed(0, self.scorer.scored_outputs, weights, placed(x), placed(y))

    def personal_weights(self, sent: Broadcast, work: JobData, memory: ClientState) -> Params:
        work = _placed_work(work)
        given = (self._spec, self.scorer, sent, work, placed(memory))
        return self.draws.keyed(work.key, personal.personal_weights, *given)
