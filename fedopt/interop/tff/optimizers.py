"""Optimizers and schedules in the shapes that `tff.learning` takes."""

import collections
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fedopt import trees
from fedopt.backend import Params, Tensor, Tree, tf
from fedopt.engines.tff import library
from fedopt.errors import InputError, SettingError
from fedopt.optimizers.base import Optimizer, registry

_log = logging.getLogger(__name__)

_RATE, _SLOTS = "learning_rate", "slots"
_MOST_ROUNDS = 10_000_000


def _specs_of(tree: Tree) -> Tree:
    return tf.nest.map_structure(lambda leaf: tf.TensorSpec(leaf.shape, leaf.dtype), tree)


class _Adapter:
    """The methods of `tff.learning.optimizers.Optimizer`. The state is a rate and a flat tuple."""

    def __init__(self, inner: Optimizer, rate: Tensor, names: Sequence[str] | None) -> None:
        self._inner, self._rate, self._names = inner, rate, names
        self._layouts: dict[str, Tree] = {}

    def _named(self, weights: Tree) -> Params:
        leaves, names = tf.nest.flatten(weights), self._names
        if names is None and isinstance(weights, Mapping) and len(weights) == len(leaves):
            names = sorted(weights)
        elif names is None:
            # Padded, so that they sort as the weights stand.
            names = [f"{place:06}" for place in range(len(leaves))]
        if len(names) != len(leaves):
            raise SettingError("names", f"has {len(names)} entries, for {len(leaves)} weights.")
        return dict(zip(names, leaves, strict=True))

    def _first_slots(self, specs: Params) -> Tree:
        return trees.map_leaves(tf.convert_to_tensor, self._inner.init(trees.zeros_like(specs)))

    def _layout(self, specs: Params) -> Tree:
        """How the inner state is nested, found without allocating it."""
        if (key := repr(specs)) not in self._layouts:
            traced = tf.function(lambda: self._first_slots(specs), autograph=False)
            self._layouts[key] = _specs_of(traced.get_concrete_function().structured_outputs)
            for warning in self._inner.warnings(list(specs)):
                _log.warning("%s Give the weights' `names` if they have none.", warning)
        return self._layouts[key]

    def initialize(self, specs: Tree) -> Tree:
        slots = tf.nest.flatten(self._first_slots(self._named(specs)))
        rate = tf.cast(self._rate, tf.float32)
        return collections.OrderedDict([(_RATE, rate), (_SLOTS, tuple(slots))])

    def next(self, state: Tree, weights: Tree, gradients: Tree) -> tuple[Tree, Tree]:
        tf.nest.assert_same_structure(weights, gradients, check_types=False)
        params = trees.map_leaves(tf.convert_to_tensor, self._named(weights))
        given = dict(zip(params, tf.nest.flatten(gradients), strict=True))
        grads = {
            name: tf.zeros_like(params[name]) if grad is None else tf.convert_to_tensor(grad)
            for name, grad in given.items()
        }
        slots = [tf.convert_to_tensor(slot) for slot in state[_SLOTS]]
        inner_state = tf.nest.pack_sequence_as(self._layout(_specs_of(params)), slots)
        stepped, inner_state = self._inner.update(grads, inner_state, params, state[_RATE])
        # As with TFF's own optimizers, a weight without a gradient stays.
        leaves = [(params if given[name] is None else stepped)[name] for name in params]
        after = [(_RATE, state[_RATE]), (_SLOTS, tuple(tf.nest.flatten(inner_state)))]
        return collections.OrderedDict(after), tf.nest.pack_sequence_as(weights, leaves)

    def get_hparams(self, state: Tree) -> Tree:
        return collections.OrderedDict([(_RATE, state[_RATE])])

    def set_hparams(self, state: Tree, hparams: Mapping[str, Tensor]) -> Tree:
        if fixed := sorted(hparams.keys() - {_RATE}):
            raise InputError(f"Only {_RATE} can change; {fixed[0]} is set with the optimizer.")
        rate = tf.cast(hparams.get(_RATE, state[_RATE]), tf.float32)
        return collections.OrderedDict([(_RATE, rate), (_SLOTS, state[_SLOTS])])


def optimizer(
    inner: Optimizer | str, learning_rate: Tensor, *, names: Sequence[str] | None = None
) -> Any:
    """One of our optimizers, or its name, as a `tff.learning.optimizers.Optimizer`.

    `names` are the weights', in order, for an optimizer that picks weights by name.
    """
    base = library.load().learning.optimizers.Optimizer
    inner = registry.get(inner) if isinstance(inner, str) else inner
    if not isinstance(inner, Optimizer):
        raise InputError(f"{inner!r} is no optimizer of fedopt's. See `fedopt list optimizers`.")
    if not tf.is_tensor(learning_rate) and not 0 <= learning_rate < np.inf:
        raise SettingError(
            "learning_rate", f"is {learning_rate}, but must be finite and 0 or more."
        )
    if names is not None and len(set(names)) < len(names):
        raise SettingError("names", "holds a name twice.")
    return type(type(inner).__name__, (_Adapter, base), {})(inner, learning_rate, names)


def schedule(rate_at: Callable[[int], float], total_rounds: int) -> Callable[[Tensor], Tensor]:
    """A schedule as the `client_learning_rate_fn` of TFF's scheduled FedAvg.

    Schedules are plain Python, so TFF gets a table of the first `total_rounds` rates.
    """
    if not 1 <= total_rounds <= _MOST_ROUNDS:
        raise SettingError("total_rounds", f"is {total_rounds}, but must be 1 to {_MOST_ROUNDS:,}.")
    rates = np.array([rate_at(index) for index in range(total_rounds)], np.float32)

    def rate(round_index: Tensor) -> Tensor:
        message = f"This schedule has rates for {total_rounds} rounds. Raise its total_rounds."
        known = tf.Assert(tf.less(round_index, total_rounds), [message])
        with tf.control_dependencies([known]):
            return tf.gather(rates, tf.identity(round_index))

    return tf.autograph.experimental.do_not_convert(rate)
