"""A bound on each update's norm: fixed, or following a quantile (Andrew et al., 2021)."""

from dataclasses import dataclass
from typing import Any

from fedopt import trees, xp
from fedopt.aggregators.base import Aggregate, Aggregator, Wrapper
from fedopt.backend import Params, Tensor, Tree
from fedopt.settings import Settings, setting


@dataclass(frozen=True)
class Clipping(Settings):
    clip_norm: float | None = setting(
        None, "Largest L2 norm of a client's update.", at_least=1e-30, at_most=1e30
    )
    clip_quantile: float | None = setting(
        None, "Move the bound from --clip_norm to this quantile of the norms.", above=0, below=1
    )
    clip_learning_rate: float = setting(0.2, "How fast the bound moves.", above=0, at_most=10)

    def around(self, aggregator: Aggregator) -> Aggregator:
        return aggregator if self.clip_norm is None else Clipped(aggregator, self)

    def next_bound(self, bound: Tensor, clipped_fraction: Tensor) -> Tensor:
        if self.clip_quantile is None:
            return bound
        return bound * xp.exp(self.clip_learning_rate * (clipped_fraction - 1 + self.clip_quantile))


def _clipped(update: Params, bound: Tensor) -> tuple[Params, Tensor]:
    # The square of a finite outlier can overflow in single precision.
    norm = trees.norm(trees.map_leaves(lambda leaf: xp.astype(leaf, xp.float64), update))
    bound = xp.astype(bound, xp.float64)
    factor = xp.astype(xp.where(norm > bound, bound / norm, 1), xp.float32)
    return trees.scale(update, factor), norm > bound


@dataclass(frozen=True)
class Clipped(Wrapper):
    clipping: Clipping

    def init(self, params: Params) -> Tree:
        return {"inner": self.inner.init(params), "bound": xp.asarray(self.clipping.clip_norm)}

    def for_clients(self, state: Tree) -> Tree:
        return {"inner": self.inner.for_clients(state["inner"]), "bound": state["bound"]}

    def zero(self, params: Params) -> Tree:
        return {"inner": self.inner.zero(params), "counts": xp.zeros([2])}

    def prepare(self, state: Tree, server: Any) -> Tree:
        return {**state, "inner": self.inner.prepare(state["inner"], server)}

    def arriving(self, update: Params, state: Tree, key: Tensor) -> Params:
        return self.inner.arriving(_clipped(update, state["bound"])[0], state["inner"], key)

    def lift(self, update: Params, weight: Tensor, state: Tree, key: Tensor) -> Tree:
        update, was_longer = _clipped(update, state["bound"])
        return {
            "inner": self.inner.lift(update, weight, state["inner"], key),
            "counts": xp.stack([xp.astype(was_longer, xp.float32), 1.0]),
        }

    def merge(self, first: Tree, second: Tree) -> Tree:
        inner = self.inner.merge(first["inner"], second["inner"])
        return {"inner": inner, "counts": first["counts"] + second["counts"]}

    def finish(self, partial: Tree, state: Tree, key: Tensor) -> Aggregate:
        update, inner, metrics = self.inner.finish(partial["inner"], state["inner"], key)
        fraction = xp.divide_no_nan(*xp.unstack(partial["counts"]))
        return Aggregate(
            update,
            {"inner": inner, "bound": self.clipping.next_bound(state["bound"], fraction)},
            {**metrics, "train/clip_norm": state["bound"], "train/clipped_fraction": fraction},
        )
