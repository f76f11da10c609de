"""A `torch.nn.Module` as a pure function of its weights."""

import copy
import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fedopt import backend
from fedopt.backend import Params, Tensor, Tree
from fedopt.errors import InputError
from fedopt.models.base import Arrays, Model, Score
from fedopt.models.turn import Turn

if TYPE_CHECKING:
    from fedopt.interop.torch.module import FunctionalModule, Habits
    from fedopt.interop.torch.purity import Purity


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
        self._purity: Purity | str = "has not seen any rows"

    def built(self, seed: int) -> Any:
        """A new module."""
        from fedopt.interop.torch import building

        return building.built(self._build, seed, self._sample)

    def adapted_to(self, x: Tree, y: np.ndarray) -> "TorchModel":
        from fedopt.interop.torch import probing

        adapted = copy.copy(self)
        adapted._sample, y = probing.few_rows(x, y)
        module = adapted.built(0)
        habits = adapted._habits_of(module)
        probing.check_fit(self, habits.outputs, y)
        if not habits.changes_itself:
            is_quicker = probing.takes_channels_last(module, adapted._sample, habits)
            habits = dataclasses.replace(habits, channels_last=is_quicker)
        adapted._take_up(module, habits)
        return adapted

    def _habits_of(self, module: Any) -> "Habits":
        from fedopt.interop.torch import probing, purity

        habits = probing.habits_of(module, self._sample, changes_itself=True)
        try:
            self._purity = purity.purity_of(module, self._sample, habits.by_keywords)
        except purity.Impure as reason:
            self._purity = str(reason)
        return dataclasses.replace(habits, changes_itself=isinstance(self._purity, str))

    def _take_up(self, module: Any, habits: "Habits") -> None:
        from fedopt.interop.torch.module import FunctionalModule

        self._module = FunctionalModule(module, habits)
        self.frozen, self.statistics = self._module.frozen, self._module.statistics
        self.tied_weights = self._module.tied
        is_row_wise = not isinstance(self._purity, str) and self._purity.mixing is None
        self.stackable = is_row_wise and self._scores.is_row_wise and not habits.draws

    def _functional(self) -> "FunctionalModule":
        if self._module is None:
            from fedopt.interop.torch.module import Habits

            self._take_up(self.built(0), Habits())
        assert self._module is not None
        return self._module

    def impurity(self) -> str | None:
        if isinstance(self._purity, str):
            return f"the module {self._purity}"
        if (changed := self._purity.outside.changed()) is not None:
            return f"the module reads `{changed}`, which has changed"
        if self._functional().habits.draws:
            return "the module draws at random"
        return self._scores.impurity or super().impurity()

    def turn(self, shared: Tree) -> Turn:
        from fedopt.interop.torch.turn import ModuleTurn

        module = self._functional()
        return ModuleTurn(module, shared) if module.habits.changes_itself else Turn()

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
