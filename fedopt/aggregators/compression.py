"""Lossy encodings of a client's update. The server gets what decoding would give."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from fedopt import xp
from fedopt.aggregators.base import Aggregator, Wrapper, size_in_bytes
from fedopt.aggregators.cohort import as_vector, from_vector
from fedopt.backend import Params, Tensor, Tree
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
        decoded = self.compression.transmit(update, xp.random.fold_in(key, 0))
        return self.inner.lift(decoded, weight, state, xp.random.fold_in(key, 1))

    def arriving(self, update: Params, state: Tree, key: Tensor) -> Params:
        decoded = self.compression.transmit(update, xp.random.fold_in(key, 0))
        return self.inner.arriving(decoded, state, xp.random.fold_in(key, 1))

    def bytes_sent(self, update: Params) -> int:
        return self.compression.bytes_sent(update)


@dataclass(frozen=True)
class ErrorFeedback(Wrapper):
    """Takes the place of `Compressed`. The client calls `transmit`, since it keeps the residual."""

    compression: Compression

    def transmit(self, update: Params, residual: Params, key: Tensor) -> tuple[Params, Params]:
        """What the server gets of the update and the residual together, and what is lost of it."""
        owed = {name: part + residual[name] for name, part in update.items()}
        decoded = self.compression.transmit(owed, xp.random.fold_in(key, 0))
        return decoded, residual | {name: owed[name] - decoded[name] for name in owed}

    def bytes_sent(self, update: Params) -> int:
        return self.compression.bytes_sent(update)


@dataclass(frozen=True)
class Feedback(Settings):
    compression_error_feedback: bool = setting(
        False, "Each client keeps what compression lost, and adds it to its next update."
    )

    def around(self, aggregator: Aggregator, compression: Compression) -> Aggregator:
        if self.compression_error_feedback:
            return ErrorFeedback(aggregator, compression)
        return compression.around(aggregator)


@registry.register("none")
class Lossless(Compression):
    """Updates travel as they are."""

    def transmit(self, update: Params, key: Tensor) -> Params:
        return update

    def bytes_sent(self, update: Params) -> int:
        return size_in_bytes(update)

    def around(self, aggregator: Aggregator) -> Aggregator:
        return aggregator


@registry.register("quantize")
class Quantize(Compression):
    """Rounds each tensor at random, without bias, to evenly spaced levels over its range."""

    bits: int = setting(8, "Bits for each number.", at_least=1, at_most=16, role="method")

    def _rounded(self, values: Tensor, key: Tensor) -> Tensor:
        # The range of a finite outlier can overflow in single precision.
        values = xp.astype(values, xp.float64)
        low, top = xp.min(values), 2.0**self.bits - 1
        gap = (xp.max(values) - low) / top
        place = xp.divide_no_nan(values - low, gap)
        below = xp.floor(place)
        goes_up = xp.random.uniform(values.shape, key) < xp.astype(place - below, xp.float32)
        level = xp.minimum(below + xp.astype(goes_up, xp.float64), top)
        return xp.astype(low + gap * level, xp.float32)

    def transmit(self, update: Params, key: Tensor) -> Params:
        names = enumerate(sorted(update))
        return {name: self._rounded(update[name], xp.random.fold_in(key, i)) for i, name in names}

    def bytes_sent(self, update: Params) -> int:
        """Each tensor's levels, and the two ends of its range."""
        return sum(math.ceil(math.prod(leaf.shape) * self.bits / 8) + 8 for leaf in update.values())


@registry.register("top_k")
class TopK(Compression):
    """Keeps the numbers of largest magnitude in the whole update."""

    fraction: float = setting(
        0.1, "Share of the numbers kept; at least one.", above=0, at_most=1, role="method"
    )

    def _kept(self, update: Params) -> int:
        return max(round(self.fraction * sum(math.prod(v.shape) for v in update.values())), 1)

    def transmit(self, update: Params, key: Tensor) -> Params:
        vector = as_vector(update)
        _, places = xp.top_k(xp.abs(vector), self._kept(update), sorted=False)
        sparse = xp.scatter(xp.take(vector, places), places, vector.shape[0])
        return from_vector(sparse, {name: list(leaf.shape) for name, leaf in update.items()})

    def bytes_sent(self, update: Params) -> int:
        """Four bytes for each number, and four for its place."""
        return 8 * self._kept(update)
