"""A block's clients as a few tensors, so that one graph serves any number of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedopt import trees
from fedopt.backend import Tensor, Tree
from fedopt.engines.tensorflow import runtime
from fedopt.engines.tensorflow.compiled import stacked
from fedopt.rounds.messages import ClientState, JobData, is_used
from fedopt.rounds.rows import joined, row_of
from fedopt.xp.tensorflow import tf


class PackedRows(NamedTuple):
    """Several clients' inputs and targets, laid end to end."""

    x: Tree
    y: Tensor
    edges: Tensor

    def of(self, i: Tensor) -> tuple[Tree, Tensor]:
        return row_of((self.x, self.y), slice(self.edges[i], self.edges[i + 1]))


class Packed(NamedTuple):
    rows: PackedRows
    data: PackedRows | tuple[()]
    keys: Tensor
    standings: Tensor
    facts: Tensor
    memories: ClientState
    ends: PackedRows | tuple[()]
    """Each client's `ends`, as its `y`."""

    def work(self, i: Tensor) -> JobData:
        data = self.data.of(i) if self.data else ()
        ends = self.ends.of(i)[1] if self.ends else ()
        own = self.keys[i], self.standings[i], self.facts[i]
        return JobData(*self.rows.of(i), *own, data, ends)

    def memory(self, i: Tensor) -> ClientState:
        return row_of(self.memories, i)


def packed_specs(work: JobData, memory: ClientState) -> Packed:
    rows = PackedRows(work.x, work.y, tf.TensorSpec([None], tf.int32))
    keys, standings, facts, memories = stacked((work.key, work.standing, work.facts, memory))
    ends = rows._replace(x=(), y=work.ends) if is_used(work.ends) else ()
    return Packed(rows, rows if work.data else (), keys, standings, facts, memories, ends)


def _rows(pairs: Sequence[tuple[Tree, np.ndarray]]) -> PackedRows:
    x, y = zip(*pairs, strict=True)
    edges = np.cumsum([0, *map(len, y)], dtype=np.int32)
    return PackedRows(trees.map_leaves(runtime.without_copy, joined(x)), np.concatenate(y), edges)


def pack(works: Sequence[JobData], memories: Sequence[ClientState]) -> Packed:
    return Packed(
        rows=_rows([(work.x, work.y) for work in works]),
        data=_rows([work.data for work in works]) if works[0].data else (),
        keys=np.array([work.key for work in works]),
        standings=np.array([work.standing for work in works]),
        facts=np.array([work.facts for work in works]),
        memories=trees.map_leaves(lambda *leaves: np.stack(leaves), *memories),
        ends=_rows([((), work.ends) for work in works]) if is_used(works[0].ends) else (),
    )


def unpack_memories(stacks: ClientState, clients: int) -> list[ClientState]:
    if not trees.leaves(stacks):
        return []
    arrays = trees.map_leaves(np.asarray, stacks)
    return [row_of(arrays, row) for row in range(clients)]
