from fedopt.backend import Tensor
from fedopt.xp.arrays import Shape
from fedopt.xp.tensorflow import tf

as_key = tf.constant


def fold_in(key: Tensor, index: Tensor | int) -> Tensor:
    """The random op scrambles its key, so little mixing does."""
    return tf.convert_to_tensor(key, tf.int64) * 6364136223846793005 + tf.cast(index, tf.int64) + 1


def uniform(shape: Shape, key: Tensor) -> Tensor:
    """Naming the algorithm keeps the draws the same on every device."""
    return tf.random.stateless_uniform(shape, key, alg="philox")


def normal(shape: Shape, key: Tensor) -> Tensor:
    return tf.random.stateless_normal(shape, key, alg="philox")


step_key = fold_in


def dropout_factors(shape: Shape, rate: float, key: Tensor) -> Tensor:
    return tf.cast(uniform(shape, key) >= rate, tf.float32) * (1 / (1 - rate))
