"""A `torch.nn.Module` as a pure function of its weights."""

import copy
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fedopt import backend
from fedopt.backend import Params, Tensor, Tree
from fedopt.errors import InputError
from fedopt.models.base import Arrays, Model, Score

if TYPE_CHECKING:
    from fedopt.interop.torch.module import FunctionalModule


class TorchModel(Model):
    """The module that `build()` returns, with a loss and metrics. The module is never changed.

    Args:
        build: A function without arguments. It is called more than once, with PyTorch seeded from
            the run's seed.
        loss: "cross_entropy" on logits, "mse", a `torch.nn` loss, or a function of `(y, outputs)`
            that gives one value for each example, or their mean.
        metrics: "accuracy", and named functions like the loss.

    Weights are named as in `state_dict()`.

        TorchModel(lambda: torch.nn.Linear(64, 10), "cross_entropy", ["accuracy"])
    """

    own_backend = "torch"

    def __init__(self, build: Callable[[], Any], loss: Any, metrics: Sequence[Any] = ()) -> None:
        if isinstance(build, backend.import_torch().nn.Module) or not callable(build):
            raise InputError(
                "TorchModel takes a function that builds the module, so that --seed can draw its "
                "weights. To start from those of a module that you have, pass `lambda: module`."
            )
        from fedopt.interop.torch.scores import TorchScores

        self._build = build
        self._scores = TorchScores(loss, metrics)
        self.gives_logits = self._scores.takes_logits
        self._sample: Tree = None
        self._module: FunctionalModule | None = None

    def built(self, seed: int) -> Any:
        """A new module."""
        from fedopt.interop.torch import building

        return building.built(self._build, seed, self._sample)

    def adapted_to(self, x: Tree, y: np.ndarray) -> "TorchModel":
        """Only a forward pass shows which buffers move, and whether the module draws at random."""
        from fedopt.interop.torch import probing

        adapted = copy.copy(self)
        adapted._sample, y = probing.few_rows(x, y)
        module = adapted.built(0)
        habits = probing.habits_of(module, adapted._sample)
        probing.check_fit(self, habits.outputs, y)
        adapted._take_up(module, habits)
        return adapted

    def _take_up(self, module: Any, habits: Any) -> None:
        from fedopt.interop.torch.module import FunctionalModule

        self._module = FunctionalModule(module, habits)
        self.frozen, self.statistics = self._module.frozen, habits.statistics
        self.tied_weights = self._module.tied
        self.stackable = not (habits.statistics or habits.draws)

    def _functional(self) -> "FunctionalModule":
        if self._module is None:
            from fedopt.interop.torch.module import Habits

            module = self.built(0)
            self._take_up(module, Habits.assumed_of(module))
        assert self._module is not None
        return self._module

    def init(self, rng: np.random.Generator) -> Arrays:
        return self._functional().weights_of(self.built(int(rng.integers(2**31))))

    def apply(self, params: Params, x: Tensor, key: Tensor, training: bool) -> Tensor:
        return self._functional().call(params, x, key, training)[0]

    def forward(self, params: Params, x: Tensor, key: Tensor) -> tuple[Tensor, Params]:
        return self._functional().call(params, x, key, True)

    def score(self, outputs: Tensor, y: Tensor, mask: Tensor) -> Score:
        return self._scores.score(outputs, y, mask)

    def weight_groups(self, names: Collection[str]) -> Mapping[str, Collection[str]]:
        return self._functional().groups
