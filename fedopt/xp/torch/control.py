import contextlib
import contextvars
from collections.abc import Callable
from types import ModuleType

from fedopt import nest
from fedopt.backend import Params, Tensor, Tree
from fedopt.xp.dispatch import setting
from fedopt.xp.torch import device, flat, torch
from fedopt.xp.torch.random import StepKey, step_key

is_stacked = contextvars.ContextVar("is_stacked", default=False)
"""True inside `torch.func.vmap`, where only the slower `torch.func.grad` can differentiate."""
real_rows: contextvars.ContextVar[Tensor] = contextvars.ContextVar("real_rows", default=None)
"""In a stacked step, the batch's mask, for layers that take a mean over its rows."""
# PyTorch has no scopes, but a rule that breaks them would fail on TensorFlow.
_depth = contextvars.ContextVar("depth", default=0)
scope = _depth.get


class DispatchMode(torch.utils._python_dispatch.TorchDispatchMode):
    """Sees each op that this thread runs."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Else the first op loads PyTorch's compiler, which takes seconds.
        return False


def _nested() -> contextlib.AbstractContextManager[None]:
    return setting(_depth, _depth.get() + 1)


def when(
    condition: Tensor, change: Callable[[Tree], Tree], tree: Tree, shapes: Tree = None
) -> Tree:
    return cond(condition, lambda: change(tree), lambda: tree)


def cond(condition: Tensor, if_true: Callable[[], Tree], if_false: Callable[[], Tree]) -> Tree:
    with _nested():
        return if_true() if condition else if_false()


def loop(turns: Tensor, body: Callable[[Tensor, Tree], Tree], state: Tree) -> Tree:
    with _nested():
        for i in range(int(turns)):
            state = body(i, state)
    return state


def fold_batches(
    body: Callable[[Tensor, Tree, Tree], Tree],
    state: Tree,
    rows: Tree,
    size: Tensor,
    epoch: Tensor = None,
) -> Tree:
    total = nest.leaves(rows)[0].shape[0]
    length = max(total, 1) if epoch is None else int(epoch)
    epochs = [min(length, total - start) for start in range(0, total, length)]
    sizes = [min(size, count - start) for count in epochs for start in range(0, count, size)]
    pieces = nest.map_leaves(lambda part: iter(part.split(sizes or size)), rows)
    for i in range(len(sizes)):
        state = body(i, nest.map_leaves(next, pieces), state)
    return state


def map_rows(function: Callable[[Tree, Tensor], Tree], rows: Tree, key: Tensor) -> Tree:
    def of_one(row: Tree, words: Tensor) -> Tree:
        return function(
            nest.map_leaves(lambda part: part[None], row), StepKey(None, words.unbind())
        )

    words = [step_key(key, number).words for number in range(len(nest.leaves(rows)[0]))]
    with setting(is_stacked, True):
        return torch.func.vmap(of_one)(
            rows, torch.tensor(words, dtype=torch.int32, device=device())
        )


def _unused(param: Tensor) -> Tensor:
    """Marked, as `torch.optim` leaves a parameter without a gradient alone."""
    zeros = torch.zeros_like(param)
    zeros.is_unused = True
    return zeros


def gradient(function: Callable[[Params], tuple[Tensor, Tree]], params: Params) -> Tree:
    if is_stacked.get():
        return torch.func.grad(function, has_aux=True)(params)
    watched = {name: param.detach().requires_grad_() for name, param in params.items()}
    with torch.enable_grad():
        loss, more = function(watched)
    if loss.requires_grad:
        grads = torch.autograd.grad(loss, list(watched.values()), allow_unused=True)
    else:
        grads = [None] * len(watched)
    by_name = {
        name: _unused(param) if grad is None else grad.to_dense()
        for (name, param), grad in zip(params.items(), grads, strict=True)
    }
    return by_name, nest.map_leaves(torch.Tensor.detach, more)


def bfloat16() -> contextlib.AbstractContextManager:
    # Its cache of rounded weights would outlive the step that they belong to.
    return torch.autocast(device().type, torch.bfloat16, cache_enabled=False)


def on_many() -> ModuleType | None:
    return None if is_stacked.get() else flat
