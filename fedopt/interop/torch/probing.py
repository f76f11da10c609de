"""Finds out what a module does, by running it on a few rows."""

import dataclasses
import functools
from typing import Any

import numpy as np

from fedopt import xp
from fedopt.backend import Params, Tensor, Tree
from fedopt.engines.torch import runtime
from fedopt.errors import InputError
from fedopt.interop.misfit import Misfit, cause_of, shape_of
from fedopt.interop.torch import building
from fedopt.interop.torch.draws import NotingDraws
from fedopt.interop.torch.module import FunctionalModule, Habits, named_weights
from fedopt.models.base import Model
from fedopt.rounds.rows import row_of
from fedopt.xp.torch import torch

_ROWS = 3


def few_rows(x: Tree, y: np.ndarray) -> tuple[Tree, Tensor]:
    with runtime.on("cpu:0"):
        return runtime.placed(row_of((x, y), np.arange(_ROWS) % len(y)))


def habits_of(module: Any, x: Tree) -> Habits:
    with runtime.on("cpu:0"), torch.random.fork_rng(devices=[]):
        try:
            habits = _observed(module, x)
        except InputError:
            raise
        except (RuntimeError, ValueError, TypeError, IndexError, KeyError, AssertionError) as error:
            raise Misfit(shape_of(x), cause_of(error)) from error
        return dataclasses.replace(habits, channels_last=_takes_channels_last(module, x, habits))


def _detached(module: Any) -> Params:
    return {name: tensor.detach().cpu() for name, tensor in named_weights(module)[0].items()}


def _observed(module: Any, x: Tree) -> Habits:
    buffers, by_keywords = Habits.assumed_of(module).statistics, building.takes_keywords(module, x)
    functional = FunctionalModule(module, Habits(buffers, by_keywords=by_keywords))
    called: list[str] = []
    for name, layer in functional.own_copy().module.named_modules():
        if next(layer.parameters(recurse=False), None) is not None:
            layer.register_forward_hook(functools.partial(_note_layer, called, name, module))
    weights = _detached(module)
    trained = [name for name in weights if name not in (*functional.frozen, *buffers)]
    if not trained:
        raise InputError("Every weight of the module is frozen: there is none to train.")
    watched = {name: weights[name].detach().requires_grad_() for name in trained}
    with torch.enable_grad():
        with NotingDraws() as in_training:
            outputs, moved = functional.call(weights | watched, x, None, True)
        _check_backward(outputs, watched)
    statistics = tuple(name for name in buffers if not _same(moved[name], weights[name]))
    with NotingDraws() as in_evaluation:
        outputs, _ = functional.call(weights | moved, x, None, False)
    return Habits(
        statistics=statistics,
        draws=frozenset(in_training.places),
        draws_in_evaluation=frozenset(in_evaluation.places),
        by_keywords=by_keywords,
        head=called[-1] if called else None,
        outputs=outputs,
    )


def _note_layer(called: list[str], name: str, module: Any, *_: Any) -> None:
    """A layer that holds others, and a weight of its own, ends after them but is no last layer."""
    inner = module.get_submodule(name).children()
    if not any(next(child.parameters(), None) is not None for child in inner):
        called.append(name)


def _same(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and bool(torch.isclose(first, second, 0, 0, True).all())


def _check_backward(outputs: Tensor, watched: Params) -> None:
    if not outputs.requires_grad:
        raise InputError("The module's outputs do not depend on any weight that is trained.")
    with NotingDraws() as in_backward:
        torch.autograd.grad(outputs.sum(), list(watched.values()), allow_unused=True)
    if in_backward.places:
        raise InputError(
            "The module draws at random in its backward pass, as activation checkpointing does "
            "with dropout, and would draw other numbers than it did going forward. Drop either."
        )


def _takes_channels_last(module: Any, x: Tree, habits: Habits) -> bool:
    """Not if it views a convolution's output in another shape."""
    if not any(isinstance(layer, torch.nn.Conv2d) for layer in module.modules()):
        return False
    trial = dataclasses.replace(habits, channels_last=True)
    functional = FunctionalModule(module, trial)
    try:
        for training in (True, False):
            functional.call(_detached(module), x, 0, training)
    except RuntimeError:
        return False
    return True


def check_fit(model: Model, outputs: Tensor, y: Tensor) -> None:
    with runtime.on("cpu:0"):
        try:
            model.score(outputs, y, xp.ones([len(y)]))
        except InputError:
            raise
        except (RuntimeError, ValueError, IndexError) as error:
            raise InputError(
                f"The module's outputs, of shape {shape_of(outputs)}, do not fit the loss and "
                f"metrics for targets of shape {shape_of(y)}: {cause_of(error)}"
            ) from error
