"""Random draws that depend on a key alone, so that runs repeat and resume exactly.

The two frameworks give different draws for one key.
"""

import numpy as np

from fedopt.backend import Tensor
from fedopt.xp.arrays import Shape
from fedopt.xp.dispatch import dispatched


@dispatched
def as_key(words: np.ndarray) -> Tensor:
    """The key for a pair of int64, such as `fedopt.rng.key` gives."""


@dispatched
def fold_in(key: Tensor, index: Tensor | int) -> Tensor:
    """A new key for a step, layer or tensor. One key always gives the same draws."""


@dispatched
def step_key(key: Tensor, number: Tensor | int) -> Tensor:
    """`fold_in`, for a client's step. Dropout can use it in a stacked or recorded step too."""


@dispatched
def dropout_factors(shape: Shape, rate: float, key: Tensor) -> Tensor:
    """0 with the chance `rate`, and else 1 / (1 − rate)."""


@dispatched
def uniform(shape: Shape, key: Tensor) -> Tensor:
    """Draws from [0, 1)."""


@dispatched
def normal(shape: Shape, key: Tensor) -> Tensor:
    """Draws from the standard normal distribution."""
