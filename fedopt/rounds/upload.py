"""From a client's reply to its part of the round's sums, as a pipeline of steps."""

import math
from collections.abc import Callable, Iterator

from fedopt import trees, xp
from fedopt.aggregators.compression import ErrorFeedback
from fedopt.algorithms.types import Replies
from fedopt.backend import Tensor, Tree
from fedopt.privacy import checks
from fedopt.rng import Stream
from fedopt.rounds import robust_statistics, staleness, tampering
from fedopt.rounds.messages import (
    Accumulator,
    Broadcast,
    ClientState,
    Outcome,
    Standing,
    Upload,
    is_used,
)
from fedopt.rounds.round_spec import RoundSpec

Step = Callable[[RoundSpec, Upload], Upload]


def _steps(spec: RoundSpec, has_update: bool) -> Iterator[Step]:
    """In order. Compression, clipping and noise come last, inside the aggregator."""
    if spec.private_cohort:
        yield _check_privacy
    if spec.has_attackers:
        yield tampering.count
    if spec.stale:
        yield staleness.discount
    if has_update and spec.shows_honest_updates:
        yield tampering.observe
    if has_update and spec.corruption is not None:
        yield tampering.tamper
    if has_update:
        yield _aggregate


def _check_privacy(spec: RoundSpec, upload: Upload) -> Upload:
    checks.check_reply(upload.outcome.reply)
    return upload


def _aggregate(spec: RoundSpec, upload: Upload) -> Upload:
    aggregator, update, memory = spec.aggregator, upload.update, upload.memory
    key = xp.random.fold_in(upload.key, Stream.AGGREGATOR)
    if isinstance(aggregator, ErrorFeedback):
        update, residual = aggregator.transmit(update, memory.residual, key)
        memory, key = memory._replace(residual=residual), xp.random.fold_in(key, 1)
    weight = upload.outcome.weight
    if spec.stale:
        weight = staleness.StaleWeight(weight, upload.standing.staleness_weight)
    lifted = aggregator.lift(update, weight, upload.sent.aggregator, key)
    upload = upload._replace(lifted=lifted, memory=memory)
    if spec.gathers_replies:
        return upload._replace(arrived=aggregator.arriving(update, upload.sent.aggregator, key))
    return upload


def _gathered(upload: Upload) -> Replies:
    outcome, starts = upload.outcome, upload.sent.weights
    ends = {n: xp.astype(starts[n], xp.float32) - d for n, d in outcome.buffer_delta.items()}
    reply = outcome.reply
    own = Replies(upload.arrived, reply.means, reply.sums, ends, outcome.weight, outcome.client)
    return trees.map_leaves(lambda value: xp.asarray(value)[None], own)


def _turn(outcome: Outcome, update: Tree) -> Tree:
    turn = {
        "client": outcome.client,
        "metrics": outcome.metrics,
        "update_norm": xp.astype(trees.norm(update), xp.float32) if is_used(update) else math.nan,
        "counters": outcome.reply.counters,
    }
    return trees.map_leaves(lambda value: xp.asarray(value)[None], turn)


def contribute(
    spec: RoundSpec, sent: Broadcast, outcome: Outcome, key: Tensor, standing: Tensor
) -> tuple[Accumulator, ClientState, Tensor]:
    """One client's partial sum and state, and whether they count: they must be finite."""
    reply, weight = outcome.reply, outcome.weight
    totals = {
        "means": trees.scale(reply.means, weight),
        "statistics": trees.scale(outcome.buffer_delta, weight),
        "sums": reply.sums,
        "counters": reply.counters,
        "metrics": outcome.metrics,
        "weight": weight,
        "clients": xp.ones([]),
    }
    upload = Upload(sent, outcome, key, Standing(standing), reply.update, totals, outcome.memory)
    for step in _steps(spec, is_used(reply.update)):
        upload = step(spec, upload)
    memory = upload.memory
    sent_up = (upload.update, reply.means, reply.sums, outcome.buffer_delta)
    is_finite = trees.is_finite((*sent_up, memory.personal, memory.residual, memory.optimizers))
    statistics = robust_statistics.lift(spec, sent, outcome)
    turns = _turn(outcome, upload.update) if spec.logs_clients else ()
    each = _gathered(upload) if spec.gathers_replies else ()
    return Accumulator(upload.lifted, upload.totals, statistics, turns, each), memory, is_finite
