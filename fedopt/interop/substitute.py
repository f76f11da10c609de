"""--model: a user's network in place of the task's, under the task's loss and metrics."""

import functools
import inspect
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedopt import backend, rng, trees, xp
from fedopt.backend import Backend, Tensor, Tree
from fedopt.engines import runtime
from fedopt.errors import FlagError, InputError
from fedopt.interop.keras_model import KerasModel
from fedopt.interop.misfit import Misfit, batch_shape, cause_of, shape_of
from fedopt.interop.torch_model import TorchModel
from fedopt.models.base import Model, Regularized, Score
from fedopt.models.wrappers import Wrapper
from fedopt.rounds.rows import sliced

_FRAMEWORKS: dict[str, Backend] = {
    "torch": "torch",
    "keras": "tensorflow",
    "tensorflow": "tensorflow",
}


@dataclass(frozen=True)
class Substitute(Wrapper):
    task_model: Model
    output_shape: tuple[int, ...]
    """Of one example, as the task's loss takes it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "gives_logits", self.task_model.gives_logits)
        # A loss of the user's may count padded rows.
        is_masked = self.task_model.stackable or self.task_model.own_backend is None
        object.__setattr__(self, "stackable", self.inner.stackable and is_masked)

    def impurity(self) -> str | None:
        return self.inner.impurity() or self.task_model.impurity()

    def inputs(self, x: Tree) -> Tree:
        return _inputs_for(self.inner.own_backend, self.task_model, x)

    def outputs(self, outputs: Tree) -> Tree:
        if self.output_shape == () and isinstance(outputs, Regularized):
            return outputs._replace(outputs=self.outputs(outputs.outputs))
        return xp.reshape(outputs, [-1]) if self.output_shape == () else outputs

    def score(self, outputs: Tensor, y: Tensor, mask: Tensor) -> Score:
        return self.task_model.score(outputs, y, mask)

    def adapted_to(self, x: Tree, y: np.ndarray) -> Model:
        return self


def _inputs_for(framework: Backend | None, task_model: Model, x: Tree) -> Tree:
    x = task_model.inputs(x) if isinstance(task_model, Wrapper) else x
    if framework != "torch" or task_model.own_backend == "torch":
        return x
    return trees.map_leaves(_channels_first, x)


def _channels_first(x: Tensor) -> Tensor:
    return xp.permute_dims(x, [0, 3, 1, 2]) if len(x.shape) == 4 else x


class _Unscored(TorchModel):
    def score(self, outputs: Tensor, y: Tensor, mask: Tensor) -> Score:
        """The task's model scores, once the shapes are known to fit."""
        return Score(None, {})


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


def _outputs_of(model: Model, x: Tree) -> np.ndarray:
    weights = trees.map_leaves(xp.asarray, model.init(rng.generator(0, "weights")))
    return xp.to_numpy(model.apply(weights, x, xp.random.as_key(rng.key(0, "trial")), False))


def _bound(build: Callable[..., Any], x: Tree, outputs: int) -> Callable[[], Any]:
    """The function, with those of `input_shape` and `num_outputs` that it asks for."""
    offered = {
        "input_shape": trees.map_leaves(lambda p: tuple(p.shape[1:]), x),
        "num_outputs": outputs,
    }
    signature = inspect.signature(build)
    given = {name: value for name, value in offered.items() if name in signature.parameters}
    try:
        signature.bind(**given)
    except TypeError as error:
        raise FlagError(
            "model", f"can be given only input_shape and num_outputs, but it is {error}."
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
    build: Callable[..., Any], task_model: Model, x: Tree, y: np.ndarray, asked: Backend | None
) -> Model:
    """`x` and `y` are some of the task's rows, and `asked` is --backend."""
    x, y = sliced((x, y), 0, 3)
    framework = asked or likely_backend(build)
    try:
        return _on(framework, build, task_model, x, y)
    except _OtherBackend:
        other: Backend = "torch" if framework == "tensorflow" else "tensorflow"
        if asked:
            raise FlagError(
                "backend", f"is {asked}, but --model is for {backend.NAMES[other]}. Drop it."
            ) from None
        return _on(other, build, task_model, x, y)


def _on(
    framework: Backend, build: Callable[..., Any], task_model: Model, x: Tree, y: np.ndarray
) -> Model:
    if task_model.own_backend and task_model.own_backend != framework:
        raise FlagError(
            "model",
            f"is for {backend.NAMES[framework]}, but the task's own model, whose loss and metrics "
            f"stay, is for {backend.NAMES[task_model.own_backend]}.",
        )
    library = runtime.of(framework)
    with library.on("cpu:0"):
        task_model = task_model.adapted_to(x, y)
        expected = _outputs_of(task_model, library.placed(x)).shape[1:]
        inputs = _inputs_for(framework, task_model, library.placed(x))
        bound = _bound(build, inputs, expected[-1] if expected else 1)
        builder = functools.partial(_checked, bound, framework)
        wanted = (
            f"does not fit the task, which gives inputs of shape {shape_of(inputs)} and needs "
            f"outputs of shape {batch_shape(expected or (1,))}"
        )
        network: Model
        network = _Unscored(builder, "mse") if framework == "torch" else KerasModel(builder, "mse")
        try:
            network = network.adapted_to(trees.map_leaves(xp.to_numpy, inputs), y)
            found = _outputs_of(network, inputs)
        except Misfit as error:
            raise FlagError("model", f"{wanted}. It fails on them: {error.cause}") from error
        except InputError:
            raise
        except ValueError as error:
            raise FlagError("model", f"{wanted}. It fails on them: {cause_of(error)}") from error
    if found.shape not in ((len(y), *expected), (len(y), *(expected or (1,)))):
        gives = (
            shape_of(found) if found.shape[:1] == (len(y),) else f"{found.shape} for {len(y)} rows"
        )
        raise FlagError("model", f"{wanted}. It gives {gives}.")
    if (
        found.ndim > 1
        and found.shape[-1] > 1
        and found.min() >= 0
        and np.allclose(found.sum(-1), 1)
    ):
        raise FlagError(
            "model", "gives probabilities, but the loss takes logits. Drop its softmax."
        )
    return Substitute(network, task_model, expected)
