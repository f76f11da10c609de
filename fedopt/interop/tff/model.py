"""A task's model as a `tff.learning.models.FunctionalModel`."""

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

from fedopt import rng
from fedopt.backend import Tensor, Tree, tf
from fedopt.data.clients import FederatedData
from fedopt.engines.tff import library
from fedopt.errors import InputError
from fedopt.models.base import Arrays, Model, Score
from fedopt.rounds.scoring import full_mask


class _Penalized(NamedTuple):
    """TFF's loss never sees the weights, so in training their penalty travels with the outputs."""

    outputs: Tensor
    penalty: Tensor


def _split_names(model: Model, weights: Arrays) -> tuple[list[str], list[str]]:
    names = sorted(weights)
    return [n for n in names if n not in model.frozen], [n for n in names if n in model.frozen]


class _Functions:
    """What a `FunctionalModel` is made of."""

    def __init__(self, model: Model, names: Sequence[str], weights: Tree, batch: Tree) -> None:
        self._model, self._names = model, names

        def first_sums(x: Tensor, y: Tensor) -> Tree:
            outputs = self.predict(tf.nest.map_structure(tf.zeros_like, weights), x, False)
            return self._sums(outputs, y)

        traced = tf.function(first_sums, autograph=False).get_concrete_function(*batch.values())
        self._lengths = {name: terms.shape[0] for name, terms in traced.structured_outputs.items()}

    def predict(self, weights: Tree, x: Tensor, training: bool = True) -> Tree:
        params = dict(zip(self._names, tf.nest.flatten(weights), strict=True))
        # TFF passes no key, so dropout draws from TensorFlow's own generator.
        key = tf.random.uniform([2], 0, 2**62, tf.int64) if training else tf.zeros(2, tf.int64)
        outputs = self._model.apply(params, x, key, training)
        penalty = self._model.penalty(params) if training else None
        return outputs if penalty is None else _Penalized(outputs, penalty)

    def _score(self, output: Tree, y: Tensor, sample_weight: Tensor) -> Score:
        if sample_weight is not None:
            raise InputError("fedopt's models take no sample_weight.")
        outputs = output.outputs if isinstance(output, _Penalized) else output
        return self._model.score(outputs, y, full_mask(y))

    def loss(self, output: Tree, label: Tensor, sample_weight: Tensor = None) -> Tensor:
        loss = self._score(output, label, sample_weight).loss
        return loss + output.penalty if isinstance(output, _Penalized) else loss

    def _sums(self, output: Tree, y: Tensor, sample_weight: Tensor = None) -> Tree:
        """Each metric's numerator and denominator, or its count alone."""
        score, rows = self._score(output, y, sample_weight), tf.cast(tf.shape(y)[0], tf.float32)
        sums = {"loss": (score.loss * rows, rows), **score.sums}
        sums |= {"num_examples": (rows, None), "num_batches": (1.0, None)}
        return collections.OrderedDict(
            (name, tf.stack([tf.cast(term, tf.float64) for term in terms if term is not None]))
            for name, terms in sums.items()
        )

    def initialize(self) -> Tree:
        return collections.OrderedDict(
            (name, tf.zeros(length, tf.float64)) for name, length in self._lengths.items()
        )

    def update(
        self, state: Tree, labels: Tensor, batch_output: Any, sample_weight: Tensor = None
    ) -> Tree:
        sums = self._sums(batch_output.predictions, labels, sample_weight)
        return tf.nest.map_structure(tf.add, state, sums, check_types=False)

    def finalize(self, state: Tree) -> Tree:
        return collections.OrderedDict(
            (name, tf.math.divide_no_nan(*tf.unstack(sums)) if sums.shape == [2] else sums[0])
            for name, sums in state.items()
        )


def _batch_spec(task: Any, data: FederatedData) -> Tree:
    client = next(index for index in range(len(data.train)) if data.train.size(index))
    rows = task.preprocessor(data)(data.train[client], None)
    specs = (tf.TensorSpec([None, *part.shape[1:]], part.dtype) for part in rows)
    return collections.OrderedDict(zip("xy", specs, strict=True))


def weight_names(task: Any, data: FederatedData) -> tuple[list[str], list[str]]:
    """The names of `functional_model`'s trainable weights, and of its others, in TFF's order."""
    model = task.model(data)
    return _split_names(model, model.init(rng.generator(0, "weights")))


def functional_model(task: Any, data: FederatedData, *, seed: int = 1) -> Any:
    """The task's model, with the weights that a run with this `--seed` starts from."""
    tff, model = library.load(), task.model(data)
    if model.statistics:
        raise InputError(
            f"The model keeps running statistics, such as {min(model.statistics)}, which a "
            "FunctionalModel cannot update. Choose one without batch normalization."
        )
    arrays = model.init(rng.generator(task.weights_and_shuffle_seed(seed), "weights"))
    trainable, frozen = _split_names(model, arrays)
    weights = tuple(tuple(arrays[name] for name in names) for names in (trainable, frozen))
    batch = _batch_spec(task, data)
    functions = _Functions(model, trainable + frozen, weights, batch)
    # TFF calls these from functions that AutoGraph rewrites, and ours are written without it.
    plain = tf.autograph.experimental.do_not_convert
    return tff.learning.models.FunctionalModel(
        initial_weights=weights,
        predict_on_batch_fn=tf.function(functions.predict, autograph=False),
        loss_fn=plain(functions.loss),
        metrics_fns=tuple(map(plain, (functions.initialize, functions.update, functions.finalize))),
        input_spec=batch,
    )
