"""Models around other models."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fedopt import trees, xp
from fedopt.backend import Backend, Params, Tensor, Tree
from fedopt.models.base import Arrays, Model, Score
from fedopt.models.turn import Turn

_DECLARATIONS = (
    "frozen",
    "statistics",
    "stackable",
    "own_backend",
    "tied_weights",
    "restorable_weights",
    "gives_logits",
    "split_metrics",
    "has_metrics",
    "fewest_rows_at_once",
)


@dataclass(frozen=True)
class Wrapper(Model):
    """Leaves to `inner` whatever is not overridden. `inputs` and `outputs` go around its call."""

    inner: Model

    def __post_init__(self) -> None:
        for name in _DECLARATIONS:
            object.__setattr__(self, name, getattr(self.inner, name))

    def inputs(self, x: Tree) -> Tree:
        return x

    def outputs(self, outputs: Tree) -> Tree:
        return outputs

    def init(self, rng: np.random.Generator) -> Arrays:
        return self.inner.init(rng)

    def apply(self, params: Params, x: Tensor, key: Tensor, training: bool) -> Tensor:
        return self.outputs(self.inner.apply(params, self.inputs(x), key, training))

    def forward(self, params: Params, x: Tensor, key: Tensor) -> tuple[Tensor, Params]:
        outputs, statistics = self.inner.forward(params, self.inputs(x), key)
        return self.outputs(outputs), statistics

    def score(self, outputs: Tensor, y: Tensor, mask: Tensor) -> Score:
        return self.inner.score(outputs, y, mask)

    def penalty(self, params: Params) -> Tensor | None:
        return self.inner.penalty(params)

    def adapted_to(self, x: Tree, y: np.ndarray) -> Model:
        inputs = trees.map_leaves(xp.to_numpy, self.inputs(trees.map_leaves(xp.asarray, x)))
        return replace(self, inner=self.inner.adapted_to(inputs, y))

    def has_whole_targets(self, y: np.ndarray) -> bool:
        return self.inner.has_whole_targets(y)

    def loaded(self, x: Tree, y: Tensor) -> tuple[Tree, Tensor]:
        return self.inner.loaded(x, y)

    def inputs_of(self, x: Tree) -> Tree:
        return self.inner.inputs_of(x)

    def fold_batches(self, *arguments: Any, **options: Any) -> Tree:
        return self.inner.fold_batches(*arguments, **options)

    def takes_images(self, x: Tensor) -> bool:
        return self.inner.takes_images(x)

    def impurity(self) -> str | None:
        return self.inner.impurity() or super().impurity()

    def can_stack(self, backend: Backend) -> bool:
        return self.inner.can_stack(backend)

    def turn(self, shared: Tree) -> Turn:
        return self.inner.turn(shared)

    def weight_groups(self, names: Collection[str]) -> Mapping[str, Collection[str]]:
        return self.inner.weight_groups(names)

    def embeddings(self, names: Collection[str]) -> Collection[str]:
        return self.inner.embeddings(names)

    def output_axis(self, name: str) -> int:
        return self.inner.output_axis(name)

    def low_rank_pairs(self, names: Collection[str]) -> list[tuple[str, str]]:
        return self.inner.low_rank_pairs(names)

    def with_rank(self, rank: int) -> Model:
        return replace(self, inner=self.inner.with_rank(rank))

    def narrowed(self, width: float) -> Model | None:
        inner = self.inner.narrowed(width)
        return inner and replace(self, inner=inner)


def innermost(model: Model) -> Model:
    return innermost(model.inner) if isinstance(model, Wrapper) else model


@dataclass(frozen=True)
class InBfloat16(Wrapper):
    """Computes in bfloat16. The weights, their gradients and the loss stay float32."""

    def apply(self, params: Params, x: Tensor, key: Tensor, training: bool) -> Tensor:
        with xp.bfloat16():
            return super().apply(params, x, key, training)

    def forward(self, params: Params, x: Tensor, key: Tensor) -> tuple[Tensor, Params]:
        with xp.bfloat16():
            return super().forward(params, x, key)

    def outputs(self, outputs: Tree) -> Tree:
        return trees.map_leaves(
            lambda leaf: (
                xp.astype(leaf, xp.float32) if xp.is_tensor(leaf) and xp.is_floating(leaf) else leaf
            ),
            outputs,
        )


@dataclass(frozen=True)
class WithOneHotInputs(Wrapper):
    """Takes a row's `numbers` and the places of its `ones`, and gives `inner` the whole row."""

    width: int

    def inputs(self, x: Tree) -> Tensor:
        first = x["numbers"].shape[1]
        ones = xp.nn.multi_hot(x["ones"] - first, self.width - first)
        return xp.concat([x["numbers"], ones], 1)


@dataclass(frozen=True)
class ScaledInTraining(Wrapper):
    """Multiplies some layers' outputs in training, by multiplying their kernels and biases."""

    names: tuple[str, ...]
    factor: float

    def _scaled(self, params: Params) -> Params:
        return {**params, **{name: params[name] * self.factor for name in self.names}}

    def apply(self, params: Params, x: Tensor, key: Tensor, training: bool) -> Tensor:
        return super().apply(self._scaled(params) if training else params, x, key, training)

    def forward(self, params: Params, x: Tensor, key: Tensor) -> tuple[Tensor, Params]:
        return super().forward(self._scaled(params), x, key)
