"""Example-level privacy: each client has its own ε, over all the steps that it has taken."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

from fedopt.privacy import accounting
from fedopt.privacy.base import Privacy


class Exposure(NamedTuple):
    """Of each of a client's examples."""

    chance: float
    """Of being in a step's batch."""
    steps: int


@functools.lru_cache(4096)
def epsilon(privacy: Privacy, noise: float, exposure: Exposure) -> float:
    assert privacy.dp_delta is not None
    chance, steps = exposure
    if not steps:
        return 0.0
    return accounting.epsilon(chance, noise, steps, privacy.dp_delta, privacy.accountant)


def _most_exposed(exposures: Iterable[Exposure]) -> list[Exposure]:
    """ε grows with both numbers, so the largest is among those that no other exceeds in both."""
    front: list[Exposure] = []
    for exposure in sorted(set(exposures), reverse=True):
        if not front or exposure.steps > front[-1].steps:
            front.append(exposure)
    return front


def largest_epsilon(privacy: Privacy, noise: float, exposures: Iterable[Exposure]) -> float:
    return max((epsilon(privacy, noise, one) for one in _most_exposed(exposures)), default=0.0)


def least_noise(privacy: Privacy, exposures: Iterable[Exposure]) -> float:
    """The multiplier that keeps every client's ε just within the target."""
    assert privacy.dp_target_epsilon is not None
    front = _most_exposed(exposures)
    return accounting.search(
        lambda noise: largest_epsilon(privacy, noise, front), privacy.dp_target_epsilon
    )
