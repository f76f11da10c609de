"""A round in which the server waits for its whole cohort."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fedopt.algorithms.base import Traffic
from fedopt.rounds import tampering
from fedopt.rounds.loader import Cohort, Job
from fedopt.rounds.messages import Accumulator, Broadcast, RoundInputs, State, Summary
from fedopt.rounds.scoring import Scorer
from fedopt.rounds.state_store import ClientStateStore
from fedopt.rounds.training_setup import Block, Trainer


class Report(NamedTuple):
    """What a round did."""

    columns: dict[str, float]
    is_finite: bool


def train_and_fold(
    trainer: Trainer, exchange: int, blocks: Sequence[Block], memory: ClientStateStore
) -> Accumulator:
    """The partial of all the blocks' clients, whose new memories are left staged."""

    def partials() -> Iterator[Accumulator]:
        for block, trained in zip(blocks, trainer.train(exchange, blocks, memory), strict=True):
            if memory.is_used:
                for job, kept in zip(block.jobs, trained.memories, strict=True):
                    memory.stage(job.client, kept)
            yield trained.partial

    return trainer.fold(exchange, partials())


def run_exchange(
    trainer: Trainer,
    exchange: int,
    state: State,
    inputs: RoundInputs,
    cohort: Cohort,
    memory: ClientStateStore,
) -> tuple[State, Summary]:
    sent = trainer.broadcast(exchange, state, inputs)

    def trained(sent: Broadcast, jobs: Sequence[Job]) -> Accumulator:
        blocks = [Block(sent, cohort.round_num, part) for part in trainer.plan(jobs, memory)]
        return train_and_fold(trainer, exchange, blocks, memory)

    first, attackers = tampering.in_order(trainer.setup.spec, cohort.jobs)
    partial = trained(sent, first)
    if attackers:
        informed = tampering.informed(sent, partial, len(attackers))
        partial = trainer.fold(exchange, [partial, trained(informed, attackers)])
    return trainer.apply(exchange, state, partial, inputs)


def report(
    summaries: Sequence[Summary],
    scorer: Scorer,
    replied: Sequence[Job],
    starts: int,
    polls: int = 0,
) -> Report:
    """From each of a round's exchanges. The last one gives the training metrics.

    The counts are of the clients that began to train, and of those that only gave their loss.
    """
    columns = {name: v.item() for summary in summaries for name, v in summary.columns.items()}
    is_finite = all(summary.is_finite for summary in summaries)
    if is_finite and not math.isfinite(columns.get("train/update_norm", 0)):
        del columns["train/update_norm"]
    last, replies = summaries[-1], len(replied)
    columns |= {f"train/{name}": value for name, value in scorer.read(last.metrics).items()}
    columns["train/dropped_clients"] = replies - int(last.clients)
    if corrupted := sum(job.is_corrupted for job in replied):
        columns["train/dropped_corrupted_clients"] = corrupted - int(last.corrupted)
    traffic = traffic_of(summaries)
    columns["train/bytes_down"] = (starts + polls) * traffic.weights + starts * traffic.message
    columns["train/bytes_up"] = replies * traffic.reply
    return Report(columns, is_finite)


def traffic_of(summaries: Sequence[Summary]) -> Traffic:
    """One client's, over all of a round's exchanges."""
    parts = [Traffic(*summary.traffic.tolist()) for summary in summaries]
    return Traffic(parts[0].weights, sum(p.message for p in parts), sum(p.reply for p in parts))
