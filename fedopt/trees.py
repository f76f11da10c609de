"""Arithmetic on trees of tensors."""

from collections.abc import Callable
from types import ModuleType

from fedopt import xp
from fedopt.backend import Tensor, Tree
from fedopt.nest import fill, in_order, leaves, like, map_leaves, named_leaves
from fedopt.xp.dispatch import for_accelerator

__all__ = [
    "add",
    "choose",
    "fill",
    "is_finite",
    "leaves",
    "map_leaves",
    "named_leaves",
    "norm",
    "scale",
    "select",
    "subtract",
    "when",
    "zeros_like",
]


def fusing(*trees: Tree) -> ModuleType | None:
    """The framework's functions on many tensors, where it pays to treat these leaves at once."""
    if not for_accelerator.get() or (flat := xp.control.on_many()) is None:
        return None
    return flat if all(flat.takes(leaves(tree)) for tree in trees) else None


def add(first: Tree, second: Tree) -> Tree:
    if flat := fusing(first, second):
        return like(first, flat.add(in_order(first), in_order(second, first)))
    return map_leaves(xp.add, first, second)


def subtract(first: Tree, second: Tree) -> Tree:
    if flat := fusing(first, second):
        return like(first, flat.subtract(in_order(first), in_order(second, first)))
    return map_leaves(xp.subtract, first, second)


def scale(tree: Tree, factor: Tensor) -> Tree:
    if flat := fusing(tree):
        return like(tree, flat.scale(in_order(tree), factor))
    return map_leaves(lambda leaf: leaf * factor, tree)


def zeros_like(tree: Tree) -> Tree:
    if flat := fusing(tree):
        return like(tree, flat.zeros_like(in_order(tree)))
    return map_leaves(lambda leaf: xp.zeros(leaf.shape, leaf.dtype), tree)


def when(
    condition: Tensor, change: Callable[[Tree], Tree], tree: Tree, shapes: Tree = None
) -> Tree:
    """`change(tree)` if the condition holds, else `tree`: see `xp.when`."""
    return xp.when(condition, change, tree, shapes)


def select(condition: Tensor, if_true: Tree, if_false: Tree) -> Tree:
    """One tree or the other, by a scalar condition."""
    return xp.when(condition, lambda _: if_true, if_false)


def choose(condition: Tensor, if_true: Tree, if_false: Tree) -> Tree:
    """Like `select`, but without a branch, so that clients can stack and a GPU need not wait."""
    return map_leaves(lambda a, b: xp.where(condition, a, b), if_true, if_false)


def norm(tree: Tree) -> Tensor:
    """The L2 norm of all leaves together."""
    if flat := fusing(tree):
        return flat.norms(leaves(tree), 2).norm()
    squares = [xp.sum(xp.square(leaf)) for leaf in leaves(tree)]
    return xp.sqrt(sum(squares)) if squares else xp.zeros([])


def _total(leaf: Tensor) -> Tensor:
    # In half precision, a sum of finite numbers soon overflows.
    wide = leaf if xp.itemsize(leaf) >= 4 else xp.astype(leaf, xp.float32)
    return xp.astype(xp.sum(wide), xp.float64)


def is_finite(tree: Tree) -> Tensor:
    """Whether all leaves are finite. A sum finds that in one quick pass: NaN and inf spread."""
    floating = [leaf for leaf in leaves(tree) if xp.is_floating(leaf)]
    if (flat := fusing(floating)) and all(xp.itemsize(leaf) >= 4 for leaf in floating):
        return xp.isfinite(_total(flat.norms(floating, 1)))
    totals = [_total(leaf) for leaf in floating]
    return xp.isfinite(sum(totals, xp.zeros([], xp.float64)))
