"""Keras 3 models under fedopt, against Keras's own training and evaluation."""

import importlib.metadata
import random

import numpy as np
import pandas as pd
import pytest

import fedopt
from fedopt import rng, tf
from fedopt.engines import runtime
from fedopt.interop import KerasModel, get_keras_weights, set_keras_weights
from tests.support import ROOT, task_of, timeless, toy_task

pytestmark = pytest.mark.skipif(
    importlib.metadata.version("keras").startswith("2."), reason="needs Keras 3"
)

EXAMPLE = ROOT / "experiments" / "plugins" / "keras_digits.py"
KEY = rng.key(0, "test")
DRAWS = rng.generator(0, "keras")
X, Y = DRAWS.normal(size=(12, 3)).astype(np.float32), DRAWS.normal(size=12).astype(np.float32)


@pytest.fixture(scope="module")
def keras():
    runtime.configure()
    return importlib.import_module("keras")


def stack(keras, *layers):
    return keras.Sequential([keras.Input((3,)), *layers, keras.layers.Dense(1)])


def start_of(model, seed=0):
    weights = model.init(rng.generator(seed, "weights"))
    return {name: tf.constant(values) for name, values in weights.items()}


def test_the_example_under_fedadam_keeps_frozen_weights_and_sound_statistics(keras):
    flags = {"plugin": EXAMPLE, "task": "keras_digits", "server_optimizer": "adam"}
    flags |= {"server_learning_rate": 0.03, "server_adam_epsilon": 1e-3, "rounds_per_eval": 5}
    result = fedopt.run(**flags, total_rounds=15)
    task, after = fedopt.tasks.get("keras_digits"), result.params
    before = task.model(None).init(rng.generator(1, "weights"))

    for name in before:
        assert np.array_equal(before[name], after[name]) == name.startswith("filters/"), name
    assert (after["norm/moving_variance"] > 0).all()
    last = result.metrics.iloc[-1]
    assert last["test/accuracy"] > 0.9
    assert last["test/accuracy"] > last["train/accuracy"] - 0.05

    network = task.network()
    set_keras_weights(network, after)
    network.save("trained.keras")
    network = keras.saving.load_model("trained.keras")
    network.compile(loss="sparse_categorical_crossentropy", metrics=["accuracy"], run_eagerly=True)
    test = task.load(fedopt.data.DataSettings()).test
    x, y = (np.concatenate([client[part] for client in test]) for part in "xy")
    expected = network.test_on_batch(x, y)
    assert [last["test/loss"], last["test/accuracy"]] == pytest.approx(expected, rel=1e-5)


def test_one_client_trains_as_keras_does(keras):
    def build():
        l2 = keras.regularizers.L2(0.1)
        return stack(
            keras,
            keras.layers.Dense(4, trainable=False, kernel_regularizer=l2),
            keras.layers.BatchNormalization(trainable=False),
            keras.layers.Dense(4, "tanh", kernel_regularizer=l2, activity_regularizer=l2),
            keras.layers.BatchNormalization(momentum=0.5),
        )

    network = build()
    np.savez("start.npz", **get_keras_weights(network))
    task = toy_task({"a": (X, Y)}, model=KerasModel(build, "mse", ["mae"]))
    result = fedopt.run(task=task, total_rounds=1, client_batch_size=4, initial_weights="start.npz")
    network.compile(keras.optimizers.SGD(0.1), "mse", run_eagerly=True)
    errors = []
    for x, y in zip(np.split(X, 3), np.split(Y, 3), strict=True):
        twin = build()
        twin.set_weights(network.get_weights())
        errors.append(twin(x, training=True).numpy()[:, 0] - y)
        network.train_on_batch(x, y)

    for name, expected in get_keras_weights(network).items():
        np.testing.assert_allclose(result.params[name], expected, atol=1e-6, err_msg=name)
    assert result.metrics["train/loss"][1] == pytest.approx(np.square(errors).mean(), rel=1e-5)
    absolute = result.metrics["train/mean_absolute_error"][1]
    assert absolute == pytest.approx(np.abs(errors).mean(), rel=1e-5)


def test_statistics_are_the_clients_weighted_mean_whatever_the_server_does(keras):
    model = KerasModel(lambda: stack(keras, keras.layers.BatchNormalization(momentum=0.25)), "mse")
    task = toy_task({"a": (X[:4], Y[:4]), "b": (X[4:], Y[4:])}, model=model)
    params = fedopt.run(
        task=task, total_rounds=1, server_optimizer="adam", server_learning_rate=5.0
    ).params
    variance = 0.25 + 0.75 * (X[:4].var(0) / 3 + X[4:].var(0) * 2 / 3)
    for name, expected in (("mean", 0.75 * X.mean(0)), ("variance", variance)):
        found = params[f"batch_normalization_1/moving_{name}"]
        np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_run_with_dropout_and_an_lstm_repeats_across_a_resume_and_threads(keras):
    def build():
        layers = keras.layers
        return stack(
            keras, layers.Reshape((3, 1)), layers.LSTM(2, dropout=0.3), layers.Dropout(0.5)
        )

    def run(name, **flags):
        clients = {str(i): (X[i::3], Y[i::3]) for i in range(3)}
        task = toy_task(clients, model=KerasModel(build, "mse"))
        return fedopt.run(task=task, experiment_name=name, client_batch_size=2, **flags)

    straight = run("straight", total_rounds=2, threads=1)
    run("resumed", total_rounds=1, threads=3)
    resumed = run("resumed", total_rounds=2, threads=3)
    pd.testing.assert_frame_equal(
        *map(timeless, (straight.metrics, resumed.metrics)), rtol=0, atol=0
    )


def test_dropout_follows_the_key_and_differs_between_layers_and_steps(keras):
    def build():
        x = keras.Input((200,))
        kept = keras.layers.Dense(200, bias_initializer="ones")(x)
        masks = [keras.layers.Dropout(0.5, seed=3)(kept) for _ in range(2)]
        return keras.Model(x, keras.layers.Concatenate(0)(masks))

    model = KerasModel(build, "mse")
    params, x = start_of(model), tf.zeros((1, 200))
    first, again, following = (
        model.apply(params, x, rng.fold_in(KEY, step), True).numpy() for step in (0, 0, 1)
    )
    np.testing.assert_array_equal(first, again)
    assert len({mask.tobytes() for mask in (*first, *following)}) == 4
    np.testing.assert_array_equal(model.apply(params, x, KEY, False), 1)


def test_weights_follow_the_seed_and_leave_the_users_generators_alone(keras):
    states = random.getstate(), np.random.get_state()[1].copy()
    model = KerasModel(lambda: stack(keras), "mse")
    first, again, other = (start_of(model, seed)["dense_1/kernel"].numpy() for seed in (1, 1, 2))
    assert (first == again).all() and (first != other).all()
    assert random.getstate() == states[0] and (np.random.get_state()[1] == states[1]).all()


def test_names_do_not_depend_on_what_was_built_before(keras):
    def build():
        shared = keras.layers.Dense(3, use_bias=False, name="tied_7")
        x = keras.Input((3,))
        return keras.Model(x, stack(keras, keras.layers.Dense(2))(shared(shared(x))))

    inner = [f"sequential_1/dense_{n}/{part}" for n in (1, 2) for part in ("kernel", "bias")]
    for _ in range(2):
        assert list(get_keras_weights(build())) == ["tied_7/kernel", *inner]


def test_an_adapted_normalization_layer_and_a_model_at_hand_are_kept(keras):
    scaling = keras.layers.Normalization()
    scaling.adapt(X * 5 + 2)
    network = stack(keras, scaling)
    before = get_keras_weights(network)
    task = toy_task({"a": (X, Y)}, model=KerasModel(lambda: network, "mse"))
    result = fedopt.run(task=task, total_rounds=1)
    untrained = np.square(network(X).numpy()[:, 0] - Y).mean()
    assert result.metrics["eval/loss"][0] == pytest.approx(untrained, rel=1e-5)
    for name, values in get_keras_weights(network).items():
        np.testing.assert_array_equal(values, before[name])
        assert np.array_equal(result.params[name], values) == name.startswith("normalization")


@pytest.mark.parametrize("kind", ["binary", "sparse", "one-hot", "sequence", "sum"])
def test_scores_equal_keras_and_ignore_padding(keras, kind):
    losses, draws = keras.losses, rng.generator(0, kind)
    labels, logits = draws.integers(4, size=(9, 5)), draws.normal(size=(9, 5, 4)).astype("f")
    sparse = losses.SparseCategoricalCrossentropy(from_logits=True)
    summed = losses.SparseCategoricalCrossentropy(from_logits=True, reduction="sum")
    loss, y, outputs = {
        "binary": ("binary_crossentropy", labels[:, 0] % 2, tf.sigmoid(logits[:, 0, :1]).numpy()),
        "sparse": (sparse, labels[:, 0], logits[:, 0]),
        "one-hot": (losses.CategoricalHinge, np.eye(4, dtype="f")[labels[:, 0]], logits[:, 0]),
        "sequence": (sparse, labels, logits),
        "sum": (summed, labels[:, 0], logits[:, 0]),
    }[kind]

    def metrics():
        shares = [keras.metrics.Precision(name="p"), keras.metrics.Recall(name="r")]
        return ["accuracy", *(shares if kind in ("binary", "one-hot") else [])]

    if kind == "one-hot":
        outputs = tf.nn.softmax(2 * outputs).numpy()
    identity = keras.Sequential([keras.Input(outputs.shape[1:]), keras.layers.Identity()])
    identity.compile(
        loss=loss() if kind == "one-hot" else loss, metrics=metrics(), run_eagerly=True
    )
    expected = identity.test_on_batch(outputs[:7], y[:7], return_dict=True)
    model = KerasModel(lambda: stack(keras), loss, metrics())
    score = model.score(tf.constant(outputs), tf.constant(y), tf.constant([1.0] * 7 + [0.0] * 2))
    found = {name: float(total / count) for name, (total, count) in score.sums.items()}
    assert found | {"loss": float(score.loss)} == pytest.approx(expected, rel=1e-5)


def test_what_cannot_be_trained_is_refused_when_the_model_is_made(keras):
    dense, metrics = keras.layers.Dense, keras.metrics

    def plain():
        return stack(keras)

    def only(layer):
        return keras.Sequential([keras.Input((3,)), layer])

    for arguments, message in [
        ((plain(), "mse"), "lambda: model"),
        ((lambda: None, "mse"), "not NoneType"),
        ((lambda: keras.Sequential([dense(1)]), "mse"), "keras.Input"),
        ((lambda: only(dense(1, trainable=False)), "mse"), "none to train"),
        ((lambda: only(dense(1, dtype="float64")), "mse"), "dense_1/kernel is float64"),
        ((plain, "msq"), "no loss 'msq'"),
        ((plain, keras.losses.Huber(reduction=None)), "one number"),
        ((plain, "mse", ["acuracy"]), "no metric 'acuracy'"),
        ((plain, "mse", [metrics.AUC()]), "cannot be pooled"),
        ((plain, "mse", [metrics.RootMeanSquaredError()]), "cannot be pooled"),
        ((plain, "mse", [lambda y, outputs: y]), "has no name"),
        ((plain, "mse", [metrics.MeanSquaredError("loss")]), "named loss"),
    ]:
        with pytest.raises(fedopt.InputError, match=message):
            KerasModel(*arguments)


def test_state_that_the_seed_or_the_server_cannot_reach_is_refused(keras):
    outside = tf.Variable(2.0)

    class Doing(keras.Layer):
        def __init__(self, action):
            super().__init__()
            self.action = action
            self.calls = self.add_weight((), "zeros", "int32", trainable=False, name="calls")

        def compute_output_shape(self, shape):
            return shape

        def call(self, x):
            return self.action(self, x)

    for action, message in [
        (lambda _, x: x + keras.random.normal((3,)), "SeedGenerator"),
        (lambda _, x: x + tf.random.normal((3,)), "SeedGenerator"),
        (lambda _, x: x * outside, "none of its weights"),
        (lambda layer, x: (layer.calls.assign_add(1), x)[1], "changes doing_1/calls"),
    ]:
        model = KerasModel(lambda action=action: stack(keras, Doing(action)), "mse")
        traced = tf.function(model.forward, autograph=False)
        with pytest.raises(fedopt.InputError, match=message):
            traced.get_concrete_function(start_of(model), tf.constant(X), KEY)


def test_weights_that_do_not_fit_change_nothing(keras):
    network = stack(keras)
    before = get_keras_weights(network)
    with pytest.raises(fedopt.InputError, match=r"dense_1/kernel is \(4, 1\), but \(3, 1\)"):
        set_keras_weights(network, {"dense_1/bias": np.ones(1), "dense_1/kernel": np.ones((4, 1))})
    np.testing.assert_array_equal(network.get_weights()[1], before["dense_1/bias"])


def test_a_built_in_models_weights_load_into_the_same_network_in_keras(keras):
    params = fedopt.run(total_rounds=1).params
    layers = [keras.layers.Dense(64, "relu"), keras.layers.Dense(10, name="output")]
    network = keras.Sequential([keras.Input((64,)), *layers])
    set_keras_weights(network, params)
    x = rng.generator(0, "x").random((5, 64), np.float32)
    expected = fedopt.models.MLP((64, 64, 10)).apply(params, tf.constant(x), KEY, False)
    np.testing.assert_allclose(network(x), expected, atol=1e-6)


def test_a_subclassed_model_with_attention_and_an_embedding_trains(keras):
    class Attending(keras.Model):
        def __init__(self):
            super().__init__()
            self.lift, self.signs = keras.layers.Dense(4), keras.layers.Embedding(2, 4)
            self.attention = keras.layers.MultiHeadAttention(1, 2, dropout=0.1)
            self.head = keras.layers.Dense(1)

        def call(self, x):
            tokens = self.lift(x[..., None]) + self.signs(keras.ops.cast(x > 0, "int32"))
            return self.head(keras.ops.mean(self.attention(tokens, tokens), 1))

    def build():
        model = Attending()
        model(X)
        model.compile("adam", "mse", metrics=["mae"])
        return model

    result = fedopt.run(
        task=toy_task({"a": (X, Y)}, model=KerasModel(build, "mse")), total_rounds=2
    )
    assert result.metrics["eval/loss"][2] < result.metrics["eval/loss"][0]
    assert "multi_head_attention_1/query/kernel" in result.params


def as_built(keras, x, y, loss, metrics, activation=None):
    """Round 0 of a model whose outputs are its inputs."""

    def build():
        layer = keras.layers.Dense(x.shape[1], activation, kernel_initializer="identity")
        return keras.Sequential([keras.Input(x.shape[1:]), layer])

    clients = {"a": {"x": x, "y": y}}
    task = task_of(clients, clients, KerasModel(build, loss, metrics))
    return fedopt.run(task=task, total_rounds=1).metrics.iloc[0]


def test_a_perfect_model_of_several_labels_is_right_everywhere(keras):
    y = (rng.generator(0, "labels").random((90, 4)) < 0.5).astype(np.float32)
    x = (y - 0.5) * rng.generator(0, "sizes").uniform(0.1, 1, y.shape).astype(np.float32)
    loss = keras.losses.BinaryCrossentropy(from_logits=True)
    found = as_built(keras, x, y, loss, ["accuracy", "binary_accuracy"])
    assert found["eval/accuracy"] == found["eval/binary_accuracy"] == 1
    with pytest.raises(fedopt.InputError, match="binary_accuracy"):
        as_built(keras, x, y, "categorical_crossentropy", ["accuracy"], "softmax")
    with pytest.raises(fedopt.InputError, match="ends in a sigmoid"):
        as_built(keras, x, y, loss, [], "sigmoid")


def test_a_metric_of_one_number_is_of_the_whole_split(keras):
    def worst(y, outputs):
        return keras.ops.max(keras.ops.abs(y - outputs))

    x = np.arange(200, dtype=np.float32)[:, None] / 1000
    found = as_built(keras, x, np.zeros(200, np.float32), "mse", [worst])
    assert found["eval/worst"] == pytest.approx(0.199)
