"""The CPU kernels against TensorFlow's own ops, gradients included."""

import numpy as np
import pytest

from fedopt import tf
from fedopt.models.layers import conv_relu, conv_relu_pool, dense, dropout
from fedopt.xp import scaled
from fedopt.xp.dispatch import for_accelerator
from fedopt.xp.nn import cross_entropy


def assert_same_with_gradients(fast, plain, *shapes):
    draws = np.random.default_rng(0)
    inputs = [tf.constant(draws.normal(size=shape), tf.float32) for shape in shapes]
    mixture = draws.normal(size=plain(*inputs).shape).astype(np.float32)

    def with_gradients(function):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            outputs = function(*inputs)
            total = tf.reduce_sum(outputs * mixture)
        return [outputs, *tape.gradient(total, inputs)]

    for got, expected in zip(with_gradients(fast), with_gradients(plain), strict=True):
        np.testing.assert_allclose(got, expected, rtol=0, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize(
    ("image", "size", "padding"),
    [
        ((26, 26, 32), 3, "VALID"),
        ((14, 14, 32), 5, "SAME"),
        ((9, 13, 16), 3, "VALID"),
        ((7, 4, 16), 3, "SAME"),
        ((28, 28, 1), 3, "VALID"),
        ((9, 6, 1), 5, "SAME"),
        ((8, 8, 3), 3, "SAME"),
    ],
)
def test_convolutions_equal_tensorflows(image, size, padding, pooled):
    def fast(x, kernel, bias):
        layer = conv_relu_pool if pooled else conv_relu
        return layer({"c/kernel": kernel, "c/bias": bias}, "c", x, padding)

    def plain(x, kernel, bias):
        outputs = tf.nn.relu(tf.nn.conv2d(x, kernel, 1, padding) + bias)
        return tf.nn.max_pool2d(outputs, 2, 2, "VALID") if pooled else outputs

    assert_same_with_gradients(fast, plain, (3, *image), (size, size, image[2], 8), (8,))


def test_an_accelerator_gets_the_vendors_convolution():
    params = {"c/kernel": tf.ones([3, 3, 32, 8]), "c/bias": tf.ones(8)}

    def ops():
        layer = tf.function(lambda x: conv_relu_pool(params, "c", x, "SAME"), autograph=False)
        graph = layer.get_concrete_function(tf.TensorSpec([None, 8, 8, 32])).graph
        return {op.type for op in graph.get_operations()}

    assert "Conv2D" not in ops()
    token = for_accelerator.set(True)
    try:
        assert "Conv2D" in ops()
    finally:
        for_accelerator.reset(token)


def test_a_tall_dense_layer_equals_the_plain_one():
    assert_same_with_gradients(
        lambda x, kernel, bias: dense({"d/kernel": kernel, "d/bias": bias}, "d", x),
        lambda x, kernel, bias: x @ kernel + bias,
        *[(3, 2048), (2048, 5), (5,)],
    )


def test_cross_entropy_equals_tensorflows():
    labels, weights = tf.constant([2, 0, 1]), tf.constant([0.5, 0.0, 0.25])
    plain = tf.nn.sparse_softmax_cross_entropy_with_logits
    assert_same_with_gradients(
        lambda logits: cross_entropy(logits, labels, weights),
        lambda logits: tf.reduce_sum(plain(labels, logits) * weights),
        (3, 4),
    )


def test_dropout_keeps_the_mean_and_does_not_depend_on_padded_rows():
    key = tf.constant([1, 2], tf.int64)
    dropped = dropout(tf.ones([200, 100]), 0.25, key).numpy()
    assert set(np.unique(dropped)) == {0, np.float32(4 / 3)}
    assert dropped.mean() == pytest.approx(1, abs=0.02)
    np.testing.assert_array_equal(dropout(tf.ones([7, 100]), 0.25, key), dropped[:7])


def test_the_rate_is_folded_into_a_dense_gradient_without_changing_it():
    x, dy = tf.constant([[1.0, 2.0], [3.0, 4.0]]), tf.constant([[1.0], [10.0]])
    traced = tf.function(lambda a: scaled(tf.matmul(a, dy, True), 0.5), autograph=False)
    graph = traced.get_concrete_function(x).graph
    assert graph.outputs[0].op.inputs[0].op.type == "MatMul"
    np.testing.assert_array_equal(traced(x), [[15.5], [21.0]])
