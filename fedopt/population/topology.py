"""Undirected graphs over the clients, held as lists of neighbours."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedopt import rng
from fedopt.data.spelling import some_of
from fedopt.data.tables.rows import Layout
from fedopt.data.unlabelled import tables
from fedopt.errors import FlagError, did_you_mean

SHAPES = ("ring", "torus", "exponential", "random", "complete")
_MOST_LINKS = 5_000_000
_COLUMNS = ("source", "target")
_MOST_DRAWS = 1000


@dataclass(frozen=True)
class Graph:
    links: np.ndarray
    """Each link in both directions, as sorted rows of two nodes."""
    starts: np.ndarray
    """Where each node's links begin, and last their number."""

    @classmethod
    def of(cls, nodes: int, pairs: np.ndarray) -> "Graph":
        """A pair that is given twice counts once, and a node is never its own neighbour."""
        pairs = pairs[pairs[:, 0] != pairs[:, 1]].astype(np.int64)
        codes = np.unique(np.concatenate([pairs @ [nodes, 1], pairs @ [1, nodes]]))
        links = np.stack(np.divmod(codes, nodes), 1)
        return cls(links, np.searchsorted(links[:, 0], np.arange(nodes + 1)))

    @property
    def degrees(self) -> np.ndarray:
        return np.diff(self.starts)

    def neighbours(self, node: int) -> np.ndarray:
        return self.links[self.starts[node] : self.starts[node + 1], 1]

    def metropolis_weights(self, node: int) -> np.ndarray:
        """The node's own, and then its neighbours'."""
        others = self.neighbours(node)
        theirs = 1 / (1 + np.maximum(self.starts[others + 1] - self.starts[others], len(others)))
        return np.append(1 - theirs.sum(), theirs)

    def among(self, is_present: np.ndarray) -> "Graph":
        if is_present.all():
            return self
        return Graph.of(len(is_present), self.links[is_present[self.links].all(1)])

    def components(self) -> np.ndarray:
        """For each node, the number of the connected part that it lies in."""
        from scipy.sparse import csgraph, csr_array

        size = len(self.degrees)
        matrix = csr_array((np.ones(len(self.links), bool), self.links.T), (size, size))
        return csgraph.connected_components(matrix, directed=False)[1]


def _check_size(links: int) -> None:
    if links > _MOST_LINKS:
        raise FlagError("topology", f"has {links:,} links, and the limit is {_MOST_LINKS:,}.")


def _circulant(nodes: int, offsets: Sequence[int]) -> np.ndarray:
    _check_size(nodes * len(offsets))
    firsts = np.repeat(np.arange(nodes), len(offsets))
    return np.stack([firsts, (firsts + np.tile(np.array(offsets, int), nodes)) % nodes], 1)


def _torus(nodes: int) -> np.ndarray:
    """As nearly square as the number allows."""
    rows = max(side for side in range(1, math.isqrt(nodes) + 1) if nodes % side == 0)
    if rows == 1:
        raise FlagError("topology", f"is torus, but {nodes} clients fill no grid. Use ring.")
    grid = np.arange(nodes).reshape(rows, -1)
    return np.concatenate([np.stack([grid, np.roll(grid, 1, a)], 2).reshape(-1, 2) for a in (0, 1)])


def _random(nodes: int, degree: int, seed: int) -> Graph:
    """Each link with the chance that gives this mean degree, drawn anew until it is connected."""
    pairs, draws = nodes * (nodes - 1) // 2, rng.generator(seed, "topology")
    _check_size(min(nodes * degree // 2, pairs))
    for _ in range(_MOST_DRAWS):
        count = draws.binomial(pairs, min(degree / max(nodes - 1, 1), 1))
        codes = draws.choice(pairs, count, replace=False)
        larger = ((1 + np.sqrt(1 + 8 * codes)) // 2).astype(np.int64)
        graph = Graph.of(nodes, np.stack([larger, codes - larger * (larger - 1) // 2], 1))
        if not graph.components().any():
            return graph
    raise FlagError(
        "topology_degree", f"is {degree}, too low to connect {nodes:,} clients at random. Raise it."
    )


def shaped(shape: str, nodes: int, degree: int | None, seed: int) -> Graph:
    """One of `SHAPES`. `degree` is that of a random graph."""
    if shape == "random":
        return _random(nodes, degree or max(math.ceil(2 * math.log(nodes)), 1), seed)
    if shape == "torus":
        return Graph.of(nodes, _torus(nodes))
    offsets = {
        "ring": [1],
        "exponential": [2**k for k in range((nodes - 1).bit_length())],
        "complete": range(1, nodes // 2 + 1),
    }
    return Graph.of(nodes, _circulant(nodes, offsets[shape]))


def named_links(path: Path) -> list[tuple[str, str]]:
    """A table's pairs of client ids, in one order however they were written."""
    found = tables.read(path, Layout({}, inputs=_COLUMNS, header=True))
    if others := [name for name in found.table.named_columns() if "weight" in name.lower()]:
        raise FlagError(
            "topology", f"has a column {others[0]!r}, but links get Metropolis weights. Remove it."
        )
    _check_size(len(found.table))
    columns = (found.table.column(found.table.input_name(name)) for name in _COLUMNS)
    ends = (column.texts.take(column.codes).to_pylist() for column in columns)
    return sorted({(min(pair), max(pair)) for pair in zip(*ends, strict=True)})


def from_file(path: Path, ids: Sequence[str]) -> Graph:
    places, links = {name: index for index, name in enumerate(ids)}, named_links(path)
    if unknown := sorted({name for pair in links for name in pair} - places.keys()):
        hint = did_you_mean(unknown[0], ids[:10_000], "{!r}") or f" They are {some_of(ids, 5)}."
        raise FlagError("topology", f"names {unknown[0]!r}, which is no training client.{hint}")
    graph = Graph.of(len(ids), np.array([[places[a], places[b]] for a, b in links]).reshape(-1, 2))
    if (parts := graph.components()).any():
        apart = ids[int(np.flatnonzero(parts)[0])]
        raise FlagError(
            "topology",
            f"is not connected: no path leads from {ids[0]!r} to {apart!r}, so their models could "
            "never agree. Add a link.",
        )
    return graph
