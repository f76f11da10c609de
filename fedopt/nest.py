"""The structure of trees: leaves nested in mappings, tuples and lists.

As in `tf.nest`, a list pairs with a tuple, and None is a leaf. optree refuses that pairing, and
dm-tree takes 2.7 times as long over a small tree, which every step of a client would pay.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from fedopt.backend import Tree


def _children(tree: Tree) -> Mapping[Any, Tree] | None:
    if isinstance(tree, Mapping):
        return tree
    if isinstance(tree, tuple | list):
        return dict(zip(getattr(tree, "_fields", range(len(tree))), tree, strict=True))
    return None


def _sequence_like(template: tuple | list, items: Iterable[Tree]) -> Tree:
    kind = type(template)
    return getattr(kind, "_make", kind)(items)


def _outline(tree: Tree) -> str:
    if isinstance(tree, Mapping):
        return f"a dict of {sorted(tree)}"
    return f"a sequence of {len(tree)}" if isinstance(tree, tuple | list) else "one value"


def _unlike(first: Tree, second: Tree) -> ValueError:
    return ValueError(f"The trees differ: {_outline(first)} stands against {_outline(second)}.")


def map_leaves(function: Callable[..., Any], first: Tree, *others: Tree) -> Tree:
    """A tree like `first`, of `function` applied to the leaves that stand in the same place."""
    if isinstance(first, tuple | list):
        for other in others:
            if not isinstance(other, tuple | list) or len(other) != len(first):
                raise _unlike(first, other)
        groups = zip(first, *others, strict=True)
        return _sequence_like(first, [map_leaves(function, *group) for group in groups])
    if isinstance(first, Mapping):
        for other in others:
            if not isinstance(other, Mapping) or other.keys() != first.keys():
                raise _unlike(first, other)
        return {
            name: map_leaves(function, child, *[other[name] for other in others])
            for name, child in first.items()
        }
    return function(first, *others)


def leaves(tree: Tree) -> list[Any]:
    """Every leaf. A mapping's come in the order of its sorted keys."""
    if isinstance(tree, tuple | list):
        return [leaf for child in tree for leaf in leaves(child)]
    if isinstance(tree, Mapping):
        return [leaf for name in sorted(tree) for leaf in leaves(tree[name])]
    return [tree]


def named_leaves(tree: Tree, path: str) -> Iterator[tuple[str, Any]]:
    """Each leaf with its path, such as `optimizer/slots/dense/bias/m`."""
    children = _children(tree)
    if children is None:
        yield path, tree
    else:
        for name, child in children.items():
            yield from named_leaves(child, f"{path}/{name}")


def fill(template: Tree, path: str, read: Callable[[str], Any]) -> Tree:
    """A tree shaped like `template`, whose leaves are read by their paths."""
    children = _children(template)
    if children is None:
        return read(path)
    filled = {name: fill(child, f"{path}/{name}", read) for name, child in children.items()}
    return filled if isinstance(template, Mapping) else _sequence_like(template, filled.values())


def in_order(tree: Tree, template: Tree = None) -> list[Any]:
    """Every leaf, in the order in which `like` takes them for the template, or for the tree."""
    found: list[Any] = []
    map_leaves(lambda _, leaf: found.append(leaf), tree if template is None else template, tree)
    return found


def like(template: Tree, leaves: Iterable[Any]) -> Tree:
    remaining = iter(leaves)
    return map_leaves(lambda _: next(remaining), template)
