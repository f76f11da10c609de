"""A key is a Python integer here, so that deriving one never waits for a device."""

import hashlib
from typing import Any

import numpy as np

from fedopt.backend import Tensor
from fedopt.xp.arrays import Shape
from fedopt.xp.torch import device, torch


class NoKey(RuntimeError):
    """A draw in a step that is stacked or recorded."""


def as_key(words: np.ndarray) -> int:
    return _entropy(words)


def fold_in(key: Tensor, index: Tensor | int) -> int | None:
    if key is None:
        return None
    words = key if isinstance(key, int) else [int(word) for word in key]
    digest = hashlib.blake2b(f"{words}/{int(index)}".encode(), digest_size=16).digest()
    return int.from_bytes(digest, "little")


def _entropy(key: Tensor) -> int:
    if (mixed := fold_in(key, 0)) is None:
        raise NoKey("Stacked clients have no keys, and so cannot draw random numbers.")
    return mixed


def seed_of(key: Tensor) -> int:
    """A seed for one of PyTorch's generators."""
    return _entropy(key) % 2**63


def _draw(on_host: str, on_device: Any, shape: Shape, key: Tensor) -> Tensor:
    if device().type == "cuda":
        generator = torch.Generator(device()).manual_seed(seed_of(key))
        return on_device(tuple(shape), generator=generator, device=device())
    # PyTorch's generator for CPUs keeps 32 bits of its seed, so a long run would repeat draws.
    draws = getattr(np.random.default_rng(_entropy(key)), on_host)
    return torch.from_numpy(draws(tuple(shape), np.float32)).to(device())


def uniform(shape: Shape, key: Tensor) -> Tensor:
    return _draw("random", torch.rand, shape, key)


def normal(shape: Shape, key: Tensor) -> Tensor:
    return _draw("standard_normal", torch.randn, shape, key)
