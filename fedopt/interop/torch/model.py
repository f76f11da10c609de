"""A `torch.nn.Module` as a pure function of its weights."""

import copy
import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fedopt import backend
from fedopt.backend import Backend, Params, Tensor, Tree
from fedopt.errors import FlagError, InputError
from fedopt.interop.checks import ShapeError
from fedopt.models.base import Arrays, Model, Outputs, Score
from fedopt.models.turn import Turn

if TYPE_CHECKING:
    from fedopt.interop.torch.module import FunctionalModule, ModuleProperties
    from fedopt.interop.torch.purity import Purity
    from fedopt.interop.torch.scores import TorchScores


class TorchModel(Model):
    """The module that `build()` returns, with a loss and metrics. The module is never changed.

    Args:
        build: A function without arguments. It is called more than once, with PyTorch seeded from
            the run's seed.
        loss: "cross_entropy" on logits, "mse", a loss of `torch.nn` or `torch.nn.functional`, or
            a function of `(y, outputs)` that gives one value for each example, or their mean.
        metrics: "accuracy", "binary_accuracy", "categorical_accuracy", and named functions like
            the loss. One that gives a single number, such as an AUC, gets a whole split at once.
        outputs: "logits" or "probabilities", where the loss does not say which the module gives.

    Weights are named as in `state_dict()`.

        TorchModel(lambda: torch.nn.Linear(64, 10), "cross_entropy", ["accuracy"])
    """

    own_backend = "torch"

    def __init__(
        self,
        build: Callable[[], Any],
        loss: Any,
        metrics: Sequence[Any] = (),
        outputs: Outputs | None = None,
    ) -> None:
        if isinstance(build, backend.import_torch().nn.Module) or not callable(build):
            raise InputError(
                "TorchModel takes a function that builds the module, so that --seed can draw its "
                "weights. To start from those of a module that you have, pass `lambda: module`."
            )
        if outputs not in (None, "logits", "probabilities"):
            raise InputError(f"`outputs` must be 'logits' or 'probabilities', not {outputs!r}.")
        from fedopt.interop.torch.scores import Criteria

        self.build, self._criteria, self._declared = build, Criteria(loss, metrics), outputs
        self._scores: TorchScores | None = None
        self.last_operator: str | None = None
        self._sample: Tree = None
        self._module: FunctionalModule | None = None
        self._purity: Purity | str = "has not seen any rows"

    def built(self, seed: int) -> Any:
        """A new module."""
        from fedopt.interop.torch import building

        return building.built(self.build, seed, self._sample)

    def declaring(self, outputs: Outputs) -> "TorchModel":
        if self._declared not in (None, outputs):
            raise FlagError("outputs", f"is {outputs}, but the TorchModel has {self._declared}.")
        declared = copy.copy(self)
        declared._declared = outputs
        return declared

    def adapted_to(self, x: Tree, y: np.ndarray) -> "TorchModel":
        from fedopt.engines.torch import runtime
        from fedopt.xp.torch import device

        try:
            with runtime.on("cpu:0"):
                return self._tried_on(x, y)
        except ShapeError:
            # It may put tensors on the GPU itself, as `h.to(device)` does.
            if device().type == "cpu":
                raise
        return self._tried_on(x, y)

    def _tried_on(self, x: Tree, y: np.ndarray) -> "TorchModel":
        from fedopt.interop.torch import probing

        adapted = copy.copy(self)
        adapted._sample, few_y = probing.few_rows(x, y)
        module = adapted.built(0)
        properties = adapted._properties_of(module)
        adapted.last_operator = properties.last_operator
        adapted._fit_scores(properties, few_y, y)
        adapted._take_up(module, properties)
        return adapted

    def _fit_scores(self, properties: "ModuleProperties", few_y: Tensor, y: np.ndarray) -> None:
        from fedopt.interop.torch import probing, scores

        sample = scores.Sample(properties.outputs, few_y, y, properties.last_operator)
        with probing.fitting(properties.outputs, few_y):
            self._scores = scores.TorchScores(self._criteria, self._declared, sample)
            self.score(properties.outputs, few_y, few_y.new_ones(len(few_y)).float())
        self.gives_logits, self.split_metrics = self._scores.are_logits, self._scores.split_metrics

    def _properties_of(self, module: Any) -> "ModuleProperties":
        from fedopt.interop.torch import probing
        from fedopt.interop.torch.module import ModuleProperties

        return self._with_purity(
            module, probing.properties_of(module, self._sample, ModuleProperties())
        )

    def _with_purity(self, module: Any, properties: "ModuleProperties") -> "ModuleProperties":
        from fedopt.interop.torch import probing, purity

        if properties.outputs.device.type != "cpu":
            self._purity = "runs only on a GPU"
            return properties
        try:
            self._purity = purity.purity_of(module, self._sample, properties.by_keywords)
        except purity.Impure as reason:
            self._purity = str(reason)
            return properties
        if properties.draws or properties.draws_in_evaluation:
            keyed = dataclasses.replace(properties, has_keyed_dropout=True)
            properties = probing.properties_of(module, self._sample, keyed)
        changes_inputs = self._purity.changes_inputs
        return dataclasses.replace(properties, changes_itself=False, changes_inputs=changes_inputs)

    def _take_up(self, module: Any, properties: "ModuleProperties") -> None:
        from fedopt.interop.torch import probing
        from fedopt.interop.torch.module import FunctionalModule

        if not properties.changes_itself:
            is_quicker = probing.takes_channels_last(module, self._sample, properties)
            properties = dataclasses.replace(properties, channels_last=is_quicker)
        self._module = FunctionalModule(module, properties)
        self.frozen, self.statistics = self._module.frozen, self._module.statistics
        self.tied_weights = self._module.tied
        is_row_wise = not isinstance(self._purity, str) and self._purity.mixing is None
        is_masked = self._scores is None or self._scores.is_row_wise
        self.stackable = is_row_wise and is_masked and not properties.draws

    def _functional(self) -> "FunctionalModule":
        if self._module is None:
            from fedopt.interop.torch.module import ModuleProperties

            self._take_up(self.built(0), ModuleProperties())
        assert self._module is not None
        return self._module

    def impurity(self) -> str | None:
        if isinstance(self._purity, str):
            return f"the module {self._purity}"
        if (changed := self._purity.outside.changed()) is not None:
            return f"the module reads `{changed}`, which has changed"
        if self._functional().properties.draws:
            return "the module draws at random"
        return (self._scores.impurity if self._scores else None) or super().impurity()

    def can_stack(self, backend: Backend) -> bool:
        return self.stackable

    def turn(self, shared: Tree) -> Turn:
        from fedopt.interop.torch.turn import ModuleTurn

        module = self._functional()
        return (
            ModuleTurn(module, shared) if module.properties.changes_itself else Turn(module.kernels)
        )

    def init(self, rng: np.random.Generator) -> Arrays:
        return self._functional().weights_of(self.built(int(rng.integers(2**31))))

    def apply(self, params: Params, x: Tensor, key: Tensor, training: bool) -> Tensor:
        return self._functional().call(params, x, key, training)[0]

    def forward(self, params: Params, x: Tensor, key: Tensor) -> tuple[Tensor, Params]:
        return self._functional().call(params, x, key, True)

    def score(self, outputs: Tensor, y: Tensor, mask: Tensor) -> Score:
        if self._scores is None:
            from fedopt.interop.torch.scores import Sample, TorchScores

            sample = Sample(outputs.detach(), y, y.numpy(force=True), None)
            return TorchScores(self._criteria, self._declared, sample).score(outputs, y, mask)
        return self._scores.score(outputs, y, mask)

    def module_with(self, weights: Params) -> Any:
        """A module of the caller's own with copies of these weights, in evaluation mode."""
        own = self._functional().fresh_copy()
        own.prepare({name: weight.clone() for name, weight in weights.items()}, training=False)
        return own.module

    def weight_groups(self, names: Collection[str]) -> Mapping[str, Collection[str]]:
        return self._functional().groups

    def embeddings(self, names: Collection[str]) -> Collection[str]:
        return self._functional().embeddings

    def output_axis(self, name: str) -> int:
        return int(name in self._functional().transposed)
