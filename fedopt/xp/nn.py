"""The layers of the built-in models, each in the form that is fastest on its framework.

Images are [batch, height, width, channels], and kernels are laid out as in Keras.
"""

from collections.abc import Sequence

import numpy as np

from fedopt.backend import Tensor
from fedopt.xp.dispatch import dispatched


@dispatched
def relu(x: Tensor) -> Tensor:
    """max(x, 0)."""


@dispatched
def sigmoid(x: Tensor) -> Tensor:
    """1 / (1 + e⁻ˣ)."""


@dispatched
def softplus(x: Tensor) -> Tensor:
    """ln(1 + eˣ)."""


@dispatched
def log_softmax(x: Tensor) -> Tensor:
    """The logarithms of the softmax over the last axis."""


@dispatched
def cross_entropy(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """The weighted sum of the rows' cross-entropies, from logits so that divergence shows."""


@dispatched
def is_top_class(logits: Tensor, labels: Tensor) -> Tensor:
    """1.0 where the label has the largest logit, else 0.0."""


@dispatched
def half_sum_of_squares(tensors: Sequence[Tensor]) -> Tensor:
    """½ Σ x² over all the tensors."""


@dispatched
def dense(x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
    """x · kernel + bias."""


@dispatched
def sparse_dense(x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
    """`dense`, for inputs that are mostly zeros."""


@dispatched
def multi_hot(places: Tensor, width: int) -> Tensor:
    """Rows of zeros, each with 1 at its distinct `places`. The place `width` marks nothing."""


@dispatched
def rows_of(table: Tensor, indices: Tensor) -> Tensor:
    """The table's rows at these indices, as in an embedding, with a dense gradient."""


@dispatched
def conv_relu(x: Tensor, kernel: Tensor, bias: Tensor, padding: str) -> Tensor:
    """A convolution of stride 1, padded as SAME or VALID, then ReLU."""


@dispatched
def conv_relu_pool(x: Tensor, kernel: Tensor, bias: Tensor, padding: str) -> Tensor:
    """`conv_relu`, then a 2×2 max pool."""


@dispatched
def lstm(x: Tensor, kernel: Tensor, recurrent_kernel: Tensor, bias: Tensor) -> Tensor:
    """The outputs [time, batch, units] for inputs [time, batch, features], from a zero state."""


# A ResNet's small feature maps have a layout of the framework's own, from `stem` to `mean_of_maps`.

GROUPS = 32
EPSILON = 1e-3


@dispatched
def stem(
    images: Tensor, kernel: Tensor, gamma: Tensor, beta: Tensor
) -> tuple[Tensor, tuple[int, int]]:
    """A convolution and a 3×3 max pool, both of stride 2, with group norm and ReLU between.

    It returns the maps, and their height and width.
    """


@dispatched
def convolve_maps(maps: Tensor, kernel: Tensor, size: tuple[int, int]) -> Tensor:
    """A 1×1 or 3×3 convolution, of stride 1, that keeps the maps' `size`."""


@dispatched
def group_norm(maps: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    """Group normalization (Wu and He, 2018) in `GROUPS` groups."""


@dispatched
def mean_of_maps(maps: Tensor) -> Tensor:
    """Each map's mean, as [batch, channels]."""


def hash_buckets(words: Sequence[bytes], buckets: int) -> np.ndarray:
    """Each word's bucket. The benchmark defines it by TensorFlow's hash, whatever the backend."""
    from fedopt.xp.tensorflow import tf

    return tf.strings.to_hash_bucket_fast(words, buckets).numpy()
