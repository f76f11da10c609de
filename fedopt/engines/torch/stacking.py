"""Trains a block's clients side by side, with `torch.func`: each step is one batched computation.

That pays where one client's step is too small to fill the device. Short batches are padded and
masked. The clients are sorted by steps, so those that still have rows are always the first few.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from fedopt import trees, xp
from fedopt.backend import Tensor, Tree
from fedopt.engines.torch.resident import ResidentRows
from fedopt.engines.torch.runtime import placed
from fedopt.models.turn import Turn
from fedopt.rng import Stream
from fedopt.rounds.client import ClientSide, Progress
from fedopt.rounds.messages import Accumulator, Broadcast, ClientState, JobData, Outcome
from fedopt.rounds.rows import row_of, rows_before, sliced, steps_in
from fedopt.xp.dispatch import setting
from fedopt.xp.torch import torch
from fedopt.xp.torch.control import is_stacked, real_rows
from fedopt.xp.torch.random import StepKey, step_key

_OWN = ("memory", "rows", "steps", "size", "weight", "index", "label_counts")
"""The fields of `Client` that differ within a stack."""
_MOST_VALUES_IN_A_VIEW = 4096


def _for_each(function: Callable[..., Tree], *stacks: Tree) -> Tree:
    def on_one(one: Tree) -> Tree:
        return trees.map_leaves(xp.asarray, function(*one))

    with setting(is_stacked, True):
        return torch.func.vmap(on_one)(stacks)


def _steps(work: JobData, size: int) -> int:
    return int(steps_in(len(work.y), size, work.epoch_rows))


def _batches(
    works: Sequence[JobData], size: int, rows: ResidentRows
) -> Iterator[tuple[Tree, Tensor]]:
    """For each step: the batches of the clients that take it, and the words of their keys."""
    counts = np.array([len(work.y) for work in works])[:, None]
    epochs = np.array([work.epoch_rows for work in works])[:, None]
    steps = np.array([_steps(work, size) for work in works])
    edges = np.minimum(rows_before(np.arange(steps.max() + 1), size, epochs), counts)
    edges += counts.cumsum(0) - counts
    numbers, clients = np.nonzero(np.arange(steps.max())[:, None] < steps)
    starts, stops = edges[clients, numbers, None], edges[clients, numbers + 1, None]
    wanted = starts + np.arange((stops - starts).max())
    places, masks = np.minimum(wanted, stops - 1), (wanted < stops).astype(np.float32)
    keys = [xp.random.as_key(work.key) for work in works]
    words = [step_key(keys[c], n).words for n, c in zip(numbers, clients, strict=True)]
    y = np.concatenate([work.y for work in works])[places]
    y = y.astype(np.int64) if y.dtype == np.int32 else y  # Or each step would.
    y, masks, words = placed((y, masks, np.array(words, np.int32)))
    # Step after step, so that each is a slice.
    every_step, ends = (
        ((rows.inputs(works, places), y, masks), words),
        np.bincount(numbers).cumsum(),
    )
    for start, stop in itertools.pairwise([0, *ends.tolist()]):
        yield sliced(every_step, start, stop)


def _set_aside(leaf: Tensor) -> Tensor:
    """A view would keep the whole stack of its step alive."""
    return leaf.clone() if leaf[0].numel() > _MOST_VALUES_IN_A_VIEW else leaf


class Stack:
    """A block's clients after their last steps. `order` says which work each row is of."""

    def __init__(
        self,
        side: ClientSide,
        sent: Broadcast,
        works: Sequence[JobData],
        memories: Sequence[ClientState],
        rows: ResidentRows,
    ) -> None:
        size = side.spec.batch_size
        self._side, self._sent = side, sent
        self.order = sorted(range(len(works)), key=lambda i: -_steps(works[i], size))
        self._works = [works[i] for i in self.order]
        each = [(works[i].facts, memories[i], np.int32(len(works[i].y))) for i in self.order]
        self._given = placed(trees.map_leaves(lambda *leaves: np.stack(leaves), *each))
        self._fields, start = _for_each(self._begin, self._given)
        self._progress = self._trained(start, _batches(self._works, size, rows))

    def _begin(self, given: Tree) -> tuple[Tree, Progress]:
        facts, memory, rows = given
        client = self._side.client(self._sent, JobData((), (), None, None, facts), memory, rows)
        self._shared = client
        own = {name: getattr(client, name) for name in _OWN if getattr(client, name) is not None}
        return own, self._side.begin(self._sent, client, memory)

    def _step(self, fields: Tree, progress: Progress, batch: Tree, words: Tensor) -> Progress:
        client, key = self._shared.replace(**fields), StepKey(None, words.unbind())
        with setting(real_rows, batch[-1]):
            return self._side.step(self._sent, client, progress, batch, key, Turn())

    def _trained(self, progress: Progress, batches: Iterator[tuple[Tree, Tensor]]) -> Progress:
        finished, active = [], len(self.order)
        for batch, words in batches:
            if (still := len(words)) < active:
                finished.append(trees.map_leaves(_set_aside, sliced(progress, still, active)))
                progress, active = sliced(progress, 0, still), still
            progress = _for_each(
                self._step, sliced(self._fields, 0, active), progress, batch, words
            )
        return trees.map_leaves(lambda *parts: torch.cat(parts), progress, *reversed(finished))

    def _end(self, fields: Tree, memory: ClientState, progress: Progress, key: Tensor) -> Outcome:
        client = self._shared.replace(**fields, key=xp.random.fold_in(key, Stream.ALGORITHM))
        return self._side.end(self._sent, client, memory, progress)

    def outcomes(self) -> Iterator[Outcome]:
        """One by one, in the order of the works that were given."""
        for row in np.argsort(self.order).tolist():
            fields, memory, progress = row_of((self._fields, self._given[1], self._progress), row)
            yield self._end(fields, memory, progress, xp.random.as_key(self._works[row].key))

    def contributions(self) -> tuple[Accumulator, ClientState, Tensor]:
        """What `contribute` gives, with a row for each client. Nothing may draw or branch."""

        def contribute(fields: Tree, memory: Tree, progress: Progress, standing: Tensor) -> Tree:
            outcome = self._end(fields, memory, progress, None)
            return self._side.contribute(self._sent, outcome, None, standing)

        standings = placed(np.stack([work.standing for work in self._works]))
        return _for_each(contribute, self._fields, self._given[1], self._progress, standings)
