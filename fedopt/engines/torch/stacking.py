"""Trains a block's clients side by side, with `torch.func`: each step is one batched computation.

That pays where one client's step is too small to fill the device. Short batches are padded and
masked. The clients are sorted by steps, so those that still have rows are always the first few.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from fedopt import trees, xp
from fedopt.algorithms.base import Client
from fedopt.backend import Tensor, Tree
from fedopt.engines.torch.runtime import placed
from fedopt.models.turn import Turn
from fedopt.rounds.client import ClientSide, Progress
from fedopt.rounds.messages import Broadcast, ClientState, JobData, Outcome
from fedopt.rounds.rows import joined, row_of, rows_before, sliced, steps_in
from fedopt.xp.dispatch import setting
from fedopt.xp.torch import torch
from fedopt.xp.torch.control import is_stacked


def _for_each(function: Callable[..., Tree], *stacks: Tree) -> Tree:
    def on_one(one: Tree) -> Tree:
        return trees.map_leaves(xp.asarray, function(*one))

    with setting(is_stacked, True):
        return torch.func.vmap(on_one)(stacks)


def _steps(work: JobData, size: int) -> int:
    return int(steps_in(len(work.y), size, work.epoch_rows))


def _batches(works: Sequence[JobData], size: int) -> Iterator[Tree]:
    """For each step: the inputs, targets and masks of the clients that take it."""
    counts = np.array([len(work.y) for work in works])[:, None]
    epochs = np.array([work.epoch_rows for work in works])[:, None]
    steps = np.array([_steps(work, size) for work in works])
    edges = np.minimum(rows_before(np.arange(steps.max() + 1), size, epochs), counts)
    edges += counts.cumsum(0) - counts
    starts, stops = edges[:, :-1, None], edges[:, 1:, None]
    wanted = starts + np.arange((stops - starts).max())
    places, masks = placed((np.minimum(wanted, stops - 1), (wanted < stops).astype(np.float32)))
    pool = placed(joined([(work.x, work.y) for work in works]))
    for step in range(steps.max()):
        window = (slice(0, int((steps > step).sum())), step)
        yield (*row_of(pool, places[window]), masks[window])


def train_stacked(
    side: ClientSide, sent: Broadcast, works: Sequence[JobData], memories: Sequence[ClientState]
) -> Iterator[Outcome]:
    """Each client's outcome, in the order of `works`."""
    order = sorted(range(len(works)), key=lambda i: -_steps(works[i], side.spec.batch_size))
    each = [(works[i].facts, memories[i], np.int32(len(works[i].y))) for i in order]
    clients = placed(trees.map_leaves(lambda *leaves: np.stack(leaves), *each))

    def client_of(one: Tree, key: Tensor = None) -> Client:
        facts, memory, rows = one
        return side.client(sent, JobData((), (), key, None, facts), memory, rows)

    def begin(one: Tree) -> Progress:
        return side.begin(sent, client_of(one), one[1])

    def step(one: Tree, progress: Progress, batch: Tree) -> Progress:
        return side.step(sent, client_of(one), progress, batch, None, Turn())

    progress, active = _for_each(begin, clients), len(works)
    finished: dict[int, Progress] = {}
    for batch in _batches([works[i] for i in order], side.spec.batch_size):
        if (still := len(batch[-1])) < active:
            # Copies, since a view would keep the whole stack of this step alive.
            leaving = trees.map_leaves(torch.clone, sliced(progress, still, active))
            finished |= {row: row_of(leaving, row - still) for row in range(still, active)}
            progress, active = sliced(progress, 0, still), still
        progress = _for_each(step, sliced(clients, 0, active), progress, batch)
    finished |= {row: row_of(progress, row) for row in range(active)}

    for work, row in zip(works, np.argsort(order).tolist(), strict=True):
        one = row_of(clients, row)
        yield side.end(sent, client_of(one, xp.random.as_key(work.key)), one[1], finished.pop(row))
