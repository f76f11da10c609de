"""--model: a user's network in place of the task's, under the task's loss and metrics."""

import functools
import inspect
import logging
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fedopt import backend, rng, trees, xp
from fedopt.backend import Backend, Tensor, Tree
from fedopt.engines import devices, runtime
from fedopt.errors import FlagError, InputError, cause_of
from fedopt.interop.checks import ShapeError, batch_shape, shape_of
from fedopt.interop.keras.model import KerasModel
from fedopt.interop.torch.model import TorchModel
from fedopt.models.base import Classifier, Model, Outputs, Regularized, Score
from fedopt.models.wrappers import Wrapper, innermost
from fedopt.rounds.rows import sliced

_log = logging.getLogger(__name__)

_TINY = float(np.finfo(np.float32).tiny)
_FRAMEWORKS: dict[str, Backend] = {
    "torch": "torch",
    "keras": "tensorflow",
    "tensorflow": "tensorflow",
}


class Asked(NamedTuple):
    """Flags, and what the task advises if a network fails on its rows."""

    backend: Backend | None = None
    outputs: Outputs | None = None
    devices: str | None = None
    advice: str = ""


@dataclass(frozen=True)
class Substitute(Wrapper):
    task_model: Model
    output_shape: tuple[int, ...]
    """Of one example, as the task's loss takes it."""
    is_one_for_two: bool = False
    """Whether the network has one output, that of class 1, where the loss takes two logits."""
    takes_logarithm: bool = False
    """Whether it gives probabilities, where the loss takes logits."""

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "gives_logits", self.task_model.gives_logits)
        object.__setattr__(self, "split_metrics", self.task_model.split_metrics)

    def can_stack(self, backend: Backend) -> bool:
        # A loss of the user's may count padded rows.
        is_masked = self.task_model.stackable or self.task_model.own_backend is None
        return is_masked and self.inner.can_stack(backend)

    def impurity(self) -> str | None:
        return self.inner.impurity() or self.task_model.impurity()

    def inputs(self, x: Tree) -> Tree:
        return inputs_for(self.inner.own_backend, self.task_model, x)

    def outputs(self, outputs: Tree) -> Tree:
        if isinstance(outputs, Regularized):
            return outputs._replace(outputs=self.outputs(outputs.outputs))
        if self.is_one_for_two:
            second = xp.reshape(outputs, [-1])
            first = 1 - second if self.takes_logarithm else xp.zeros_like(second)
            outputs = xp.stack([first, second], 1)
        if self.takes_logarithm:
            outputs = xp.log(xp.maximum(outputs, _TINY))
        return xp.reshape(outputs, [-1]) if self.output_shape == () else outputs

    def score(self, outputs: Tensor, y: Tensor, mask: Tensor) -> Score:
        return self.task_model.score(outputs, y, mask)

    def adapted_to(self, x: Tree, y: np.ndarray) -> Model:
        return self


def inputs_for(framework: Backend | None, task_model: Model, x: Tree) -> Tree:
    x = task_model.inputs(x) if isinstance(task_model, Wrapper) else x

    def channels_first(part: Tensor) -> Tensor:
        return xp.permute_dims(part, [0, 3, 1, 2]) if task_model.takes_images(part) else part

    return trees.map_leaves(channels_first, x) if framework == "torch" else x


class _Unscored(TorchModel):
    def _fit_scores(self, *sample: Any) -> None:
        """The task's model scores, once the shapes are known to fit."""


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def _frameworks_of(things: Iterable[Any]) -> set[Backend]:
    homes = []
    for thing in things:
        if isinstance(thing, str | types.ModuleType):
            homes.append(getattr(thing, "__name__", str(thing)))
        else:
            kind = thing if isinstance(thing, type) else type(thing)
            homes += [base.__module__ for base in kind.__mro__]
    return {_FRAMEWORKS[root] for home in homes if (root := home.split(".")[0]) in _FRAMEWORKS}


def likely_backend(build: Callable[..., Any]) -> Backend:
    """By the names that the function uses. It must be told its input's shape before it can say."""
    function = getattr(build, "func", build)
    names = list(_names_in(function.__code__)) if hasattr(function, "__code__") else []
    around = getattr(function, "__globals__", {})
    used = [function, *names, *(around[name] for name in names if name in around)]
    for found in (_frameworks_of(used), _frameworks_of(around.values())):
        if len(found) == 1:
            return found.pop()
    return "torch" if "torch" in sys.modules else "tensorflow"


def _backend_of(network: Any) -> Backend:
    found = _frameworks_of([network])
    if len(found) != 1:
        raise FlagError(
            "model",
            f"must return a torch.nn.Module or a Keras model, not {type(network).__name__}.",
        )
    return found.pop()


def outputs_of(model: Model, x: Tree) -> np.ndarray:
    weights = trees.map_leaves(xp.asarray, model.init(rng.generator(0, "weights")))
    return xp.to_numpy(model.apply(weights, x, xp.random.as_key(rng.key(0, "trial")), False))


def shapes_of(x: Tree) -> Tree:
    """Of one example."""
    return trees.map_leaves(lambda part: tuple(part.shape[1:]), x)


def offered(x: Tree, output_shape: tuple[int, ...]) -> dict[str, Any]:
    return {"input_shape": shapes_of(x), "num_outputs": output_shape[-1] if output_shape else 1}


def bound(build: Callable[..., Any], offered: dict[str, Any]) -> Callable[[], Any]:
    """The function, with those of the offered arguments that it asks for."""
    signature = inspect.signature(build)
    given = {name: value for name, value in offered.items() if name in signature.parameters}
    try:
        signature.bind(**given)
    except TypeError as error:
        raise FlagError(
            "model", f"can be given only {' and '.join(offered) or 'nothing'}, but it is {error}."
        ) from None
    return functools.partial(build, **given)


class _OtherBackend(Exception):
    """The function returned a network of the other framework."""


def _checked(build: Callable[[], Any], framework: Backend) -> Any:
    network = build()
    if _backend_of(network) != framework:
        raise _OtherBackend
    return network


def substitute(
    build: Callable[..., Any], task_model: Model, x: Tree, y: np.ndarray, asked: Asked
) -> Model:
    """`x` and `y` are some of the task's rows."""
    framework = asked.backend or likely_backend(build)
    try:
        return _on(framework, build, task_model, x, y, asked)
    except _OtherBackend:
        other: Backend = "torch" if framework == "tensorflow" else "tensorflow"
        if asked.backend:
            raise FlagError(
                "backend", f"is {framework}, but --model is for {backend.NAMES[other]}. Drop it."
            ) from None
        return _on(other, build, task_model, x, y, asked)


def _on(
    framework: Backend,
    build: Callable[..., Any],
    task_model: Model,
    x: Tree,
    y: np.ndarray,
    asked: Asked,
) -> Model:
    if task_model.own_backend and task_model.own_backend != framework:
        raise FlagError(
            "model",
            f"is for {backend.NAMES[framework]}, but the task's own model, whose loss and metrics "
            f"stay, is for {backend.NAMES[task_model.own_backend]}.",
        )
    library = runtime.of(framework)
    with library.on(
        devices.select(asked.devices, framework)[0] if framework == "torch" else "cpu:0"
    ):
        task_model = task_model.adapted_to(x, y)
        x, y = sliced((x, y), 0, 3)
        expected = outputs_of(task_model, library.placed(x)).shape[1:]
        inputs = inputs_for(framework, task_model, library.placed(x))
        builder = functools.partial(_checked, bound(build, offered(inputs, expected)), framework)
        kinds = trees.map_leaves(lambda part: xp.to_numpy(part).dtype.name, inputs)
        _log.info("  --model gets: %s, %s", shape_of(inputs), kinds)
        wanted = (
            f"does not fit the task, which gives inputs of shape {shape_of(inputs)} and needs "
            f"outputs of shape {batch_shape(expected or (1,))}"
        )
        advice = f"\nThe inputs are {kinds}. {asked.advice}" if asked.advice else ""
        network: TorchModel | KerasModel
        network = _Unscored(builder, "mse") if framework == "torch" else KerasModel(builder, "mse")
        try:
            network = network.adapted_to(trees.map_leaves(xp.to_numpy, inputs), y)
            found = outputs_of(network, inputs)
        except ShapeError as error:
            raise FlagError(
                "model", f"{wanted}. It fails on them: {error.cause}{advice}"
            ) from error
        except InputError:
            raise
        except ValueError as error:
            cause = cause_of(error)
            raise FlagError("model", f"{wanted}. It fails on them: {cause}{advice}") from error
    is_single = found.shape in ((len(y),), (len(y), 1))
    is_one_for_two = is_single and expected == (2,) and _takes_logits(task_model)
    if found.shape != (len(y), *expected) and not (is_one_for_two or (is_single and not expected)):
        gives = (
            shape_of(found) if found.shape[:1] == (len(y),) else f"{found.shape} for {len(y)} rows"
        )
        raise FlagError("model", f"{wanted}. It gives {gives}.")
    takes_logarithm = _takes_logarithm(task_model, network.last_operator, found, asked.outputs)
    return Substitute(network, task_model, expected, is_one_for_two, takes_logarithm)


def _takes_logits(task_model: Model) -> bool:
    """A model of ours that is no classifier, such as a regression, leaves `gives_logits` unset."""
    says = task_model.own_backend is not None or isinstance(innermost(task_model), Classifier)
    return says and bool(task_model.gives_logits)


def _takes_logarithm(
    task_model: Model, last_operator: str | None, found: np.ndarray, declared: Outputs | None
) -> bool:
    """Refuses a network whose outputs are not of the kind that the task's loss takes."""
    has_classes = found.ndim > 1 and found.shape[-1] > 1
    add_up = has_classes and found.min() >= 0 and np.allclose(found.sum(-1), 1)
    if declared is None:
        is_sure = _takes_logits(task_model) and last_operator
        if is_sure or (add_up and task_model.gives_logits):
            raise FlagError(
                "model",
                "gives probabilities, but the loss takes logits. Drop its "
                f"{last_operator or 'softmax'}, or add --outputs=probabilities. If you mean the "
                "loss to take them as they are, add --outputs=logits.",
            )
        is_torch = task_model.own_backend == "torch"
        ends_so = getattr(task_model, "last_operator", None) is not None
        if task_model.gives_logits is False and (is_torch or ends_so) and not last_operator:
            raise FlagError(
                "model",
                "does not end in a sigmoid or softmax, but the task's loss and metrics take "
                "probabilities. If it gives those, add --outputs=probabilities.",
            )
        return False
    if task_model.gives_logits is not None and task_model.gives_logits == (declared == "logits"):
        return False
    is_one_of_several = isinstance(innermost(task_model), Classifier) and (
        add_up or not has_classes
    )
    if not is_one_of_several:
        raise FlagError(
            "outputs",
            f"is {declared}, but the task's loss does not take those, and they are no "
            "probabilities of classes that add up to 1. Give what the task's own model gives.",
        )
    return True
