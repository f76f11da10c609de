"""Branches, loops and differentiation.

TensorFlow traces a round into a graph, so Python's `if` and `while` cannot look at a tensor.
"""

import contextlib
from collections.abc import Callable
from types import ModuleType

from fedopt.backend import Params, Tensor, Tree
from fedopt.xp.dispatch import dispatched


@dispatched
def when(
    condition: Tensor, change: Callable[[Tree], Tree], tree: Tree, shapes: Tree = None
) -> Tree:
    """`change(tree)` if the condition holds, else `tree`. Give `shapes` if the two differ in them.

    On a GPU it waits for the device, so within a client's steps prefer `where`.
    """


@dispatched
def cond(condition: Tensor, if_true: Callable[[], Tree], if_false: Callable[[], Tree]) -> Tree:
    """The result of one function or the other. Only that one runs."""


@dispatched
def loop(turns: Tensor, body: Callable[[Tensor, Tree], Tree], state: Tree) -> Tree:
    """Repeats `state = body(i, state)` for i from 0 to `turns` − 1. The state keeps its shapes."""


@dispatched
def fold_batches(
    body: Callable[[Tensor, Tree, Tree], Tree],
    state: Tree,
    rows: Tree,
    size: Tensor,
    epoch: Tensor = None,
) -> Tree:
    """Repeats `state = body(i, batch, state)` for each `size` rows of a tree of tensors.

    With `epoch`, a batch also ends at each multiple of that many rows.
    """


@dispatched
def map_rows(function: Callable[[Tree, Tensor], Tree], rows: Tree, key: Tensor) -> Tree:
    """`function(row, key)` for all rows at once, stacked. Each gets a batch of one, and a key."""


@dispatched
def gradient(function: Callable[[Params], tuple[Tensor, Tree]], params: Params) -> Tree:
    """For a function that returns a scalar and a tree of tensors: the gradient, and that tree."""


@dispatched
def scope() -> object:
    """A value that differs inside a loop or branch, whose tensors cannot be used outside it."""


@dispatched
def bfloat16() -> contextlib.AbstractContextManager:
    """While entered, matmuls and convolutions round their inputs to bfloat16."""


@dispatched
def on_many() -> ModuleType | None:
    """For `trees`: functions that treat many tensors in one operation, unless a compiler does."""
