"""Trains a block's clients side by side: each step is one batched computation for all of them.

That pays where one client's step is too small to fill the device. Short batches are padded and
masked, and a client that has run out of rows keeps its state while the others go on.
"""

from collections.abc import Callable

from fedopt import trees, xp
from fedopt.backend import Tensor, Tree
from fedopt.engines.tensorflow.packing import Packed
from fedopt.models.turn import Turn
from fedopt.rounds.client import ClientSide, Progress
from fedopt.rounds.messages import Broadcast, ClientState, JobData, Outcome
from fedopt.rounds.rows import row_of, rows_before, steps_in
from fedopt.xp.dispatch import for_accelerator
from fedopt.xp.tensorflow import tf


def _for_each(function: Callable[..., Tree], *stacks: Tree) -> Tree:
    return tf.vectorized_map(lambda one: function(*one), stacks, warn=False)


def train_stacked(side: ClientSide, sent: Broadcast, block: Packed) -> Callable[[Tensor], Outcome]:
    """Trains all the block's clients, and returns a function that gives each one's outcome."""
    size, (x, y, edges) = side.spec.batch_size, block.rows
    starts, ends = edges[:-1, None], edges[1:, None]
    # The rows themselves are gathered step by step.
    works = JobData((), (), block.keys, block.standings, block.facts)
    counts, epochs = (ends - starts)[:, 0], tf.cast(works.epoch_rows[:, None], tf.int32)
    clients = (works, block.memories, counts)

    def step_all(sent: Broadcast, step: Tensor, *stacks: Tree) -> Progress:
        def step_one(client: Tree, progress: Progress, batch: Tree) -> Progress:
            key = xp.random.fold_in(client[0].key, step)
            return side.step(sent, side.client(sent, *client), progress, batch, key, Turn())

        return _for_each(step_one, *stacks)

    if for_accelerator.get():
        step_all = tf.function(step_all, autograph=False, jit_compile=True)

    def take_step(step: Tensor, before: Progress) -> tuple:
        wanted = starts + rows_before(step, size, epochs) + tf.range(size)
        stops = tf.minimum(starts + rows_before(step + 1, size, epochs), ends)
        rows, is_real = tf.minimum(wanted, stops - 1), wanted < stops
        batch = trees.map_leaves(lambda part: tf.gather(part, rows), (x, y))
        after = step_all(sent, step, clients, before, (*batch, tf.cast(is_real, tf.float32)))

        def where_active(new: Tensor, old: Tensor) -> Tensor:
            # Unlike tf.where, this op chooses whole rows, and is quick at it.
            return tf.raw_ops.Select(condition=is_real[:, 0], x=new, y=old)

        return step + 1, trees.map_leaves(where_active, after, before)

    def begin(work: JobData, memory: ClientState, rows: Tensor) -> Progress:
        return side.begin(sent, side.client(sent, work, memory, rows), memory)

    most_steps = tf.reduce_max(steps_in(counts, size, epochs[:, 0]))
    start = (0, _for_each(begin, *clients))
    _, trained = tf.while_loop(lambda step, _: step < most_steps, take_step, start)

    def outcome_of(i: Tensor) -> Outcome:
        (work, memory, rows), progress = row_of((clients, trained), i)
        return side.end(sent, side.client(sent, work, memory, rows), memory, progress)

    return outcome_of
