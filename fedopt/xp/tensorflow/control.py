import contextlib
from collections.abc import Callable

from fedopt import nest
from fedopt.backend import Params, Tensor, Tree
from fedopt.errors import FlagError
from fedopt.xp.tensorflow import tf
from fedopt.xp.tensorflow.random import fold_in

scope = tf.compat.v1.get_default_graph


def when(
    condition: Tensor, change: Callable[[Tree], Tree], tree: Tree, shapes: Tree = None
) -> Tree:
    """A loop of at most one turn, because `tf.cond` hands its branch to another thread."""
    invariants = None if shapes is None else (tf.TensorShape([]), shapes)
    start = (condition, tree)
    return tf.while_loop(lambda due, _: due, lambda _, t: (False, change(t)), start, invariants)[1]


def cond(condition: Tensor, if_true: Callable[[], Tree], if_false: Callable[[], Tree]) -> Tree:
    return tf.cond(condition, if_true, if_false)


def _shaped_like(new: Tensor, old: Tensor) -> Tensor:
    new = tf.convert_to_tensor(new)
    return new if new.shape.is_fully_defined() else tf.ensure_shape(new, old.shape)


def loop(turns: Tensor, body: Callable[[Tensor, Tree], Tree], state: Tree) -> Tree:
    def turn(i: Tensor, before: Tree) -> tuple:
        return i + 1, nest.map_leaves(_shaped_like, body(i, before), before)

    return tf.while_loop(lambda i, _: i < turns, turn, (tf.constant(0), state))[1]


def fold_batches(
    body: Callable[[Tensor, Tree, Tree], Tree],
    state: Tree,
    rows: Tree,
    size: Tensor,
    epoch: Tensor = None,
) -> Tree:
    total = tf.shape(nest.leaves(rows)[0])[0]

    # A small model's step is mostly the cost of its ops, and this slicing takes the fewest.
    def turn(i: Tensor, start: Tensor, before: Tree) -> tuple:
        stop = start + size
        if epoch is not None:
            stop = tf.minimum(stop, (start // epoch + 1) * epoch)
        batch = nest.map_leaves(lambda part: tf.strided_slice(part, start, stop), rows)
        return i + 1, stop, body(i, batch, before)

    if epoch is None:
        batches = (total - 1) // size + 1
    else:
        batches = total // epoch * ((epoch - 1) // size + 1) + (total % epoch - 1) // size + 1
    return tf.while_loop(lambda i, *_: i < batches, turn, (0, tf.constant([0]), state))[2]


def map_rows(function: Callable[[Tree, Tensor], Tree], rows: Tree, key: Tensor) -> Tree:
    def of_one(numbered: Tree) -> Tree:
        number, row = numbered
        return function(nest.map_leaves(lambda part: part[None], row), fold_in(key, number))

    numbers = tf.range(tf.shape(nest.leaves(rows)[0])[0])
    return tf.vectorized_map(of_one, (numbers, rows), warn=False)


def gradient(function: Callable[[Params], tuple[Tensor, Tree]], params: Params) -> Tree:
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(params)
        loss, more = function(params)
    grads = tape.gradient(loss, params, unconnected_gradients="zero")
    grads = {name: tf.convert_to_tensor(grad) for name, grad in grads.items()}
    # Differentiation can lose static shapes, and the step loop needs them.
    for name, grad in grads.items():
        grad.set_shape(params[name].shape)
    return grads, more


def bfloat16() -> contextlib.AbstractContextManager:
    raise FlagError("precision", "is bfloat16, which only --backend=torch offers. Drop it.")


def on_many() -> None:
    return None
