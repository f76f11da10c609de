"""Keeps a pure optimizer's state in `tf.Variable`s, for whichever variables it is shown."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from fedopt import trees
from fedopt.backend import Params, Tensor, Tree, tf
from fedopt.errors import InputError
from fedopt.optimizer_utils.saving import SavedState

Init = Callable[[Params], Tree]


def _leaves(tree: Tree) -> dict[str, Any]:
    return dict(trees.named_leaves(tree, ""))


class VariableState:
    """One variable for each leaf of the state, known by its path.

    A parameter's name is in the paths of its own state. So a step on some of the parameters
    touches only their leaves and the shared ones, whatever the optimizer.
    """

    def __init__(self, init: Init) -> None:
        self.variables: dict[str, Any] = {}
        """The user's, by name."""
        self._init = init
        self._leaves: dict[str, Any] = {}
        self._layouts: dict[tuple[str, ...], Tree] = {}
        self._waiting: SavedState | None = None
        """A state that was loaded before its variables were known."""

    def names_by_id(self) -> dict[int, str]:
        return {id(variable): name for name, variable in self.variables.items()}

    def add(self, variables: Iterable[Any]) -> bool:
        """Makes state for those that have none yet, and says whether there were any."""
        named = self.names_by_id()
        new = {id(one): one for one in variables if id(one) not in named}
        if not new:
            return False
        known = dict(self.variables)
        for variable in new.values():
            known[_free_name(variable, known)] = variable
        with tf.init_scope():
            kept = self._leaves
            if self._waiting:
                kept = _translate(self._waiting, self._init, known)
            self._lay_out(self._init, known, kept)
        self._waiting = None
        return True

    def change_rule(self, init: Init) -> None:
        """Follows a new rule, keeping the leaves that it shares with the old one."""
        self._lay_out(init, self.variables, self._leaves)

    def restore(self, init: Init, snapshot: SavedState) -> None:
        has_both = self.variables and snapshot.shapes
        kept = _translate(snapshot, init, self.variables) if has_both else {}
        self._lay_out(init, self.variables, kept)
        self._waiting = snapshot if snapshot.shapes and not self.variables else None

    def restart(self) -> None:
        self._waiting = None
        if self.variables:
            self.write(self._init(_values(self.variables)))

    def _lay_out(self, init: Init, variables: dict[str, Any], kept: Mapping[str, Any]) -> None:
        """Gives each leaf its value in `kept` if that fits, and its initial value otherwise."""
        leaves = {}
        for path, initial in _leaves(init(_values(variables)) if variables else ()).items():
            value = initial = tf.convert_to_tensor(initial)
            if _fits(kept.get(path), initial):
                value = kept[path]
            # Traced graphs hold on to a variable, so it is reused wherever it can be.
            leaf: Any = self._leaves.get(path)
            if not _fits(leaf, initial):
                leaf = tf.Variable(value, trainable=False)
            elif leaf is not value:
                leaf.assign(value)
            leaves[path] = leaf
        self._init, self.variables, self._leaves, self._layouts = init, variables, leaves, {}

    def read(self, names: Collection[str]) -> Tree:
        """The state, as if there were only the parameters of these names."""
        if (key := tuple(names)) not in self._layouts:
            with tf.init_scope():
                initial = self._init(_values({name: self.variables[name] for name in names}))
            self._layouts[key] = trees.fill(initial, "", lambda path: path)
        return trees.map_leaves(lambda path: self._leaves[path].read_value(), self._layouts[key])

    def write(self, state: Tree) -> None:
        for path, value in _leaves(state).items():
            self._leaves[path].assign(value)

    def count(self, name: str) -> int:
        """A whole number at the top of the state; 0 if there is none."""
        return int((self._waiting.arrays if self._waiting else self._leaves).get(f"/{name}", 0))

    def snapshot(self) -> SavedState:
        arrays = {path: leaf.numpy() for path, leaf in self._leaves.items()}
        return self._waiting or SavedState(_shapes(self.variables), arrays)


def _free_name(variable: Any, taken: Collection[str]) -> str:
    """Keras 3's path or TensorFlow's name; with `:1`, `:2` and so on for namesakes."""
    if not hasattr(variable, "assign"):
        raise InputError(f"Only variables can be trained, not a {type(variable).__name__}.")
    name = bare = getattr(variable, "path", None) or variable.name.removesuffix(":0")
    number = 0
    while name in taken:
        number += 1
        name = f"{bare}:{number}"
    return name


def _values(variables: Mapping[str, Any]) -> Params:
    values = {}
    for name, variable in variables.items():
        with contextlib.suppress(tf.errors.FailedPreconditionError, tf.errors.NotFoundError):
            values[name] = tf.convert_to_tensor(variable)
        # A variable that the current trace made cannot be read yet, or reads as empty.
        if name not in values or values[name].shape != tuple(variable.shape):
            raise InputError(
                f"{name} has no value yet. Make the variables before the first call of the "
                "tf.function that trains them."
            )
    return values


def _shapes(variables: Mapping[str, Any]) -> dict[str, list[int]]:
    return {name: list(variable.shape) for name, variable in variables.items()}


def _fits(value: Any, like: Tensor) -> bool:
    return value is not None and like.shape == value.shape and like.dtype == value.dtype


def _translate(snapshot: SavedState, init: Init, variables: Mapping[str, Any]) -> dict[str, Any]:
    """A snapshot's arrays, by the paths that they have for these variables."""
    saved, shapes = snapshot.shapes, _shapes(variables)
    if all(shapes.get(name) == shape for name, shape in saved.items()):
        ours = list(saved)
    elif list(saved.values()) == list(shapes.values()):
        # Keras numbers its layers anew for each copy of a model, so fall back on their order.
        ours = list(shapes)
    else:
        name = next(name for name in saved if shapes.get(name) != saved[name])
        raise InputError(
            f"The loaded state is for {len(saved)} variables, among them {name} of shape "
            f"{saved[name]}, which these {len(shapes)} lack. Give build() all of the model's "
            "variables first, or call restart() to drop that state."
        )
    values = _values({name: variables[name] for name in ours})
    here = _leaves(init(values))
    there = _leaves(init(dict(zip(saved, values.values(), strict=True))))
    arrays = {}
    for (path, initial), saved_path in zip(here.items(), there, strict=True):
        arrays[path] = snapshot.arrays.get(saved_path)
        if not _fits(arrays[path], tf.convert_to_tensor(initial)):
            raise InputError(
                f"The loaded state has no {saved_path[1:]} of the shape and type that are needed "
                "now. Use the variables and settings that it was saved with, or call restart()."
            )
    return arrays
