"""A Keras 3 model as a pure function of its weights."""

import contextlib
import copy
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fedopt import rng as keys
from fedopt import trees, xp
from fedopt.backend import Params, Tensor, Tree, tf
from fedopt.engines.seeding import seeded
from fedopt.errors import InputError
from fedopt.interop.keras.library import import_keras
from fedopt.interop.keras.scores import KerasScores
from fedopt.interop.keras.weights import (
    check_built,
    get_keras_weights,
    named_weights,
    set_keras_weights,
)
from fedopt.models.base import Arrays, Model, Regularized, Score
from fedopt.models.features import note_features, wants_features

_USE_A_SEED_GENERATOR = (
    "draws random numbers that --seed cannot reach. Give its layer a keras.random.SeedGenerator, "
    "and pass that as the `seed` of a keras.random function."
)
_UNSEEDED_OPS = ("Random", "TruncatedNormal", "Multinomial")


class KerasModel(Model):
    """The Keras model that `build()` returns, with a loss and metrics as `compile` takes them.

    `build` is called with Keras seeded from the run's seed. Its model is never changed.

        KerasModel(network, "sparse_categorical_crossentropy", ["accuracy"])
    """

    own_backend = "tensorflow"
    export_format = ".keras"

    def __init__(self, build: Callable[[], Any], loss: Any, metrics: Sequence[Any] = ()) -> None:
        self._keras = import_keras()
        if isinstance(build, self._keras.Layer) or not callable(build):
            raise InputError(
                "KerasModel takes a function that builds the model, so that --seed can draw its "
                "weights. To start from those of a model that you have, pass `lambda: model`."
            )
        self._build, self._criteria = build, (loss, metrics)
        self._scores = KerasScores(loss, metrics)
        self._model = self._built(0)
        weights = named_weights(self._model)
        self._variables = {name: weight.variable for name, weight in weights.items()}
        self._head = list(weights.values())[-1].layer
        self.gives_logits = self._scores.takes_logits
        self._seeds = _without(self._model.variables, self._model.weights)
        untrained = {id(v) for v in _without(self._model.weights, self._model.trainable_weights)}
        fixed = {name: weight for name, weight in weights.items() if id(weight[0]) in untrained}
        self.statistics = tuple(
            name
            for name, (variable, layer) in fixed.items()
            if layer.trainable and variable.dtype == "float32"
        )
        self.frozen = tuple(name for name in fixed if name not in self.statistics)
        self._trained = [name for name in weights if name not in fixed]
        if not self._trained:
            raise InputError("Every weight of the Keras model is frozen: there is none to train.")
        for name in self._trained:
            if (dtype := self._variables[name].dtype) != "float32":
                raise InputError(f"The Keras weight {name} is {dtype}. Only float32 is trained.")

    def _built(self, seed: int) -> Any:
        with seeded(seed):
            self._keras.utils.set_random_seed(seed)
            model = self._build()
        check_built(model)
        return model

    @property
    def last_operator(self) -> str | None:
        """The sigmoid or softmax, if the model ends in one."""
        last = getattr(self._model, "layers", [self._model])[-1]
        name = getattr(getattr(last, "activation", type(last)), "__name__", "").lower()
        return name if name in ("sigmoid", "softmax") else None

    def adapted_to(self, x: Tree, y: np.ndarray) -> "KerasModel":
        if self._scores.takes_logits and self.last_operator:
            raise InputError(
                f"The Keras model ends in a {self.last_operator}, so it gives probabilities, but "
                f"the loss takes logits. Drop the {self.last_operator}, or `from_logits=True`."
            )
        if not self._scores.needs_sample:
            return self
        weights = {name: variable.value for name, variable in self._variables.items()}
        key = xp.random.as_key(keys.key(0, "trial"))
        outputs = self.apply(weights, trees.map_leaves(xp.asarray, x), key, False)
        adapted = copy.copy(self)
        adapted._scores = KerasScores(*self._criteria, (outputs, y))
        adapted.split_metrics = adapted._scores.split_metrics
        return adapted

    def init(self, rng: np.random.Generator) -> Arrays:
        weights = get_keras_weights(self._built(int(rng.integers(2**31))))
        shapes = {name: tuple(variable.shape) for name, variable in self._variables.items()}
        if {name: values.shape for name, values in weights.items()} != shapes:
            raise InputError("KerasModel's function must build the same layers each time.")
        return weights

    def apply(self, params: Params, x: Tensor, key: Tensor, training: bool) -> Tensor:
        return self._call(params, x, key, training)[0]

    def forward(self, params: Params, x: Tensor, key: Tensor) -> tuple[Tensor, Params]:
        outputs, scope = self._call(params, x, key, True)
        statistics = {n: scope.get_current_value(self._variables[n]) for n in self.statistics}
        if scope.losses:
            added = tf.add_n([tf.reduce_sum(tf.cast(loss, tf.float32)) for loss in scope.losses])
            return Regularized(outputs, added), statistics
        return outputs, statistics

    def _call(self, params: Params, x: Tensor, key: Tensor, training: bool) -> tuple[Tensor, Any]:
        """The outputs, and the scope that holds what the call changed."""
        values = [(variable, params[name]) for name, variable in self._variables.items()]
        if self._seeds:
            # Keras counts its seeds up by one, so neighbouring keys would share their draws.
            shape = [len(self._seeds), 2]
            seeds = tf.random.stateless_uniform(shape, key, 0, 2**30, tf.int64, alg="philox")
            for variable, seed in zip(self._seeds, tf.unstack(seeds), strict=True):
                values.append((variable, tf.cast(seed, variable.dtype)))
        scope = self._keras.StatelessScope(values, collect_losses=True, initialize_variables=False)
        before = dict(scope.state_mapping)
        with _refusing_state(), _noting_inputs_of(self._head), scope:
            outputs = self._model(x, training=training)
        if scope.state_mapping.keys() != before.keys():
            raise InputError(f"The Keras model {_USE_A_SEED_GENERATOR}")
        for name in self.frozen if training else ():
            variable = self._variables[name]
            if scope.get_current_value(variable) is not before[id(variable)]:
                raise InputError(
                    f"The Keras model changes {name} as it runs, but only the float32 weights of "
                    "trainable layers can be averaged."
                )
        if not tf.is_tensor(outputs):
            raise InputError(
                f"The Keras model must have one output, not a {type(outputs).__name__} of them."
            )
        return tf.cast(outputs, tf.float32), scope

    def score(self, outputs: Tensor, y: Tensor, mask: Tensor) -> Score:
        return self._scores.score(outputs, y, mask)

    def weight_groups(self, names: Collection[str]) -> Mapping[str, Collection[str]]:
        layers = {name: layer for name, (_, layer) in named_weights(self._model).items()}
        norm = self._keras.layers.BatchNormalization
        return {
            "head": [name for name in names if layers[name] is self._head],
            "batch_norm": [name for name in names if isinstance(layers[name], norm)],
        }

    def penalty(self, params: Params) -> Tensor | None:
        regularizers = {name: self._variables[name].regularizer for name in self._trained}
        terms = [of(params[name]) for name, of in regularizers.items() if of is not None]
        return tf.add_n(terms) if terms else None

    def export_to(self, path: Path, weights: Arrays) -> None:
        model = self._built(0)
        if not isinstance(model, self._keras.Model):
            raise InputError("Keras saves only a keras.Model, and this is a layer. Use .npz.")
        # `lambda: model` gives the user's own, which must stay as it is.
        earlier = get_keras_weights(model)
        set_keras_weights(model, weights)
        try:
            model.save(path)
        except (NotImplementedError, TypeError) as error:
            raise InputError(f"Keras cannot save this model, so use .npz. {error}") from error
        finally:
            set_keras_weights(model, earlier)


@contextlib.contextmanager
def _noting_inputs_of(layer: Any) -> Iterator[None]:
    if not wants_features():
        yield
        return
    call = layer.call

    def noting(inputs: Tensor, *arguments: Any, **options: Any) -> Tensor:
        note_features(inputs)
        return call(inputs, *arguments, **options)

    layer.call = noting
    try:
        yield
    finally:
        layer.call = call


def _without(variables: list[Any], others: list[Any]) -> list[Any]:
    excluded = {id(variable) for variable in others}
    return [variable for variable in variables if id(variable) not in excluded]


@contextlib.contextmanager
def _refusing_state() -> Iterator[None]:
    """Clients train at once on one graph, so state in it would make results depend on timing."""
    if tf.executing_eagerly():
        yield
        return
    graph = tf.compat.v1.get_default_graph()
    earlier = len(graph.get_operations())
    yield
    for op in graph.get_operations()[earlier:]:
        if op.type.startswith(_UNSEEDED_OPS):
            raise InputError(f"The Keras model, at {op.name}, {_USE_A_SEED_GENERATOR}")
        if op.type.endswith("VariableOp") or op.type == "ResourceGather":
            raise InputError(
                f"The Keras model, at {op.name}, uses a variable that is none of its weights. "
                "Make it with the layer's add_weight."
            )
