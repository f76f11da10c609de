"""A round in which the server waits for its whole cohort."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fedopt.algorithms.base import Traffic
from fedopt.rounds.feed import Cohort
from fedopt.rounds.memory import ClientMemory
from fedopt.rounds.messages import Controls, Partial, State, Summary
from fedopt.rounds.scoring import Scorer
from fedopt.rounds.workload import Block, Trainer


class Report(NamedTuple):
    """What a round did."""

    columns: dict[str, float]
    is_finite: bool


def train_and_fold(
    trainer: Trainer, exchange: int, blocks: Sequence[Block], memory: ClientMemory
) -> Partial:
    """The partial of all the blocks' clients, whose new memories are left staged."""

    def partials() -> Iterator[Partial]:
        for block, trained in zip(blocks, trainer.train(exchange, blocks, memory), strict=True):
            if memory.is_used:
                for visit, kept in zip(block.visits, trained.memories, strict=True):
                    memory.stage(visit.client, kept)
            yield trained.partial

    return trainer.fold(exchange, partials())


def run_exchange(
    trainer: Trainer,
    exchange: int,
    state: State,
    controls: Controls,
    cohort: Cohort,
    memory: ClientMemory,
) -> tuple[State, Summary]:
    sent = trainer.broadcast(exchange, state, controls)
    blocks = [Block(sent, cohort.round_num, part) for part in trainer.plan(cohort.visits, memory)]
    partial = train_and_fold(trainer, exchange, blocks, memory)
    return trainer.apply(exchange, state, partial, controls)


def report(summaries: Sequence[Summary], clients: int, scorer: Scorer) -> Report:
    """From each of a round's exchanges. The last one gives the training metrics."""
    columns = {name: v.item() for summary in summaries for name, v in summary.columns.items()}
    is_finite = all(summary.is_finite for summary in summaries)
    if is_finite and not math.isfinite(columns.get("train/update_norm", 0)):
        del columns["train/update_norm"]
    last = summaries[-1]
    columns |= {f"train/{name}": value for name, value in scorer.read(last.metrics).items()}
    columns["train/dropped_clients"] = clients - int(last.clients)
    traffic = [Traffic(*summary.traffic.tolist()) for summary in summaries]
    down = traffic[0].weights + sum(part.message for part in traffic)
    columns["train/bytes_down"] = clients * down
    columns["train/bytes_up"] = clients * sum(part.reply for part in traffic)
    return Report(columns, is_finite)
