"""The model interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from fedopt import xp
from fedopt.backend import Backend, Params, Tensor, Tree
from fedopt.models.turn import Turn
from fedopt.registry import is_built_in
from fedopt.xp.nn import cross_entropy, is_top_class

Arrays: TypeAlias = dict[str, np.ndarray]
Outputs: TypeAlias = Literal["logits", "probabilities"]
SplitMetric: TypeAlias = Callable[[np.ndarray, np.ndarray], float]
"""From the targets and outputs of all the rows of a split."""


class Score(NamedTuple):
    """How a model did on one batch."""

    loss: Tensor
    """What training differentiates. It is reported as a mean weighted by the batches' rows."""
    sums: Mapping[str, tuple[Tensor, Tensor | None]]
    """Each metric's numerator and denominator. A count has None for its denominator."""


class Regularized(NamedTuple):
    """What `forward` gives as its outputs if layers have added to the loss on the way."""

    outputs: Tensor
    added_loss: Tensor
    """Like a penalty, it is trained on and never reported."""


class Model(ABC):
    """Weights by name, and functions of them. Equal models share their traced programs.

    Write `init`, `apply` and `score` with `fedopt.xp`, and the model runs on both frameworks.
    `x` is one tensor or a dict of tensors, with a row for each example.
    """

    frozen: Collection[str] = ()
    """Weights that never change."""
    statistics: Collection[str] = ()
    """Weights that `forward` moves, and that the server averages outside its optimizer."""
    stackable: bool = False
    """Whether it batches well over several clients, and padded rows leave the others alone."""
    own_backend: Backend | None = None
    """The only framework that it runs on, if it has one."""
    tied_weights: Mapping[str, str] = MappingProxyType({})
    """Further names of weights, each with the name that `init` uses."""
    restorable_weights: Collection[str] = ()
    """Frozen weights that can be had again from their source, so that a run keeps no copy."""
    gives_logits: bool | None = True
    """For a classifier: False if its outputs are probabilities, and None if nothing says."""
    split_metrics: Mapping[str, SplitMetric] = MappingProxyType({})
    """Metrics such as an AUC, which are no sum over rows. Training does not report them."""
    fewest_rows_at_once: int = 64
    """How many rows are sure to fit in one pass, whatever the batch size."""
    has_metrics: bool = True
    """If not, `score` gives only a loss, so no batch need be tried to learn their names."""
    export_format: str | None = None
    """What `export_to` writes: "folder", or a file's ending such as ".keras". Any model's weights
    can also be had as .npz and .safetensors, without a line here."""

    @abstractmethod
    def init(self, rng: np.random.Generator) -> Arrays:
        """All the starting weights."""

    @abstractmethod
    def apply(self, params: Params, x: Tensor, key: Tensor, training: bool) -> Tensor:
        """The outputs for a batch. Any randomness comes from `key`."""

    @abstractmethod
    def score(self, outputs: Tensor, y: Tensor, mask: Tensor) -> Score:
        """The loss and metrics over the rows whose `mask` is 1.0; the others are padding."""

    def forward(self, params: Params, x: Tensor, key: Tensor) -> tuple[Tensor, Params]:
        """The outputs in training, and the new values of `statistics`."""
        return self.apply(params, x, key, True), {}

    def penalty(self, params: Params) -> Tensor | None:
        """A term that is added to the loss in training, and never reported."""
        return None

    def adapted_to(self, x: Tree, y: np.ndarray) -> "Model":
        """The model that a run trains, once it has seen some rows, as NumPy arrays."""
        return self

    def has_whole_targets(self, y: np.ndarray) -> bool:
        """Whether it is trained on one whole number for each row, given some rows' `y`."""
        return y.size == len(y) and y.dtype.kind in "biu"

    def loaded(self, x: Tree, y: Tensor) -> tuple[Tree, Tensor]:
        """The inputs and targets of one batch of rows, if those only say what to load."""
        return x, y

    def inputs_of(self, x: Tree) -> Tree:
        """Likewise, for rows that are to be predicted."""
        return x

    def fold_batches(
        self,
        body: Callable[[Tensor, Tree, Tree], Tree],
        state: Tree,
        rows: Tree,
        size: Tensor,
        epoch: Tensor = None,
        key: Tensor = None,
    ) -> Tree:
        """`xp.fold_batches` over (x, y, mask), each batch `loaded`. Only training has a `key`."""
        return xp.fold_batches(body, state, rows, size, epoch)

    def takes_images(self, x: Tensor) -> bool:
        """Whether it reads this input as (batch, height, width, channels)."""
        return len(x.shape) == 4 and self.own_backend != "torch"

    def impurity(self) -> str | None:
        """Why a recorded step might not do what this code does, unless it is certain to."""
        return None if is_built_in(type(self)) else f"{type(self).__name__} is your own code"

    def can_stack(self, backend: Backend) -> bool:
        return self.stackable and not self.statistics

    def turn(self, shared: Tree) -> Turn:
        """For one client's training. `shared` holds the tensors that others read meanwhile."""
        return Turn()

    def weight_groups(self, names: Collection[str]) -> Mapping[str, Collection[str]]:
        """Of these weights, those of the last layer, `head`, and those of `batch_norm` layers."""
        head = [name for name in names if name.startswith("output/")]
        return {"head": head, "batch_norm": ()}

    def embeddings(self, names: Collection[str]) -> Collection[str]:
        """Of these weights, the tables whose rows are looked up."""
        return [name for name in names if "embedding" in name]

    def output_axis(self, name: str) -> int:
        """Of a matrix or kernel, the axis that runs over its layer's own units."""
        return -1

    def narrowed(self, width: float) -> "Model | None":
        """With this share of each hidden layer's units, rounded up, if it has such a form."""
        return None

    def low_rank_pairs(self, names: Collection[str]) -> list[tuple[str, str]]:
        """Of these weights, LoRA's A and B. The rank is on A's first axis, and on B's second."""
        return []

    def with_rank(self, rank: int) -> "Model":
        """With another rank for those, and the same frozen weights."""
        raise NotImplementedError

    def export_to(self, path: Path, weights: Arrays) -> None:
        """Saves the model as its ecosystem opens it, if it has an `export_format`.

        `weights` has every name that `init` gives, restorable ones too, and with --client that
        client's values. Nothing lies at `path` yet: `fedopt export` moves the file or folder that
        is written there into place. Of a `Wrapper`, the innermost model is asked.
        """
        raise NotImplementedError


class Classifier(Model):
    """A model whose outputs are one row of logits for each example."""

    def score(self, outputs: Tensor, y: Tensor, mask: Tensor) -> Score:
        rows = xp.sum(mask)
        correct = xp.sum(is_top_class(outputs, y) * mask)
        return Score(cross_entropy(outputs, y, mask / rows), {"accuracy": (correct, rows)})
