"""The server's side of an exchange, as pure functions."""

from collections.abc import Mapping
from dataclasses import dataclass

from fedopt import trees, xp
from fedopt.aggregators.base import Aggregate, size_in_bytes
from fedopt.algorithms.base import Exchange, Received, Server, Traffic
from fedopt.algorithms.types import Replies
from fedopt.backend import Params, Tensor, Tree
from fedopt.errors import FlagError
from fedopt.records.metrics import RESERVED_NAMES
from fedopt.rounds import robust_statistics, staleness, tampering
from fedopt.rounds.messages import (
    Accumulator,
    Broadcast,
    RoundInputs,
    ServerData,
    State,
    Summary,
    is_used,
)
from fedopt.rounds.round_spec import RoundSpec, pick
from fedopt.rounds.scoring import Scorer
from fedopt.rounds.server_rows import RowsOnServer


@dataclass(frozen=True)
class ServerSide:
    """`broadcast`; then `zero` and `merge` over the clients' partials; then `apply`."""

    spec: RoundSpec
    exchange: Exchange
    scorer: Scorer

    def broadcast(self, state: State, inputs: RoundInputs) -> Broadcast:
        message = self.exchange.broadcast(self.spec.server(state, inputs))
        message = trees.map_leaves(xp.asarray, message)
        return Broadcast(
            weights=state.weights,
            message=message,
            aggregator=self.spec.aggregator.for_clients(state.aggregator),
            lr=inputs.client_lr,
            round_num=inputs.round_num,
            honest=tampering.nothing_seen(self.spec, state.weights),
        )

    def zero(self, update: Tree, totals: Tree) -> Accumulator:
        """The partial of no clients, from the shapes of any client's update and totals."""
        nothing = self.spec.aggregator.zero(trees.zeros_like(update)) if is_used(update) else ()
        statistics = robust_statistics.zero(self.spec, totals["statistics"])
        zeros = trees.zeros_like(totals)
        turn = {"client": xp.zeros([], xp.int64), "update_norm": xp.zeros([])}
        turn |= {name: zeros[name] for name in ("metrics", "counters")}
        turns = trees.map_leaves(lambda v: v[None][:0], turn) if self.spec.logs_clients else ()
        each: Tree = ()
        if self.spec.gathers_replies:
            parts = {name: zeros[name] for name in ("means", "sums", "statistics", "weight")}
            one = Replies(update=trees.zeros_like(update), index=turn["client"], **parts)
            each = trees.map_leaves(lambda v: v[None][:0], one)
        return Accumulator(nothing, zeros, statistics, turns, each)

    def merge(self, first: Accumulator, second: Accumulator) -> Accumulator:
        merge = self.spec.aggregator.merge
        update = merge(first.update, second.update) if is_used(first.update) else ()
        statistics = robust_statistics.merge(first.statistics, second.statistics)
        turns, each = trees.map_leaves(
            lambda *parts: xp.concat(parts), (first.turns, first.each), (second.turns, second.each)
        )
        return Accumulator(update, trees.add(first.totals, second.totals), statistics, turns, each)

    def apply(
        self, state: State, partial: Accumulator, inputs: RoundInputs, own: ServerData | Tree = ()
    ) -> tuple[State, Summary]:
        """The server's new state, and a summary. With nothing to apply, the state stays."""
        totals, before = partial.totals, self.spec.server(state, inputs)
        if own:
            user = RowsOnServer(
                self.spec, self.exchange, self.scorer, self.broadcast(state, inputs), own
            )
            before = before.replace(_rows=user.rows())
        aggregate, is_usable = self._aggregate(state, before, partial, inputs)
        received = Received(
            update=aggregate.update,
            means=_mean(totals, "means"),
            sums=totals["sums"],
            clients=self._clients(totals),
            each=_in_own_types(partial.each, state.weights) if partial.each else None,
        )
        if self.spec.averages_only:
            moved = {name: before.params[name] - part for name, part in received.update.items()}
            server = before.replace(params=before.params | moved)
        else:
            server = self.exchange.apply(before, received)
        weights = {**state.weights, **server.params, **self._statistics(state, partial)}
        stepped = State(weights, server.optimizer_state, server.state, aggregate.state)
        after = trees.select(is_usable, trees.map_leaves(xp.asarray, stepped), state)

        columns, counts = dict(aggregate.metrics), {}
        if not self.spec.averages_only:
            counts = _optimizer_counts(self.spec, state, after)
        counts |= self._own_columns(columns | counts, dict(totals["counters"]))
        own = self.exchange.server_metrics(before, received)
        columns |= self._own_columns(columns | counts, own)
        is_idle = xp.equal(totals["clients"], 0)
        return after, Summary(
            columns=columns,
            counts=counts,
            metrics=totals["metrics"],
            clients=totals["clients"],
            corrupted=totals.get("corrupted", xp.zeros([])),
            is_finite=trees.is_finite(after.weights) & (is_usable | is_idle),
            traffic=xp.asarray(list(self._traffic(state, before, received)), xp.int64),
            turns=partial.turns,
        )

    def _aggregate(
        self, state: State, server: Server, partial: Accumulator, inputs: RoundInputs
    ) -> tuple[Aggregate, Tensor]:
        """The aggregate, and whether the server can step on it."""
        if not is_used(partial.update):
            return Aggregate(partial.update, state.aggregator), partial.totals["clients"] > 0
        prepared = self.spec.aggregator.prepare(state.aggregator, server)
        aggregate = self.spec.aggregator.finish(partial.update, prepared, inputs.key)
        if self.spec.stale == "models":
            update = staleness.caught_up(aggregate.update, state, partial.totals)
            aggregate = aggregate._replace(update=update)
        is_usable = trees.is_finite(aggregate.update)
        metrics = {"train/update_norm": trees.norm(aggregate.update), **aggregate.metrics}
        return aggregate._replace(metrics=metrics), is_usable

    def _clients(self, totals: Tree) -> Tensor:
        expected = self.spec.private_cohort
        return totals["clients"] if expected is None else xp.asarray(expected, xp.float32)

    def _statistics(self, state: State, partial: Accumulator) -> Params:
        """The clients' statistics, combined. Only a round's last exchange moves them."""
        if self.exchange is not self.spec.algorithm:
            return {}
        weights, totals = state.weights, partial.totals
        buffer_deltas = _mean(totals, "statistics")
        if self.spec.takes_median_of_statistics:
            buffer_deltas = robust_statistics.buffer_deltas(state, partial.statistics, totals)
        elif self.spec.stale:
            buffer_deltas = staleness.caught_up(buffer_deltas, state, totals)
        return {n: weights[n] - in_type_of(weights[n], delta) for n, delta in buffer_deltas.items()}

    def _own_columns(self, so_far: Mapping[str, Tensor], own: Mapping[str, Tensor]) -> Params:
        columns = {f"train/{name}": xp.asarray(value) for name, value in own.items()}
        for name, (column, value) in zip(own, columns.items(), strict=True):
            if column in so_far or name in (*RESERVED_NAMES, *self.scorer.names):
                raise FlagError("algorithm", f"logs {name!r}, but {column} is taken. Rename it.")
            if any(length != 1 for length in value.shape):
                shape = tuple(value.shape)
                raise FlagError("algorithm", f"logs {name!r} in the shape {shape}, not a scalar.")
        return columns

    def _traffic(self, state: State, server: Server, received: Received) -> Traffic:
        statistics = pick(state.weights, self.spec.roles.statistics)
        reply = size_in_bytes((received.means, received.sums))
        if is_used(received.update):
            reply += self.spec.aggregator.bytes_sent(received.update)
        if self.exchange is self.spec.algorithm:
            reply += size_in_bytes(statistics)
        counted = Traffic(
            weights=size_in_bytes((server.params, statistics)),
            message=size_in_bytes(self.exchange.broadcast(server)),
            reply=reply,
        )
        return self.exchange.declared_traffic(counted)


def in_type_of(weight: Tensor, move: Tensor) -> Tensor:
    """A count of batches is a statistic too, and its mean move need not be whole."""
    return xp.astype(move if xp.is_floating(weight) else xp.round(move), weight.dtype)


def _mean(totals: Tree, channel: str) -> Tree:
    return trees.map_leaves(
        lambda total: xp.divide_no_nan(total, totals["weight"]), totals[channel]
    )


def _in_own_types(each: Replies, weights: Params) -> Replies:
    typed = {name: xp.astype(rows, weights[name].dtype) for name, rows in each.statistics.items()}
    return each._replace(statistics=typed)


def _optimizer_counts(spec: RoundSpec, before: State, after: State) -> dict[str, Tensor]:
    counters = spec.server_optimizer.counters
    earlier = counters(before.optimizer)
    return {
        f"train/server_{name}": count - earlier[name]
        for name, count in counters(after.optimizer).items()
    }


def step_towards(
    spec: RoundSpec, state: State, weights: Params, lr: Tensor
) -> tuple[State, dict[str, Tensor]]:
    """The optimizer's step, with the way from these weights to the server's as its gradient.

    The statistics are taken as they are. It also gives the columns of the optimizer's counters.
    """
    params = pick(state.weights, spec.roles.params)
    update = trees.subtract(params, pick(weights, spec.roles.params))
    params, optimizer = spec.server_optimizer.update(update, state.optimizer, params, lr)
    moved = {**state.weights, **params, **pick(weights, spec.roles.statistics)}
    after = state._replace(weights=moved, optimizer=optimizer)
    return after, _optimizer_counts(spec, state, after)
