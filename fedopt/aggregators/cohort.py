"""Aggregators that must see every update at once."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from fedopt import xp
from fedopt.aggregators.base import Aggregate, Aggregator
from fedopt.backend import Params, Tensor, Tree

# The cohort itself, and what merging, sorting or double precision make of it.
_COPIES = 10
BYTES_PER_PAIR = 40
"""For a rule that compares every two updates."""


def as_vector(params: Params) -> Tensor:
    return xp.concat([xp.reshape(params[name], [-1]) for name in sorted(params)], 0)


def from_vector(vector: Tensor, shapes: dict[str, list[int]]) -> Params:
    """Undoes `as_vector`."""
    names = sorted(shapes)
    parts = xp.split(vector, [math.prod(shapes[name]) for name in names])
    return {name: xp.reshape(part, shapes[name]) for name, part in zip(names, parts, strict=True)}


def squared_distances(updates: Tensor) -> Tensor:
    """Between every two rows, as a symmetric matrix of float64."""
    # Distances from inner products lose half their digits.
    points = xp.astype(updates, xp.float64)
    products = xp.matmul(points, points, transpose_b=True)
    squares = xp.diagonal(products)
    both_ways = products + xp.permute_dims(products, [1, 0])
    return xp.maximum(squares[:, None] + squares[None] - both_ways, 0)


def combined(partial: Tree, combine: Callable[[Tensor, Tensor], Tensor]) -> Params:
    """What a rule makes of a cohort's rows and weights, in the parameters' shapes."""
    rows = partial["rows"]
    vector = xp.cond(
        xp.rows(rows) > 0,
        lambda: xp.astype(combine(rows, partial["weights"]), xp.float32),
        lambda: xp.full([rows.shape[1]], math.nan),
    )
    shapes = {name: list(empty.shape[1:]) for name, empty in partial["layout"].items()}
    return from_vector(vector, shapes)


def _layout(params: Params) -> Params:
    """Empty tensors that carry the parameters' shapes as far as `finish`."""
    return {name: xp.zeros([0, *param.shape]) for name, param in params.items()}


@dataclass(frozen=True)
class CohortAggregator(Aggregator):
    """An aggregator that holds the cohort's updates, as the rows of a matrix."""

    is_weighted: ClassVar[bool] = False
    holds_cohort: ClassVar[bool] = True

    @abstractmethod
    def combine(self, updates: Tensor, weights: Tensor) -> Tensor:
        """One row from `updates`, which has a finite row for each client, and at least one."""

    def tolerated(self, clients: int) -> int:
        """How many bad clients it allows for in a cohort of this size. A premix assumes as many."""
        return (clients - 1) // 2

    def bytes_held(self, clients: int, parameters: int) -> int:
        return _COPIES * 4 * clients * parameters

    def zero(self, params: Params) -> Tree:
        size = sum(math.prod(param.shape) for param in params.values())
        return {"rows": xp.zeros([0, size]), "weights": xp.zeros([0]), "layout": _layout(params)}

    def lift(self, update: Params, weight: Tensor, state: Tree, key: Tensor) -> Tree:
        rows, weights = as_vector(update)[None], xp.reshape(weight, [1])
        return {"rows": rows, "weights": weights, "layout": _layout(update)}

    def merge(self, first: Tree, second: Tree) -> Tree:
        joined = {part: xp.concat([first[part], second[part]], 0) for part in ("rows", "weights")}
        return {**joined, "layout": first["layout"]}

    def finish(self, partial: Tree, state: Tree, key: Tensor) -> Aggregate:
        return Aggregate(combined(partial, self.combine), state)
