"""The ResNet's fast layers against plain TensorFlow ops, differentiated by TensorFlow."""

import contextvars

import numpy as np
import pytest

import fedopt
from fedopt import rng, tf
from fedopt.engines import runtime
from fedopt.models.layers import group_norm
from fedopt.models.resnet import ResNet
from fedopt.xp.dispatch import for_accelerator
from fedopt.xp.nn import convolve_maps


def assert_alike_with_gradients(fast, plain, *shapes):
    """Both take [batch, height, width, channels] and weights; `plain` works in float64."""
    runtime.configure()
    draws = rng.generator(0, "test")
    inputs = [draws.normal(0.5, 1, shape).astype(np.float32) for shape in shapes]

    def with_gradients(function, dtype):
        tensors = [tf.constant(values, dtype) for values in inputs]
        with tf.GradientTape() as tape:
            tape.watch(tensors)
            outputs = function(*tensors)
        mixture = tf.constant(rng.generator(1, "test").normal(size=outputs.shape), dtype)
        return [outputs, *tape.gradient(outputs, tensors, mixture)]

    def in_pixel_layout(x, *weights):
        out = fast(tf.transpose(tf.reshape(x, [len(x), -1, x.shape[3]]), [1, 0, 2]), *weights)
        return tf.reshape(tf.transpose(out, [1, 0, 2]), [*x.shape[:3], -1])

    found, wanted = with_gradients(in_pixel_layout, tf.float32), with_gradients(plain, tf.float64)
    for ours, expected in zip(found, wanted, strict=True):
        np.testing.assert_allclose(ours, expected, rtol=0, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("size", [(6, 6), (8, 8), (1, 1), (2, 7), (5, 3), (4, 1)])
@pytest.mark.parametrize(("side", "accelerated"), [(1, False), (3, False), (3, True)])
def test_convolution_equals_tensorflows(size, side, accelerated):
    device = contextvars.copy_context()
    device.run(for_accelerator.set, accelerated)
    assert_alike_with_gradients(
        lambda x, kernel: device.run(convolve_maps, x, kernel, size),
        lambda x, kernel: tf.nn.conv2d(x, kernel, 1, "SAME"),
        (2, *size, 5),
        (side, side, 5, 7),
    )


@pytest.mark.parametrize("shape", [(2, 3, 2, 64), (1, 1, 1, 256), (3, 6, 6, 32)])
def test_group_norm_equals_its_definition(shape):
    def plain(x, gamma, beta):
        groups = tf.reshape(x, [*shape[:3], 32, -1])
        mean, variance = tf.nn.moments(groups, [1, 2, 4], keepdims=True)
        return tf.reshape((groups - mean) / tf.sqrt(variance + 1e-3), shape) * gamma + beta

    def fast(x, gamma, beta):
        return group_norm({"n/gamma": gamma, "n/beta": beta}, "n", x)

    assert_alike_with_gradients(fast, plain, shape, shape[3:], shape[3:])


@pytest.mark.parametrize(
    ("depth", "count"),
    [(18, 11_227_812), (34, 21_335_972), (50, 23_712_932), (101, 42_705_060), (152, 58_348_708)],
)
def test_parameter_counts(depth, count):
    task = fedopt.tasks.get("cifar100_image", model_id=f"resnet{depth}")
    assert sum(map(np.prod, task.model(None).shapes().values())) == count


def test_starting_weights_have_the_benchmarks_scales():
    weights = ResNet(18, 100).init(rng.generator(0, "test"))
    assert sum(values.size for values in weights.values()) == 11_227_812
    assert weights["output/kernel"].std() == pytest.approx(0.01, rel=0.02)
    for name, values in weights.items():
        assert values.dtype == np.float32
        if values.ndim == 4:
            assert values.var() == pytest.approx(2 / values[..., 0].size, rel=0.05), name
        elif values.ndim == 1:
            assert (values == name.endswith("gamma")).all(), name
