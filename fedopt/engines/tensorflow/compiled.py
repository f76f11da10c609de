"""A function traced once, and called with as little Python as possible."""

import contextlib
import contextvars
import functools
import importlib
from collections.abc import Callable, Iterator
from typing import Any

from fedopt.backend import Tree
from fedopt.engines.tensorflow import runtime
from fedopt.xp.dispatch import for_accelerator
from fedopt.xp.tensorflow import tf

_eager = importlib.import_module("tensorflow.python.eager.context")
_UNKEYED_OPS = ("Random", "TruncatedNormal", "Multinomial")

in_python = contextvars.ContextVar("in_python", default=False)
"""For --debug: what is compiled meanwhile is traced only for its shapes, and runs op by op."""


def specs_of(tree: Tree) -> Tree:
    """The shapes and types of a tree of tensors or arrays."""
    return tf.nest.map_structure(lambda leaf: tf.TensorSpec(leaf.shape, leaf.dtype), tree)


def stacked(specs: Tree) -> Tree:
    """Specs with a new first axis of any length."""
    return tf.nest.map_structure(lambda spec: tf.TensorSpec([None, *spec.shape], spec.dtype), specs)


def of_any_length(rows: Tree) -> Tree:
    """The specs of any number of rows like these."""
    return tf.nest.map_structure(
        lambda leaf: tf.TensorSpec([None, *leaf.shape[1:]], leaf.dtype), rows
    )


@functools.cache
def _serial_options(serialized_config: bytes) -> object:
    """For the executor that runs a CPU's ops in one order, with the least time between them.

    For a sum of large tensors, TensorFlow's memory optimizer brings in variables that this
    executor refuses. No public switch turns it off.
    """
    config = tf.compat.v1.ConfigProto.FromString(serialized_config)
    rewriting = config.graph_options.rewrite_options
    rewriting.memory_optimization = rewriting.NO_MEM_OPT
    return _eager.FunctionCallOptions("SINGLE_THREADED_EXECUTOR", config)


@contextlib.contextmanager
def _serially(is_serial: bool) -> Iterator[None]:
    context = _eager.context()
    earlier = context.function_call_options
    if is_serial:
        context.function_call_options = _serial_options(earlier.config_proto_serialized)
    try:
        yield
    finally:
        context.function_call_options = earlier


class Compiled:
    """`function` as one graph, for arguments that fit `specs`.

    There is no AutoGraph, so an exception in a user's code reaches them as it was raised.
    """

    def __init__(self, function: Callable[..., Tree], *specs: Tree) -> None:
        def on_leaves(*leaves: Tree) -> Tree:
            return function(*tf.nest.pack_sequence_as(specs, leaves))

        self._function, self._in_python = function, in_python.get()
        self._specs = specs
        self._inputs = tf.nest.flatten(specs)
        self._is_serial = runtime.has_our_threads() and not for_accelerator.get()
        with _serially(self._is_serial):
            traced = tf.function(on_leaves, autograph=False)
            try:
                self._graph = traced.get_concrete_function(*self._inputs)
            except tf.errors.OperatorNotAllowedInGraphError as error:
                error.add_note(
                    "fedopt traces a round once, so Python cannot branch or loop on a tensor. "
                    "Use xp.where, trees.choose, xp.cond or xp.loop."
                )
                raise
        self.output_specs = specs_of(self._graph.structured_outputs)

    def _nodes(self) -> list[Any]:
        definition = self._graph.graph.as_graph_def()
        bodies = [definition.node, *(inner.node_def for inner in definition.library.function)]
        return [node for body in bodies for node in body]

    def draws_without_key(self) -> bool:
        return any(node.op.startswith(_UNKEYED_OPS) for node in self._nodes())

    def constants(self) -> list[bytes]:
        """The values that Python gave it while it was traced."""
        tensors = (node.attr["value"].tensor for node in self._nodes() if node.op == "Const")
        return sorted(
            t.SerializeToString() for t in tensors if t.dtype != tf.string.as_datatype_enum
        )

    def __call__(self, *arguments: Tree) -> Tree:
        leaves = [
            leaf if isinstance(leaf, tf.Tensor) else tf.convert_to_tensor(leaf, spec.dtype)
            for leaf, spec in zip(tf.nest.flatten(arguments), self._inputs, strict=True)
        ]
        # Inside another graph, its ops are quicker in place than behind a call.
        if self._in_python or not tf.executing_eagerly() or tf.config.functions_run_eagerly():
            return self._function(*tf.nest.pack_sequence_as(self._specs, leaves))
        with _serially(self._is_serial):
            # The public call matches its arguments anew each time, which takes longer than
            # training a small client does.
            if hasattr(self._graph, "_call_flat"):
                return self._graph._call_flat(leaves, self._graph.captured_inputs)
            return self._graph(*leaves)
