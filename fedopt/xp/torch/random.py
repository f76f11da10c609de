"""A key is a Python integer here, so that deriving one never waits for a device."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedopt.backend import Tensor
from fedopt.xp.arrays import Shape
from fedopt.xp.torch import device, torch


class NoKey(RuntimeError):
    """A draw in a step that is stacked or recorded."""


@dataclass(frozen=True, slots=True)
class StepKey:
    """A step that is stacked or recorded has only `words`, as tensors, and so only dropout."""

    seed: int | None
    words: Sequence[Tensor]
    path: tuple[int, ...] = ()
    """What has been folded in since."""


def as_key(words: np.ndarray) -> int:
    return _entropy(words)


def fold_in(key: Tensor, index: Tensor | int) -> Tensor:
    if key is None:
        return None
    if isinstance(key, StepKey):
        if not isinstance(index, int):
            return fold_in(key.seed, index)
        return StepKey(fold_in(key.seed, index), key.words, (*key.path, index))
    words = key if isinstance(key, int) else [int(word) for word in key]
    digest = hashlib.blake2b(f"{words}/{int(index)}".encode(), digest_size=16).digest()
    return int.from_bytes(digest, "little")


def step_key(key: Tensor, number: Tensor | int) -> StepKey:
    seed = _entropy(key, int(number))
    # Signed integers of 32 bits, of which the first is odd.
    return StepKey(seed, ((seed % 2**32 | 1) - 2**31, (seed >> 32) % 2**32 - 2**31))


def _entropy(key: Tensor, index: int = 0) -> int:
    if (mixed := fold_in(key.seed if isinstance(key, StepKey) else key, index)) is None:
        raise NoKey("A step that is stacked or recorded can draw nothing but dropout.")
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


_tables: dict[tuple[Any, ...], Tensor] = {}


def _table(path: tuple[int, ...], size: int) -> Tensor:
    """Random odd numbers, always the same for one layer."""
    name = (str(device()), path)
    if (table := _tables.get(name)) is None or len(table) < size:
        bits = np.random.PCG64([len(path), *(index % 2**64 for index in path)])
        values = bits.random_raw(-(-size // 2)).view(np.int32) | 1
        # It outlives any `torch.func` transform that this call is in.
        with torch._C._DisableFuncTorch():
            table = _tables[name] = torch.from_numpy(values).to(device(), non_blocking=True)
    return table[:size]


def dropout_factors(shape: Shape, rate: float, key: Tensor) -> Tensor:
    """By multiply-shift hashing (Dietzfelbinger, 1996) of a table, with the step's two words.

    Unlike a generator's draws, it is plain arithmetic: it stacks and replays, is the same on every
    device, and gives a batch's first rows the same values however many rows follow.
    """
    key = key if isinstance(key, StepKey) else step_key(key, 0)
    table, (factor, offset) = _table(key.path, math.prod(shape)).view(tuple(shape)), key.words
    is_plain = isinstance(offset, int)
    hashed = (table * factor).add_(offset) if is_plain else torch.addcmul(offset, table, factor)
    is_kept = hashed >= min(round(rate * 2**32), 2**32 - 1) - 2**31
    return is_kept * (1 / (1 - rate) if rate < 1 else 0.0)
