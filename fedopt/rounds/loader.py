"""Turns a client's records into the rows that it trains on in one round."""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fedopt import nest, rng
from fedopt.backend import Tree
from fedopt.data.clients import ClientData, Examples, Preprocessor, Records, count, take
from fedopt.errors import FlagError
from fedopt.population.corruption import Poison
from fedopt.rounds.messages import JobData
from fedopt.rounds.rows import Picked, rows_before, sliced, steps_in


class Job(NamedTuple):
    """One client's part in one round."""

    client: int
    """Its index in the population."""
    is_corrupted: bool = False
    progress: float | None = None
    """For a straggler, from 0 to 1: where between its first and its last step it stops."""
    turn: int = 0
    """How often it has started from this round's model before."""
    discount: float = 1.0
    """For an update that will be stale when it arrives."""
    secret: int | None = None
    """With example-level privacy, the seed of its batches and its noise."""

    def address(self, round_num: int) -> tuple[int, ...]:
        """What its random draws depend on."""
        return (round_num, self.client, self.turn) if self.turn else (round_num, self.client)


def shuffled(size: int, buffer: int | None, draws: np.random.Generator) -> np.ndarray:
    """An order that draws each record from the next `buffer` not yet taken, as tf.data does."""
    if buffer is None or size <= buffer:
        return draws.permutation(size)
    waiting, order = list(range(buffer)), []
    for arriving, slot in enumerate(draws.integers(buffer, size=size - buffer).tolist(), buffer):
        order.append(waiting[slot])
        waiting[slot] = arriving
    return np.concatenate([order, draws.permutation(waiting)])


def _check_counts(rows: int, records: int) -> None:
    if rows != records:
        raise FlagError(
            "dp_unit",
            "is example, but this task does not make one row of each record, so clipping a row's "
            "gradient would not bound what a record can change. Use client.",
        )


@dataclass(frozen=True)
class ClientLoader:
    """Shuffles anew for each epoch, caps the records over all epochs, and preprocesses them."""

    clients: ClientData
    preprocess: Preprocessor
    epochs: int
    max_records: int | None
    shuffle_buffer: int | None
    shuffle_seed: int
    seed: int
    batch_size: int = 1
    steps: int | None = None
    """In place of `epochs`: as many passes as fill this many batches."""
    per_epoch: bool = False
    """Whether a batch ends where an epoch does."""
    classes: int = 0
    """Known only where a flag needs them."""
    poison: Poison | None = None
    """What corrupted clients do to their rows."""
    counts_labels: bool = False
    gives_data: bool = False
    """Whether the work comes with all of the client's rows, for `client.loss`."""
    purpose: str = ""
    """Keeps apart the shuffles and keys of two uses of a client in one round."""
    is_plain: bool = False
    """Whether the records are the rows."""
    is_private: bool = False
    """Whether its work has `ends`. In a job with a secret, each batch is a Poisson sample."""

    def _planned(self, records: int) -> int:
        """How many records a client of this size processes, unless it straggles."""
        if self.steps is None or not records:
            planned = records * self.epochs
        else:
            planned = self.steps * self.batch_size
        return min(planned, self.max_records or planned)

    def size(self, job: Job) -> int:
        """How many records the visit processes, known without loading them."""
        size = self.clients.size(job.client)
        return self._finished(self._planned(size), size, job)

    def steps_for(self, size: int, job: Job = Job(0)) -> int:  # noqa: B008
        """How many steps a client of this size takes, if each record makes one row."""
        rows = self._finished(self._planned(size), size, job)
        return steps_in(rows, self.batch_size, self._epoch(rows, size))

    def chance(self, size: int) -> float:
        """With which a record of such a client is in each Poisson batch."""
        return min(self.batch_size / size, 1.0)

    def check_row_for_record(self) -> None:
        """On the first few clients, so that most such tasks are refused before they start."""
        for client in itertools.islice(filter(self.clients.size, range(len(self.clients))), 10):
            records = take(self.clients[client], np.arange(min(self.clients.size(client), 64)))
            _check_counts(len(self.preprocess(records, None)[1]), count(records))

    def rows(self, round_num: int, job: Job) -> int:
        """How many rows it trains on. Only preprocessing tells how many a record makes."""
        return (
            self.size(job) if self.is_plain or self.is_private else len(self.pick(round_num, job).y)
        )

    def _epoch(self, rows: int, size: int) -> int:
        """The rows at whose multiples a batch ends, for a client of this size."""
        return max(size if self.per_epoch and self.steps is None else rows, 1)

    def _finished(self, rows: int, size: int, job: Job) -> int:
        """A straggler takes at least one step, and if it has several, never the last."""
        if self.steps is not None:
            rows = min(rows, self.steps * self.batch_size)
        if job.progress is None:
            return rows
        epoch = self._epoch(rows, size)
        further_steps = max(steps_in(rows, self.batch_size, epoch) - 1, 0)
        taken = 1 + int(job.progress * further_steps)
        return min(rows, rows_before(taken, self.batch_size, epoch))

    def load(self, round_num: int, job: Job) -> JobData:
        work = self.pick(round_num, job)
        return work._replace(x=nest.map_leaves(np.asarray, work.x))

    def pick(self, round_num: int, job: Job) -> JobData:
        """Like `load`, but inputs that need no preprocessing are only `Picked`."""
        records = self.clients[job.client]
        if job.secret is not None:
            return self._sampled(records, round_num, job, job.secret)
        address = job.address(round_num)
        draws = rng.generator(self.shuffle_seed, f"{self.purpose}shuffle", *address)
        size = count(records)
        planned = self._planned(size)
        epochs = self.epochs if self.steps is None else math.ceil(planned / size)
        order = np.concatenate([shuffled(size, self.shuffle_buffer, draws) for _ in range(epochs)])
        x, y, size = self._rows(records, order[:planned], draws, job)
        x, y = self._poisoned(x, y, job)
        data: Tree = self.all_rows(records, job) if self.gives_data or self.counts_labels else ()
        counts = []
        if self.counts_labels:
            counts = np.bincount(data[1].ravel(), minlength=self.classes).tolist()
        return JobData(
            x=x,
            y=y,
            key=rng.key(self.seed, f"{self.purpose}client", *address),
            standing=np.array([job.is_corrupted, job.discount], np.float32),
            facts=JobData.facts_of(job.client, size, self._epoch(len(y), size), counts),
            data=data if self.gives_data else (),
            ends=np.array([len(y)], np.int32) if self.is_private else (),
        )

    def _sampled(self, records: Records, round_num: int, job: Job, secret: int) -> JobData:
        """A binomial number of records, all equally likely, is a Poisson sample."""
        address, size = job.address(round_num), count(records)
        draws = rng.generator(secret, "batches", *address)
        lengths = draws.binomial(size, self.chance(size), self.steps_for(size, job))
        order = np.concatenate([draws.choice(size, length, replace=False) for length in lengths])
        if self.is_plain:
            x, y = self.preprocess(records, None)
            x, y = nest.map_leaves(lambda pool: Picked(pool, order), x), y[order]
        else:
            # A task may not expect to be given no record at all.
            some = order if len(order) else np.zeros(1, int)
            x, y = self.preprocess(take(records, some), draws)
            _check_counts(len(y), len(some))
            x, y = sliced((x, y), 0, len(order))
        x, y = self._poisoned(x, y, job)
        return JobData(
            x=x,
            y=y,
            key=rng.key(secret, "client", *address),
            standing=np.array([job.is_corrupted, job.discount], np.float32),
            facts=JobData.facts_of(job.client, size, 1),
            ends=lengths.cumsum(dtype=np.int32),
        )

    def _rows(
        self, records: Records, order: np.ndarray, draws: np.random.Generator, job: Job
    ) -> tuple[Tree, np.ndarray, int]:
        """The inputs and targets that the visit processes, and how many rows the client has."""
        size = count(records)
        if self.is_plain:
            x, y = self.preprocess(records, None)
            order = order[: self._finished(len(order), size, job)]
            return nest.map_leaves(lambda pool: Picked(pool, order), x), y[order], size
        x, y = self.preprocess(take(records, order), draws)
        # A record can make several rows, as a speech does.
        if len(order) % size == 0:
            size = len(y) * size // len(order)
        elif len(y) != len(order):
            size = len(self.preprocess(records, None)[1])
        x, y = sliced((x, y), 0, self._finished(len(y), size, job))
        return x, y, size

    def all_rows(self, records: Records, job: Job) -> Examples:
        """Once each, and without augmentation."""
        return self._poisoned(*self.preprocess(records, None), job)

    def _poisoned(self, x: Tree, y: np.ndarray, job: Job) -> Examples:
        if self.poison is None or not job.is_corrupted:
            return x, y
        return self.poison(nest.map_leaves(np.asarray, x), y)
