"""Runs a module on a few rows, for what its structure does not tell.

Nothing that a result depends on is taken from here alone. A draw that these rows miss is still
seeded, by the engine.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from fedopt import nest
from fedopt.backend import Params, Tensor, Tree
from fedopt.engines.seeding import seeded
from fedopt.engines.torch import draws, runtime
from fedopt.engines.torch.draws import NotingDraws
from fedopt.errors import InputError, cause_of
from fedopt.interop.checks import ShapeError, shape_of
from fedopt.interop.torch import building
from fedopt.interop.torch.module import FunctionalModule, ModuleProperties, named_weights
from fedopt.rounds.rows import first_rows
from fedopt.xp.torch import device, torch

_ROWS = 3
_REARRANGING = (
    *("View", "UnsafeView", "Reshape", "Squeeze", "Unsqueeze", "Permute", "Transpose"),
    *("Select", "Slice", "Clone", "ToCopy", "Clamp"),
)


def few_rows(x: Tree, y: np.ndarray) -> tuple[Tree, Tensor]:
    return runtime.placed(first_rows((x, y), _ROWS))


def properties_of(module: Any, x: Tree, known: ModuleProperties) -> ModuleProperties:
    with draws.globally_seeded(0), seeded(0):
        try:
            return _observed(module, x, known)
        except InputError:
            raise
        except (RuntimeError, ValueError, TypeError, IndexError, KeyError, AssertionError) as error:
            raise ShapeError(shape_of(x), cause_of(error)) from error


def _detached(module: Any, copy: bool = False) -> Params:
    weights, _ = named_weights(module)
    return {name: tensor.detach().to(device(), copy=copy) for name, tensor in weights.items()}


def _observed(module: Any, x: Tree, known: ModuleProperties) -> ModuleProperties:
    nowhere: frozenset[str] = frozenset()
    by_keywords = building.takes_keywords(module, x)
    properties = dataclasses.replace(
        known, draws=nowhere, draws_in_evaluation=nowhere, by_keywords=by_keywords
    )
    functional = FunctionalModule(module, properties)
    own, weights = functional.fresh_copy(), _detached(module, copy=known.changes_itself)
    called: list[tuple[str, list[Any]]] = []
    for name, layer in own.module.named_modules():
        if _is_last_with_weights(layer) and not isinstance(layer, torch.jit.ScriptModule):
            layer.register_forward_hook(functools.partial(_note_layer, called, name))
    trained = [name for name in weights if name not in functional.frozen + functional.statistics]
    if not trained:
        raise InputError("Every weight of the module is frozen: there is none to train.")
    watched = {name: weights[name].detach().requires_grad_() for name in trained}
    with torch.enable_grad():
        with NotingDraws() as in_training:
            outputs, moved = functional.call_copy(own, weights | watched, x, 0, True)
        outputs = _as_one(outputs)
        _check_copy_is_whole(module, outputs)
        head = _head(module, outputs, *called[-1]) if called else None
        _check_backward(outputs, watched)
        last_operator = _last_operator(outputs)
    with NotingDraws() as in_evaluation:
        outputs, _ = functional.call(weights | moved, x, 0, False)
    return dataclasses.replace(
        properties,
        draws=frozenset(in_training.places),
        draws_in_evaluation=frozenset(in_evaluation.places),
        head=head,
        last_operator=last_operator,
        outputs=outputs,
    )


def _as_one(outputs: Any) -> Tensor:
    """A tensor that depends on all of several outputs."""
    if torch.is_tensor(outputs):
        return outputs
    parts: list[Tensor] = []
    building.on_tensors(parts.append, outputs)
    return sum(
        (part.sum() for part in parts if part.requires_grad), torch.zeros((), device=device())
    )


def _is_last_with_weights(layer: Any) -> bool:
    """Whether it has weights, and holds no other layer that has, but for their parametrizations."""
    inner = [child for name, child in layer.named_children() if name != "parametrizations"]
    has_weights = [next(each.parameters(), None) is not None for each in (layer, *inner)]
    return has_weights[0] and not any(has_weights[1:])


def _note_layer(called: list, name: str, layer: Any, inputs: Tree, outputs: Tree) -> None:
    if "parametrizations" not in name.split("."):
        called.append((name, [getattr(leaf, "grad_fn", None) for leaf in nest.leaves(outputs)]))


def _weights_behind(outputs: Tensor, stops: Iterable[Any] = ()) -> list[Tensor]:
    """Those that the backward pass reaches, without passing through these of its nodes."""
    seen, ahead, found = {None, *stops}, [outputs.grad_fn], []
    while ahead:
        if (node := ahead.pop()) not in seen:
            seen.add(node)
            ahead += [earlier for earlier, _ in node.next_functions]
            found += [node.variable] if hasattr(node, "variable") else []
    return found


def _head(module: Any, outputs: Tensor, name: str, results: list[Any]) -> str | None:
    """Not if other weights act after this layer or beside it, or if it only scales, as norms do."""
    has_matrix = any(weight.ndim > 1 for weight in module.get_submodule(name).parameters())
    return name if has_matrix and not _weights_behind(outputs, results) else None


def _last_operator(outputs: Tensor) -> str | None:
    node = outputs.grad_fn
    while node is not None and node.name().startswith(_REARRANGING):
        node = node.next_functions[0][0]
    name = node.name().partition("Backward")[0].lower() if node is not None else None
    return name if name in ("sigmoid", "softmax") else None


def _check_copy_is_whole(original: Any, outputs: Tensor) -> None:
    names = {id(weight): name for name, weight in original.named_parameters()}
    for weight in _weights_behind(outputs):
        if id(weight) in names:
            raise InputError(
                f"A copy of the module still uses the original's `{names[id(weight)]}`, as through "
                "a lambda that holds `self`, so no client would train it. Use a method instead."
            )


def _check_backward(outputs: Tensor, watched: Params) -> None:
    if not outputs.requires_grad:
        raise InputError("The module's outputs have no gradient for any weight that is trained.")
    with NotingDraws() as in_backward:
        torch.autograd.grad(outputs.sum(), list(watched.values()), allow_unused=True)
    if in_backward.places:
        raise InputError(
            "The module draws at random in its backward pass, as activation checkpointing does "
            "with dropout, and would draw other numbers than it did going forward. Drop either."
        )


def takes_channels_last(module: Any, x: Tree, properties: ModuleProperties) -> bool:
    """Not if it views a convolution's output in another shape."""
    if not any(isinstance(layer, torch.nn.Conv2d) for layer in module.modules()):
        return False
    trial = dataclasses.replace(properties, channels_last=True)
    functional = FunctionalModule(module, trial)
    try:
        for training in (True, False):
            functional.call(_detached(module), x, 0, training)
    except RuntimeError:
        return False
    return True


@contextlib.contextmanager
def fitting(outputs: Tensor, y: Tensor) -> Iterator[None]:
    """Around the first use of the loss and metrics."""
    try:
        yield
    except InputError:
        raise
    except (RuntimeError, ValueError, IndexError) as error:
        raise InputError(
            f"The module's outputs, of shape {shape_of(outputs)}, do not fit the loss and "
            f"metrics for targets of shape {shape_of(y)}: {cause_of(error)}"
        ) from error
