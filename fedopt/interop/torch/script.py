"""A module with the other pieces of its user's script: a `Dataset`, a loss, a step."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedopt import nest, xp
from fedopt.backend import Tensor, Tree
from fedopt.engines.torch import runtime
from fedopt.errors import FlagError, InputError, cause_of
from fedopt.interop.torch import building, measures, probing, scores
from fedopt.interop.torch.items import Items
from fedopt.interop.torch.model import TorchModel
from fedopt.interop.torch.module import ModuleProperties
from fedopt.models.base import Model, Outputs, Score
from fedopt.models.wrappers import Wrapper
from fedopt.rounds.rows import first_rows, sliced
from fedopt.xp.torch import device, torch
from fedopt.xp.torch.random import seed_of

_TRIAL_ROWS = 3


@dataclass(frozen=True)
class Script:
    loss: Callable[[Any, Any], Tensor] | None = None
    train_step: Callable[[Any, Any], Tensor] | None = None
    has_evaluate: bool = False
    outputs: Outputs | None = None
    batch_size: int = _TRIAL_ROWS
    is_tried: bool = True
    """Whether the step may be called on a few rows, to find the module's head and its draws."""


@dataclass(frozen=True)
class ArrayBatches:
    """A task's rows as pairs. `inputs` makes of them what a module takes."""

    inputs: Callable[[Tree], Tree]

    def __call__(self, pieces: Sequence[Tree], key: Tensor) -> Iterator[Any]:
        for x, y in pieces:
            yield [building.own_inputs(self.inputs(x)), measures.as_targets(y)]


@dataclass(frozen=True)
class DatasetBatches:
    """The batches whose items have the numbers `x`."""

    items: Items
    replaces_labels: bool = False
    """Whether `y` takes the place of their second parts, since attackers change it."""

    def inputs(self, x: Tree) -> Tree:
        return x

    def __call__(self, pieces: Sequence[Tree], key: Tensor) -> Iterator[Any]:
        numbers = [xp.to_numpy(x) for x, _ in pieces]
        # Evaluation has no key, and draws the same for the same items in every round.
        seeds = (
            int(some[0]) if key is None else seed_of(xp.random.fold_in(key, step)) % 2**63
            for step, some in enumerate(numbers)
        )
        batches = self.items.batches(list(zip(numbers, seeds, strict=True)))
        for (_, y), batch in zip(pieces, batches, strict=True):
            batch = building.on_tensors(lambda part: part.to(device()), batch)
            yield [batch[0], y.long(), *batch[2:]] if self.replaces_labels else batch


@dataclass(frozen=True)
class Whole:
    """A batch that only the user's step can take apart."""

    batch: Any


def _one_number(flag: str, value: Any) -> Tensor:
    if not torch.is_tensor(value) or value.numel() != 1 or not value.is_floating_point():
        found = (
            f"the shape {tuple(value.shape)}" if torch.is_tensor(value) else type(value).__name__
        )
        raise FlagError(flag, f"must return the batch's loss as a scalar tensor, not {found}.")
    return value.reshape(()).float()


def _call(script: Script, module: Any, x: Any) -> Any:
    own = functools.partial(building.on_tensors, torch.clone)
    if isinstance(x, Whole):
        assert script.train_step is not None
        return _one_number("train_step", script.train_step(module, own(x.batch)))
    if script.loss is None and script.train_step is None:
        return building.scored_part(building.call_as_given(module, own(x)))
    outputs = building.call_as_given(module, own(x))
    # We may have chosen channels last, and a loss may view the outputs in another shape.
    return outputs.contiguous() if torch.is_tensor(outputs) else outputs


def _has_one_class_each(outputs: Any, y: Any) -> bool:
    if not (torch.is_tensor(outputs) and torch.is_tensor(y)) or y.is_floating_point():
        return False
    is_row_of_scores = outputs.ndim == 2 and outputs.shape[1] > 1 and y.shape == outputs.shape[:1]
    return is_row_of_scores and bool((y < outputs.shape[1]).all())


class ScriptModel(TorchModel):
    """Its rows become batches only as they are used, so a batch may be of any shape and kind."""

    def __init__(
        self, build: Callable[[], Any], script: Script, batches: ArrayBatches | DatasetBatches
    ) -> None:
        super().__init__(build, "cross_entropy", outputs=script.outputs)
        self._script, self.batches = script, batches
        self._accuracy: measures.Measure | None = None
        self._is_classifier = False
        self.fewest_rows_at_once = 1
        self.has_metrics = script.train_step is None

    def _parts(self, batch: Any) -> tuple[Any, Any]:
        if self._script.train_step is not None:
            return Whole(batch), None
        if not isinstance(batch, tuple | list) or len(batch) != 2:
            length = f" of {len(batch)} parts" if isinstance(batch, tuple | list) else ""
            raise InputError(
                f"A batch is a {type(batch).__name__}{length}, and not a pair of inputs and "
                "targets. Say how it gives a loss with --train_step=FILE.py:NAME."
            )
        return batch[0], batch[1]

    def loaded(self, x: Tree, y: Tensor) -> tuple[Any, Any]:
        (batch,) = self.batches([(x, y)], None)
        return self._parts(batch)

    def has_whole_targets(self, y: np.ndarray) -> bool:
        is_classifier = self._scores is not None or self._is_classifier
        is_of_dataset = isinstance(self.batches, DatasetBatches)
        return is_classifier if is_of_dataset else super().has_whole_targets(y)

    def inputs_of(self, x: Tree) -> Tree:
        return building.own_inputs(self.batches.inputs(x))

    def fold_batches(
        self,
        body: Callable[[Tensor, Tree, Tree], Tree],
        state: Tree,
        rows: Tree,
        size: Tensor,
        epoch: Tensor = None,
        key: Tensor = None,
    ) -> Tree:
        pieces: list[Tree] = []
        xp.fold_batches(lambda _, piece, __: pieces.append(piece), None, rows, size, epoch)
        for step, batch in enumerate(self.batches([piece[:2] for piece in pieces], key)):
            state = body(step, (*self._parts(batch), pieces[step][2]), state)
        return state

    def _tried_on(self, x: Tree, y: np.ndarray) -> "ScriptModel":
        adapted, script = copy.copy(self), self._script
        rows = min(script.batch_size, _TRIAL_ROWS)
        properties = ModuleProperties(call=functools.partial(_call, script))
        if not script.is_tried:
            module = adapted.built(0)
            if not any(map(torch.nn.parameter.is_lazy, module.parameters())):
                adapted._take_up(module, properties)
                return adapted
        adapted._sample, targets = self.loaded(*runtime.placed(first_rows((x, y), rows)))
        module = adapted.built(0)
        properties = probing.properties_of(module, adapted._sample, properties)
        adapted._purity = "is called by your own code"
        is_plain = all(map(torch.is_tensor, [properties.outputs, *nest.leaves(adapted._sample)]))
        if is_plain and script.train_step is None:
            properties = adapted._with_purity(module, properties)
        adapted._fit_loss(properties, targets, rows)
        adapted._take_up(module, properties)
        adapted.stackable = False
        return adapted

    def built(self, seed: int) -> Any:
        call = functools.partial(_call, self._script)
        return building.built(self.build, seed, self._sample, call)

    def _fit_loss(self, properties: ModuleProperties, y: Any, rows: int) -> None:
        outputs, script = properties.outputs, self._script
        declared = None if script.outputs is None else script.outputs == "logits"
        self.gives_logits = False if declared is None and properties.last_operator else declared
        if script.loss is None and script.train_step is None:
            if not torch.is_tensor(y) or y.is_floating_point():
                raise InputError(
                    "The targets are no whole numbers, so the default loss, a cross-entropy over "
                    "classes, does not apply. Name yours with --loss=FILE.py:NAME."
                )
            has_axis = outputs.ndim > 2 and outputs.shape[1] > 1
            loss = torch.nn.CrossEntropyLoss() if has_axis else "cross_entropy"
            self._criteria = scores.Criteria(loss, [] if script.has_evaluate else ["accuracy"])
            self._fit_scores(properties, y, xp.to_numpy(y))
        elif script.loss is not None:
            self._is_classifier = _has_one_class_each(outputs, y)
            if self._is_classifier and not script.has_evaluate:
                self._accuracy = measures.categorical_accuracy(1, measures.IGNORED_LABEL)
            try:
                self.score(outputs, y, xp.ones([rows]))
            except (RuntimeError, ValueError, TypeError, IndexError, KeyError) as error:
                if isinstance(error, InputError):
                    raise
                problem = f"fails when it is given (outputs, targets): {cause_of(error)}"
                raise FlagError("loss", problem) from error

    def score(self, outputs: Tensor, y: Tensor, mask: Tensor) -> Score:
        script = self._script
        if script.train_step is not None:
            return Score(outputs, {})
        if script.loss is None:
            return super().score(outputs, y, mask)
        loss = _one_number("loss", script.loss(outputs, y))
        if self._accuracy is None:
            return Score(loss, {})
        return Score(
            loss, {"accuracy": self._accuracy(outputs.detach(), measures.Targets(y, mask))}
        )

    def impurity(self) -> str | None:
        is_ours = self._script.loss is None and self._script.train_step is None
        return super().impurity() if is_ours else "the loss is your own code"


def on_each_device(loss: Any) -> Any:
    """A loss that is a module may hold tensors, such as the classes' weights."""
    loss = loss() if isinstance(loss, type) else loss
    if not isinstance(loss, torch.nn.Module):
        return loss
    if any(weight.requires_grad for weight in loss.parameters()):
        raise FlagError("loss", "has weights, which no client would train. Put them in the model.")
    placed = functools.cache(lambda place: copy.deepcopy(loss).to(place))
    return lambda outputs, targets: placed(str(device()))(outputs, targets)


@dataclasses.dataclass(frozen=True)
class OnlyLength:
    length: int

    def __len__(self) -> int:
        return self.length


@dataclasses.dataclass(frozen=True)
class UsersBatches:
    """Some clients' rows as `evaluate` gets them. It may go through them more than once."""

    model: Model
    examples: Callable[[], Iterable[tuple[Tree, np.ndarray]]]
    size: int

    def _pieces(self) -> Iterator[list[Tree]]:
        for rows in self.examples():
            starts = range(0, len(rows[1]), self.size)
            yield [sliced(rows, start, start + self.size) for start in starts]

    def __len__(self) -> int:
        return sum(map(len, self._pieces()))

    @property
    def dataset(self) -> OnlyLength:
        """Scripts divide by `len(loader.dataset)`."""
        return OnlyLength(sum(len(y) for _, y in self.examples()))

    def __iter__(self) -> Iterator[Any]:
        model, wrappers = self.model, []
        while isinstance(model, Wrapper):
            wrappers.append(model)
            model = model.inner

        def inputs(x: Tree) -> Tree:
            return functools.reduce(lambda x, wrapper: wrapper.inputs(x), wrappers, x)

        batches = model.batches if isinstance(model, ScriptModel) else ArrayBatches(inputs)
        for pieces in self._pieces():
            yield from batches(runtime.placed(pieces), None)
