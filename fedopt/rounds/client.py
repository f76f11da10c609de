"""A client's side of an exchange, as pure functions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fedopt import trees, xp
from fedopt.algorithms.base import Client, Exchange, Reply
from fedopt.algorithms.fedavg import FedAvg, Local
from fedopt.backend import Params, Tensor, Tree
from fedopt.errors import FlagError
from fedopt.models.turn import Turn
from fedopt.registry import is_built_in
from fedopt.rng import Stream
from fedopt.rounds import upload
from fedopt.rounds.batches import BatchPasses
from fedopt.rounds.messages import Accumulator, Broadcast, ClientState, JobData, Outcome, is_used
from fedopt.rounds.round_spec import RoundSpec, pick
from fedopt.rounds.rows import steps_in
from fedopt.rounds.scoring import Scorer, full_mask


class Progress(NamedTuple):
    """Where a client's training stands between two batches."""

    local: Tree
    """The algorithm's working state."""
    personal: Local | tuple[()]
    statistics: Params
    metrics: Tensor


@dataclass(frozen=True)
class ClientSide:
    """`train`, which is `begin`, `step` for each batch and `end`; then `contribute`."""

    spec: RoundSpec
    exchange: Exchange
    scorer: Scorer

    def client(
        self, sent: Broadcast, work: JobData, memory: ClientState, rows: Tensor = None
    ) -> Client:
        """`rows` stands in for the work's own count where that has been padded."""
        spec = self.spec
        rows = xp.rows(work.y) if rows is None else rows
        processed, size = xp.astype(rows, xp.float32), xp.astype(work.num_examples, xp.float32)
        weights = {"examples": processed, "size": size, "uniform": xp.ones([])}

        def loss(params: Params) -> Tensor:
            if not work.data:
                raise FlagError("algorithm", "calls client.loss, so it must set uses_client_loss.")
            whole, (x, y) = {**sent.weights, **memory.personal, **params}, work.data
            return self.scorer.mean_loss(self.scorer.evaluate(whole, x, y, spec.batch_size))

        counts = (
            xp.astype(work.label_counts, xp.float32) if spec.algorithm.uses_label_counts else None
        )
        return Client(
            params=pick(sent.weights, spec.roles.params),
            message=sent.message,
            memory=memory.algorithm,
            optimizer=spec.client_optimizer,
            server_optimizer=spec.server_optimizer,
            lr=sent.lr,
            rows=processed,
            steps=xp.astype(steps_in(rows, spec.batch_size, _epoch(work)), xp.float32),
            size=size,
            weight=weights[spec.weighting],
            index=xp.asarray(work.client),
            round_num=sent.round_num,
            key=xp.random.fold_in(work.key, Stream.ALGORITHM),
            label_counts=counts,
            loss=loss,
            gradient=_outside_scoring,
        )

    def train(self, sent: Broadcast, work: JobData, memory: ClientState) -> Outcome:
        """A client's whole local training. It must have at least one row."""
        client = self.client(sent, work, memory)
        return self.end(sent, client, memory, self.steps(sent, client, work, memory))

    def steps(
        self, sent: Broadcast, client: Client, work: JobData, memory: ClientState
    ) -> Progress:
        turn, roles = self.spec.model.turn((sent, memory)), self.spec.roles

        def take_step(number: Tensor, batch: Tree, progress: Progress) -> Progress:
            key = xp.random.step_key(work.key, number)
            return self.step(sent, client, progress, batch, key, turn)

        rows = (work.x, work.y, full_mask(work.y))
        start = turn.own(self.begin(sent, client, memory))
        progress = self.over_batches(take_step, start, rows, work)
        turn.end(frozen=sent.weights.keys() - {*roles.params, *roles.personal})
        return progress

    def over_batches(
        self, body: Callable[[Tensor, Tree, Tree], Tree], start: Tree, rows: Tree, work: JobData
    ) -> Tree:
        epoch = _epoch(work) if self.spec.per_epoch else None
        return self.spec.model.fold_batches(
            body, start, rows, self.spec.batch_size, epoch, work.key
        )

    def begin(self, sent: Broadcast, client: Client, memory: ClientState) -> Progress:
        roles = self.spec.roles
        personal = pick(memory.personal, roles.personal_params)
        statistics = pick(sent.weights, roles.statistics)
        statistics |= pick(memory.personal, roles.personal_statistics)
        progress = Progress(
            local=self.exchange.begin(client),
            personal=Local.starting(client, personal) if personal else (),
            statistics=statistics,
            metrics=self.scorer.zero(),
        )
        for part, state in self._lasting(memory).items():
            if not isinstance(local := getattr(progress, part), Local):
                raise FlagError(
                    "keep_client_optimizer_state",
                    "is set, but this algorithm's clients do not just train one model with their "
                    "optimizer, as those of fedavg and fedprox do. Drop it.",
                )
            resumed: dict[str, Tree] = {part: local._replace(optimizer_state=state)}
            progress = progress._replace(**resumed)
        return progress

    def _lasting(self, memory: ClientState) -> dict[str, Tree]:
        """The states of the optimizers that last, and that this exchange uses."""
        is_used = {
            "local": self.exchange is self.spec.algorithm,
            "personal": self.exchange.trains_personal_weights,
        }
        return {part: state for part, state in dict(memory.optimizers).items() if is_used[part]}

    def step(
        self,
        sent: Broadcast,
        client: Client,
        progress: Progress,
        batch: Tree,
        key: Tensor,
        turn: Turn,
    ) -> Progress:
        """After one more batch of inputs, targets and a mask."""
        personal = progress.personal
        own = personal.params if personal else {}
        weights = {**sent.weights, **own, **progress.statistics}
        trained = own if self.exchange.trains_personal_weights else {}
        passes = self._passes(client, weights, trained, batch, key, turn)
        local = self.exchange.step(client, progress.local, passes.batch())
        if passes.first is None:
            passes.batch().gradient(client.params)
        assert passes.first is not None
        moved, metrics, personal_grads = passes.first
        if personal and trained:
            personal = personal.stepped(client, personal_grads)
        statistics = {name: moved[name] for name in progress.statistics}
        return Progress(local, personal, statistics, progress.metrics + metrics)

    def _passes(self, client: Client, *arguments: Tree) -> BatchPasses:
        return BatchPasses(self.spec, self.scorer, *arguments)

    def end(
        self, sent: Broadcast, client: Client, memory: ClientState, progress: Progress
    ) -> Outcome:
        roles = self.spec.roles
        reply = self.exchange.end(client, progress.local)
        _check_reply(reply, client)
        if reply.memory is None and is_used(memory.algorithm) and self._must_keep_memory():
            raise _mistake(
                "returns no `memory`, though there is an init_memory, so clients would remember "
                "nothing. Return Reply(..., memory=...), or memory=client.memory to leave it."
            )
        personal = pick(progress.statistics, roles.personal_statistics)
        if progress.personal:
            personal |= progress.personal.params
            counts = client.optimizer.counters(progress.personal.optimizer_state)
            if counts and self.exchange.trains_personal_weights:
                own = {f"personal_{name}": count for name, count in counts.items()}
                reply = reply._replace(counters={**dict(reply.counters), **own})
        remembered = memory.algorithm if reply.memory is None else reply.memory
        kept = memory._replace(algorithm=remembered, personal=personal)
        for part, state in self._lasting(memory).items():
            after = getattr(progress, part).optimizer_state
            kept = kept._replace(optimizers={**kept.optimizers, part: after})
            reply = _without_earlier_counts(reply, part, client.optimizer.counters(state))
        # A count of batches is a statistic too, and its mean need not be whole.
        buffer_delta = {
            name: xp.astype(sent.weights[name] - progress.statistics[name], xp.float32)
            for name in roles.statistics
        }
        reply = trees.map_leaves(xp.asarray, reply._replace(memory=()))
        kept = trees.map_leaves(xp.asarray, kept)
        return Outcome(reply, kept, buffer_delta, progress.metrics, client.weight, client.index)

    def _must_keep_memory(self) -> bool:
        """Not if one of the user's earlier exchanges may do it."""
        earlier = self.spec.algorithm.preliminaries()
        is_last = self.exchange is self.spec.algorithm
        return is_last and all(is_built_in(type(exchange)) for exchange in earlier)

    def contribute(
        self, sent: Broadcast, outcome: Outcome, key: Tensor, standing: Tensor
    ) -> tuple[Accumulator, ClientState, Tensor]:
        return upload.contribute(self.spec, sent, outcome, key, standing)


def plainly_trained(spec: RoundSpec, scorer: Scorer, sent: Broadcast, work: JobData) -> Progress:
    """After FedAvg's steps, whatever the run's algorithm, by a client that remembers nothing."""
    plain, nothing = replace(spec, algorithm=FedAvg()), ClientState((), {})
    side = ClientSide(plain, plain.algorithm, scorer)
    return side.steps(sent, side.client(sent, work, nothing), work, nothing)


def _epoch(work: JobData) -> Tensor:
    """Facts that are still on the host stay there, so that nothing waits to read them."""
    rows = work.epoch_rows
    return int(rows) if isinstance(rows, np.ndarray) else xp.astype(rows, xp.int32)


def _without_earlier_counts(reply: Reply, part: str, earlier: Mapping[str, Tensor]) -> Reply:
    """An optimizer that lasts has been counting since the client's first turn."""
    prefix, counters = "client" if part == "local" else part, dict(reply.counters)
    for name, count in earlier.items():
        if (column := f"{prefix}_{name}") in counters:
            counters[column] = counters[column] - count
    return reply._replace(counters=counters)


def _outside_scoring(params: Params) -> Params:
    raise FlagError(
        "algorithm", "calls client.gradient, which only `scored_params` has, with scores_on_rows."
    )


def _mistake(problem: str) -> FlagError:
    return FlagError("algorithm", f"has an `end` that {problem}")


def _check_reply(reply: Reply, client: Client) -> None:
    """Names the usual slips in a plug-in, which would else surface deep inside a framework."""
    if not isinstance(reply, Reply):
        raise _mistake(f"returns {type(reply).__name__}, not a Reply.")
    if is_used(reply.update):
        if not isinstance(reply.update, Mapping):
            raise _mistake("sends an update that is no dict of tensors by the parameters' names.")
        for name, part in reply.update.items():
            if name not in client.params:
                raise _mistake(f"sends an update for {name!r}, which is no shared parameter.")
            _check_shape(f"sends an update for {name}", part, client.params[name])
    if reply.memory is not None:
        before = dict(trees.named_leaves(client.memory, "memory"))
        after = dict(trees.named_leaves(reply.memory, "memory"))
        if odd := before.keys() ^ after.keys():
            raise _mistake(f"keeps a memory unlike that of init_memory: they differ in {min(odd)}.")
        for path, leaf in after.items():
            _check_shape(f"keeps {path}", leaf, before[path])


def _check_shape(doing: str, found: Tensor, wanted: Tensor) -> None:
    found = xp.asarray(found)
    if not xp.has_shape(found, wanted.shape):
        raise _mistake(f"{doing} in the shape {tuple(found.shape)}, not {tuple(wanted.shape)}.")
