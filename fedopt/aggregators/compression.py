"""Lossy encodings of a client's update. The server gets what decoding would give."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from fedopt import rng
from fedopt.aggregators.base import Aggregator, size_in_bytes
from fedopt.aggregators.cohort import as_vector, from_vector
from fedopt.aggregators.wrapper import Wrapper
from fedopt.backend import Params, Tensor, Tree, tf
from fedopt.registry import Registry
from fedopt.settings import Settings, setting


@dataclass(frozen=True)
class Compression(Settings, ABC):
    @abstractmethod
    def transmit(self, update: Params, key: Tensor) -> Params:
        """The update, encoded and decoded."""

    @abstractmethod
    def bytes_sent(self, update: Params) -> int:
        """The size of the encoding."""

    def around(self, aggregator: Aggregator) -> Aggregator:
        return Compressed(aggregator, self)


registry: Registry[Compression] = Registry("compression", Compression, "fedopt.aggregators")


@dataclass(frozen=True)
class Compressed(Wrapper):
    compression: Compression

    def lift(self, update: Params, weight: Tensor, state: Tree, key: Tensor) -> Tree:
        decoded = self.compression.transmit(update, rng.fold_in(key, 0))
        return self.inner.lift(decoded, weight, state, rng.fold_in(key, 1))

    def bytes_sent(self, update: Params) -> int:
        return self.compression.bytes_sent(update)


@registry.register("none")
@dataclass(frozen=True)
class Lossless(Compression):
    """Updates travel as they are."""

    def transmit(self, update: Params, key: Tensor) -> Params:
        return update

    def bytes_sent(self, update: Params) -> int:
        return size_in_bytes(update)

    def around(self, aggregator: Aggregator) -> Aggregator:
        return aggregator


@registry.register("quantize")
@dataclass(frozen=True)
class Quantize(Compression):
    """Rounds each tensor at random, without bias, to evenly spaced levels over its range."""

    bits: int = setting(8, "Bits for each number.", at_least=1, at_most=16, role="method")

    def _rounded(self, values: Tensor, key: Tensor) -> Tensor:
        # The range of a finite outlier can overflow in single precision.
        values = tf.cast(values, tf.float64)
        low, top = tf.reduce_min(values), 2.0**self.bits - 1
        gap = (tf.reduce_max(values) - low) / top
        place = tf.math.divide_no_nan(values - low, gap)
        below = tf.floor(place)
        goes_up = rng.uniform(values.shape, key) < tf.cast(place - below, tf.float32)
        level = tf.minimum(below + tf.cast(goes_up, tf.float64), top)
        return tf.cast(low + gap * level, tf.float32)

    def transmit(self, update: Params, key: Tensor) -> Params:
        names = enumerate(sorted(update))
        return {name: self._rounded(update[name], rng.fold_in(key, i)) for i, name in names}

    def bytes_sent(self, update: Params) -> int:
        """Each tensor's levels, and the two ends of its range."""
        return sum(math.ceil(math.prod(leaf.shape) * self.bits / 8) + 8 for leaf in update.values())


@registry.register("top_k")
@dataclass(frozen=True)
class TopK(Compression):
    """Keeps the numbers of largest magnitude in the whole update, and forgets the rest."""

    fraction: float = setting(
        0.1, "Share of the numbers kept; at least one.", above=0, at_most=1, role="method"
    )

    def _kept(self, update: Params) -> int:
        return max(round(self.fraction * sum(math.prod(v.shape) for v in update.values())), 1)

    def transmit(self, update: Params, key: Tensor) -> Params:
        vector = as_vector(update)
        places = tf.math.top_k(tf.abs(vector), self._kept(update), sorted=False).indices
        sparse = tf.scatter_nd(places[:, None], tf.gather(vector, places), vector.shape)
        return from_vector(sparse, {name: list(leaf.shape) for name, leaf in update.items()})

    def bytes_sent(self, update: Params) -> int:
        """Four bytes for each number, and four for its place."""
        return 8 * self._kept(update)
