"""The adapters, inside TFF's own learning processes."""

import re
import runpy
from dataclasses import dataclass

import numpy as np
import pytest

import fedopt
from fedopt import optimizers, schedules, tasks, tf
from fedopt.data import DataSettings, InMemoryClients
from fedopt.interop import tff as adapters
from fedopt.interop.tff import data
from tests.support import ROOT, Linear, toy_task

pytestmark = pytest.mark.usefixtures("worker")

PAIRS = {"A": ([[1, 2], [0, 1], [2, 0]], [1, -1, 2]), "B": ([[1, -1]], [3])}
DRAWS = np.random.default_rng(0)
WEIGHTS, *GRADIENTS = (
    (DRAWS.normal(size=(3, 2)).astype(np.float32), DRAWS.normal(size=2).astype(np.float32))
    for _ in range(3)
)


def specs(weights):
    return tf.nest.map_structure(lambda w: tf.TensorSpec(w.shape, w.dtype), weights)


@dataclass(frozen=True)
class Decayed(Linear):
    frozen = ("scale",)

    def init(self, rng):
        return {"w": rng.normal(size=2).astype(np.float32), "scale": np.full(2, 0.5, np.float32)}

    def apply(self, params, x, key, training):
        return super().apply(params, x * params["scale"], key, training)

    def penalty(self, params):
        return 0.3 * tf.reduce_sum(tf.square(params["w"]))


@pytest.mark.parametrize("name", optimizers.names())
def test_every_optimizer_steps_in_the_worker_as_it_does_here(tff, name):
    ours, adapted = optimizers.get(name), adapters.optimizer(name, 0.1)
    assert isinstance(adapted, tff.learning.optimizers.Optimizer)

    @tff.tensorflow.computation
    def two_steps():
        state, weights = adapted.initialize(specs(WEIGHTS)), WEIGHTS
        for gradients in GRADIENTS:
            state, weights = adapted.next(state, weights, gradients)
        return state, weights

    params = {str(place): tf.constant(weight) for place, weight in enumerate(WEIGHTS)}
    state = ours.init(params)
    for gradients in GRADIENTS:
        grads = dict(zip(params, map(tf.constant, gradients), strict=True))
        params, state = ours.update(grads, state, params, 0.1)
    for got, expected in zip(two_steps()[1], params.values(), strict=True):
        np.testing.assert_allclose(got, expected, rtol=0, atol=1e-5)


def test_nested_weights_with_sparse_and_absent_gradients_step_as_with_tff_s_adam(tff):
    weights = {"b": [tf.ones([3, 2]), tf.ones(2)], "a": tf.ones(1)}
    sparse = tf.IndexedSlices(tf.ones([1, 2]), tf.constant([1]), tf.constant([3, 2]))
    gradients = {"b": [sparse, None], "a": tf.constant([-2.0])}
    results = []
    for adam in (adapters.optimizer("adam", 0.1), tff.learning.optimizers.build_adam(0.1)):
        state = adam.initialize(specs(weights))
        state = adam.set_hparams(state, adam.get_hparams(state) | {"learning_rate": 0.5})
        results.append(adam.next(state, weights, gradients)[1])
    assert results[0]["a"].numpy() == pytest.approx([1.5], abs=1e-5)
    tf.nest.map_structure(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), *results)


def test_an_optimizer_sees_the_names_of_the_weights():
    class OnlyKernel(optimizers.ElementwiseOptimizer):
        def step(self, param, grad, slots, at):
            return param - grad * float(at.name == "kernel"), slots

    adapted = adapters.optimizer(OnlyKernel(), 1.0, names=["kernel", "bias"])
    _, (kernel, bias) = adapted.next(adapted.initialize(specs(WEIGHTS)), WEIGHTS, WEIGHTS)
    assert not kernel.numpy().any()
    np.testing.assert_array_equal(bias, WEIGHTS[1])


def test_tff_s_scheduled_fedavg_made_of_adapters_repeats_our_run(tff):
    task = toy_task(PAIRS, model=Decayed(2))
    data = task.load(DataSettings())
    decay = schedules.get("exp_decay", learning_rate=0.1, decay_steps=1, decay_rate=0.5)
    momentum = optimizers.get("sgd", momentum=0.5)
    process = tff.learning.algorithms.build_weighted_fed_avg_with_optimizer_schedule(
        adapters.functional_model(task, data, seed=7),
        adapters.schedule(decay, total_rounds=3),
        lambda rate: adapters.optimizer(momentum, rate),
        adapters.optimizer("yogi", 0.2),
    )
    clients = adapters.client_data(data.train, task.preprocessor(data))
    clients = clients.preprocess(lambda dataset: dataset.batch(2))
    cohort = list(map(clients.create_tf_dataset_for_client, clients.client_ids))
    ours = fedopt.run(
        task=task,
        seed=7,
        total_rounds=3,
        client_batch_size=2,
        client_sgd_momentum=0.5,
        client_lr_schedule="exp_decay",
        client_lr_decay_steps=1,
        client_lr_decay_rate=0.5,
        server_optimizer="yogi",
        server_yogi_initial_accumulator_value=1,
        server_learning_rate=0.2,
    )
    state = process.initialize()
    for round_num in (1, 2, 3):
        output = process.next(state, cohort)
        state, work, row = output.state, output.metrics["client_work"], ours.metrics.loc[round_num]
        assert work["client_learning_rate"] == pytest.approx(0.1 / 2 ** (round_num - 1))
        assert work["train"] == pytest.approx(
            {m: row[f"train/{m}"] for m in work["train"]}, abs=1e-5
        )
    assert adapters.weight_names(task, data) == (["w"], ["scale"])
    np.testing.assert_allclose(state.global_model_weights.trainable[0], ours.params["w"], atol=1e-5)
    with pytest.raises(Exception, match="has rates for 3 rounds"):
        process.next(state, cohort)


def test_tff_s_evaluation_of_a_task_s_model_gives_our_metrics(tff):
    task = tasks.get("emnist_character", model_id="logistic", only_digits=True)
    data = task.synthetic()
    process = tff.learning.algorithms.build_fed_eval(adapters.functional_model(task, data))
    clients = adapters.client_data(data.test, task.preprocessor(data))
    output = process.next(process.initialize(), [ds.batch(4) for ds in clients.datasets()])
    theirs = output.metrics["client_work"]["eval"]["current_round_metrics"]
    ours = fedopt.run(task=task, use_synthetic_data=True, total_rounds=0).metrics.loc[0]
    for metric in ("loss", "accuracy", "num_examples"):
        assert theirs[metric] == pytest.approx(ours[f"eval/{metric}"], abs=1e-5)


def test_dropout_differs_from_batch_to_batch_in_training_only():
    task = tasks.get("emnist_character", model_id="cnn_dropout")
    data = task.synthetic()
    model, x = adapters.functional_model(task, data), data.train[0]["x"][:1]
    for training in (True, False):
        first, second = (model.predict_on_batch(model.initial_weights, x, training) for _ in "12")
        assert np.array_equal(first, second) != training


def test_tff_s_own_data_reads_as_tff_reads_it(tff):
    source = tff.simulation.datasets.emnist.get_synthetic()
    clients = adapters.from_client_data(source)
    assert clients.ids == sorted(source.client_ids)
    elements = list(source.create_tf_dataset_for_client(clients.ids[1]).as_numpy_iterator())
    assert clients.size(1) == len(elements) == 10
    for name in ("pixels", "label"):
        np.testing.assert_array_equal(clients[1][name], [element[name] for element in elements])


def words():
    texts = {"b": ["naïve".encode(), b""], "empty": [], "a": [b"=1+1"]}
    return InMemoryClients(
        {
            client: {"text": np.array(lines, object), "n": np.arange(len(lines))}
            for client, lines in texts.items()
        }
    )


def test_text_and_empty_clients_survive_the_round_trip():
    back = adapters.from_client_data(adapters.client_data(words()))
    assert back.ids == ["a", "b", "empty"]
    for got, expected in zip(back, words(), strict=True):
        for name in ("text", "n"):
            np.testing.assert_array_equal(got[name], expected[name], strict=True)


def test_the_worker_can_make_a_client_s_dataset_from_its_id(tff):
    clients = adapters.client_data(words())

    @tff.tensorflow.computation(np.str_)
    def text_of(client):
        return clients.dataset_computation(client).reduce("", lambda s, e: s + e["text"] + ";")

    assert [text_of(client) for client in ("b", "a")] == ["naïve;;".encode(), b"=1+1;"]
    assert len(list(clients.create_tf_dataset_from_all_clients())) == 3
    with pytest.raises(Exception, match="There is no client"):
        text_of("c")


def test_too_much_data_for_a_graph_is_refused_but_can_be_read_client_by_client(monkeypatch):
    monkeypatch.setattr(data, "_MOST_EMBEDDED_BYTES", 20)
    clients = adapters.client_data(words())
    with pytest.raises(fedopt.InputError, match="one by one"):
        clients.create_tf_dataset_from_all_clients()
    assert len(clients.create_tf_dataset_for_client("b")) == 2


def with_statistics():
    task = toy_task(PAIRS, model=type("Moving", (Linear,), {"statistics": ("w",)})(2))
    return adapters.functional_model(task, task.load(DataSettings()))


def sgd(**arguments):
    return adapters.optimizer("sgd", 0.1, **arguments)


def batched():
    return adapters.client_data(words()).preprocess(lambda dataset: dataset.batch(2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: adapters.optimizer("adma", 0.1), "Did you mean adam"),
        (lambda: adapters.optimizer(object(), 0.1), "no optimizer"),
        (lambda: adapters.optimizer("sgd", np.nan), "learning_rate is nan"),
        (lambda: sgd(names=["w", "w"]), "twice"),
        (lambda: sgd(names=["w"]).initialize(specs(WEIGHTS)), "1 entries, for 2 weights"),
        (lambda: sgd().set_hparams({}, {"momentum": 1}), "momentum is set with"),
        (lambda: adapters.schedule(float, 0), "total_rounds is 0"),
        (lambda: adapters.client_data(words()).create_tf_dataset_for_client("c"), "no client 'c'"),
        (lambda: adapters.client_data({}), "takes a split"),
        (lambda: adapters.from_client_data(words()), "takes TFF's ClientData"),
        (lambda: adapters.from_client_data(batched()), "Unbatch"),
        (with_statistics, "running statistics"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(fedopt.InputError, match=message):
        call()


def test_the_manual_s_example_trains(tmp_path, capsys):
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/tff.md").read_text(), re.DOTALL)
    (tmp_path / "example.py").write_text(example)
    runpy.run_path(str(tmp_path / "example.py"))
    first, _, last = map(float, capsys.readouterr().out.split())
    assert last < first
