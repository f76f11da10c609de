"""Random streams that depend on what they are for, never on what was drawn before."""

import hashlib

import numpy as np

from fedopt.xp.random import fold_in, normal, uniform

__all__ = ["fold_in", "generator", "key", "normal", "uniform"]


def _digest(seed: int, purpose: str, indices: tuple[int, ...]) -> bytes:
    address = "/".join([str(int(seed)), purpose, *(str(int(index)) for index in indices)])
    return hashlib.blake2b(address.encode(), digest_size=16).digest()


def generator(seed: int, purpose: str, *indices: int) -> np.random.Generator:
    """A NumPy generator for one purpose and, say, one round and client."""
    entropy = int.from_bytes(_digest(seed, purpose, indices), "little")
    return np.random.Generator(np.random.PCG64(entropy))


def key(seed: int, purpose: str, *indices: int) -> np.ndarray:
    """A pair of int64 for the draws of `xp.random`."""
    return np.frombuffer(_digest(seed, purpose, indices), "<i8").copy()


class Stream:
    """For `xp.random.fold_in`. A client's steps count up from 0, so the other uses are negative.

    Two names share a number only if they are never folded into the same key.
    """

    AGGREGATOR = CLIPPED_COUNT = -1
    ALGORITHM = -2
    BATCH = -3
    ATTACK = PREMIX = GLOBAL_GENERATORS = -4
    PLUGINS = -5
    ROW_NOISE = PROTOCOL = -6
