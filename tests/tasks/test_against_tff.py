"""Each benchmark task against TFF's own baseline task, on the same weights and examples.

Only TFF's preprocessing and forward pass run: no computation, and so no worker process.
"""

import contextlib
import importlib.util
import re

import numpy as np
import pytest

import fedopt
from fedopt import rng, tf
from fedopt.engines import runtime
from fedopt.rounds.scoring import Scorer
from fedopt.tasks.conversion import labelled_images
from fedopt.tasks.stackoverflow import Posts

pytestmark = pytest.mark.skipif(
    importlib.util.find_spec("tensorflow_federated") is None, reason="needs TensorFlow Federated"
)

BATCH = 4
BUILDERS = {
    "cifar100_image": ("cifar100", "create_image_classification_task"),
    "emnist_autoencoder": ("emnist", "create_autoencoder_task"),
    "emnist_character": ("emnist", "create_character_recognition_task"),
    "shakespeare_character": ("shakespeare", "create_character_prediction_task"),
    "stackoverflow_word": ("stackoverflow", "create_word_prediction_task"),
    "stackoverflow_tag": ("stackoverflow", "create_tag_prediction_task"),
}


@pytest.fixture(scope="module")
def simulation():
    runtime.configure()
    return importlib.import_module("tensorflow_federated").simulation


def baseline(simulation, name, arguments):
    spec = simulation.baselines.ClientSpec(1, BATCH, shuffle_buffer_size=1)
    family, builder = BUILDERS[name]
    create = getattr(getattr(simulation.baselines, family), builder)
    return create(spec, spec, use_synthetic_data=True, **arguments)


def our_rows(simulation, task, records):
    if "image" in records:
        records = labelled_images(records, "image", (32, 32, 3), 100, "")
    elif "pixels" in records:
        records = labelled_images(records, "pixels", (28, 28, 1), 62, "")
    source = simulation.datasets.stackoverflow
    words, tags = (
        [name.encode() for name in counts]
        for counts in (source.get_synthetic_word_counts(), source.get_synthetic_tag_counts())
    )
    return task.preprocessor(Posts(None, None, words=words, tags=tags))(records, None)


def paired(variables, weights):
    """Keras lists a ResNet's layers by depth, but numbers each kind in the order that we have."""

    def place(variable):
        kind, number, part = re.fullmatch(r"(.+?)(?:_(\d+))?/(\w+):0", variable.name).groups()
        return part, kind, int(number or 0)

    if "stem/conv/kernel" in weights:
        variables = sorted(variables, key=place)
        weights = {n: weights[n] for n in sorted(weights, key=lambda name: name.split("/")[-1])}
    return zip(variables, weights.values(), strict=True)


@contextlib.contextmanager
def eagerly(wanted=True):
    tf.config.run_functions_eagerly(wanted)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(False)


def telling_weights(model, y):
    """No weight is 0 or 1, and the commonest targets are favoured, so that no metric is 0."""
    draws = rng.generator(0, "test")
    weights = model.init(draws)
    for values in weights.values():
        if values.ndim == 1:
            values += draws.normal(0, 0.1, values.shape).astype(np.float32)
    if y.dtype.kind == "i":
        counts = np.bincount(y.ravel())
        counts[0] = 0
        weights["output/bias"][counts[: getattr(model, "words", len(counts)) + 1].argmax()] += 2
    return {name: tf.constant(values) for name, values in weights.items()}


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("cifar100_image", {"crop_height": 7, "crop_width": 14}),
        ("cifar100_image", {"crop_height": 5, "crop_width": 4, "model_id": "resnet50"}),
        ("emnist_autoencoder", {}),
        ("emnist_character", {}),
        ("emnist_character", {"model_id": "cnn", "only_digits": True}),
        ("emnist_character", {"model_id": "2nn"}),
        ("shakespeare_character", {"sequence_length": 12}),
        ("stackoverflow_word", {"vocab_size": 20, "num_out_of_vocab_buckets": 3}),
        ("stackoverflow_tag", {"word_vocab_size": 20, "tag_vocab_size": 15}),
    ],
    ids=lambda value: value if isinstance(value, str) else value.get("model_id", "default"),
)
def test_preprocessing_loss_and_metrics_equal_the_baselines(simulation, name, arguments):
    theirs, task = baseline(simulation, name, arguments), fedopt.tasks.get(name, **arguments)
    clients = theirs.datasets.train_data
    first, *others = map(clients.create_tf_dataset_for_client, clients.client_ids)
    for other in others:
        first = first.concatenate(other)
    raw = first.take(7)
    batches = list(theirs.datasets.eval_preprocess_fn(raw))
    if name.startswith("emnist"):
        # TFF's parallel map may deliver the short batch first.
        batches.sort(key=lambda batch: -len(batch[1]))
    x, y = our_rows(simulation, task, next(raw.batch(7).as_numpy_iterator()))
    np.testing.assert_allclose(x, np.concatenate([b[0] for b in batches]), rtol=0, atol=1e-5)
    np.testing.assert_array_equal(y, np.concatenate([b[1] for b in batches]))

    x, y, batches = x[: 2 * BATCH], y[: 2 * BATCH], batches[:2]
    model, reference = task.model(None), theirs.model_fn()
    weights = telling_weights(model, y)
    for variable, values in paired(reference.trainable_variables, weights):
        variable.assign(values)
    # A ResNet is slow to trace. The language models must be traced, as in a real run: eagerly,
    # Keras's padding mask would reach the loss.
    with eagerly(name == "cifar100_image"):
        passes = [reference.forward_pass(batch, training=False) for batch in batches]
    with eagerly():
        sums = reference.report_local_unfinalized_metrics()
        expected = {m: float(end(sums[m])) for m, end in reference.metric_finalizers().items()}

    scorer = Scorer(model)
    scorer.scored_outputs(weights, tf.constant(x[:1]), tf.constant(y[:1]))
    found = scorer.read(scorer.evaluate(weights, tf.constant(x), tf.constant(y), BATCH))
    found = {task.reference_names.get(metric, metric): value for metric, value in found.items()}
    assert found == pytest.approx(expected, rel=1e-5)
    assert all(expected.values())

    logits = model.apply(weights, tf.constant(x[:BATCH]), None, False)
    activation = {"stackoverflow_tag": tf.sigmoid}.get(name, tf.identity)
    outputs = tf.nn.softmax(logits) if y.ndim == 1 else activation(logits)
    np.testing.assert_allclose(outputs, passes[0].predictions, rtol=1e-4, atol=1e-6)
    penalty = model.penalty(weights)
    trained = model.score(logits, y[:BATCH], tf.ones(BATCH)).loss + (
        0 if penalty is None else penalty
    )
    assert float(trained) == pytest.approx(float(passes[0].loss), rel=1e-5)
