"""The ε of Gaussian noise, by dp-accounting's Rényi or privacy-loss accountant."""

import contextlib
import functools
import logging
import math
from collections.abc import Callable, Iterator
from typing import Any

from fedopt.errors import FlagError

_NOISE_RANGE = (0.01, 10_000.0)
# A distribution's grid grows with ε and with 1 / noise, up to gigabytes and minutes.
_MOST_EPSILON_FOR_PLD, _LEAST_NOISE_FOR_PLD = 100, 0.3


@contextlib.contextmanager
def _library() -> Iterator[Any]:
    """dp-accounting, less its warning for each Rényi order that it leaves out of the bound."""
    import dp_accounting

    def is_news(record: logging.LogRecord) -> bool:
        return "failed to converge" not in str(record.msg)

    logger, stand_in = logging.getLogger("absl"), logging.NullHandler()
    logger.addFilter(is_news)
    # Finding no handler, absl would install one for good, which repeats all our own warnings.
    logging.root.addHandler(stand_in)
    try:
        yield dp_accounting
    finally:
        logger.removeFilter(is_news)
        logging.root.removeHandler(stand_in)


def _round(library: Any, rate: float, noise: float) -> Any:
    return library.PoissonSampledDpEvent(rate, library.GaussianDpEvent(noise))


@functools.lru_cache(4096)
def _cost_of_round(rate: float, noise: float) -> Any:
    with _library() as library:
        return library.rdp.RdpAccountant().compose(_round(library, rate, noise))


@functools.lru_cache(16)
def _losses_of_round(rate: float, noise: float) -> Any:
    with _library() as library:
        distributions = library.pld.privacy_loss_distribution
        return distributions.from_gaussian_mechanism(noise, sampling_prob=rate)


def epsilon(rate: float, noise: float, rounds: int, delta: float, accountant: str = "rdp") -> float:
    """ε after some rounds, in each of which a client takes part with probability `rate`."""
    one = _cost_of_round(rate, noise)
    with _library() as library:
        bound = float(library.rdp.compute_epsilon(one.orders, rounds * one.rdp, delta)[0])
    if accountant == "rdp" or bound > _MOST_EPSILON_FOR_PLD or noise < _LEAST_NOISE_FOR_PLD:
        return bound
    # Both are bounds, and the distribution's cut-off tails give none at a δ near 1e-15.
    losses = _losses_of_round(rate, noise).self_compose(rounds)
    return min(float(losses.get_epsilon_for_delta(delta)), bound)


def epsilon_of_one(noise: float, delta: float, accountant: str) -> float:
    """ε of a single release without sampling. Its privacy loss is normal, so `pld` is exact."""
    from scipy.optimize import brentq

    with _library() as library:
        event = library.GaussianDpEvent(noise)
        bound = float(library.rdp.RdpAccountant().compose(event).get_epsilon(delta))
        if accountant == "rdp" or not math.isfinite(bound):
            return bound
        loss = library.pld.privacy_loss_mechanism.GaussianPrivacyLoss(noise)

    def excess(epsilon: float) -> float:
        return loss.get_delta_for_epsilon(epsilon) - delta

    if excess(0) <= 0:
        return 0.0
    return float(brentq(excess, 0, bound)) if excess(bound) < 0 else bound


def _bracket(epsilon_at: Callable[[float], float], target: float) -> tuple[float, float]:
    """Too little noise for the target, and enough."""
    least, most = map(epsilon_at, reversed(_NOISE_RANGE))
    if not least < target < most:
        raise FlagError(
            "dp_target_epsilon",
            f"is {target:g}, but noise multipliers from {_NOISE_RANGE[0]:g} to "
            f"{_NOISE_RANGE[1]:g} give ε from {most:.3g} to {least:.3g}. Choose a value between.",
        )
    # Little noise is slow to account for, so the search comes from above.
    high = _NOISE_RANGE[1]
    while epsilon_at(max(high / 4, _NOISE_RANGE[0])) < target:
        high /= 4
    return max(high / 4, _NOISE_RANGE[0]), high


def search(epsilon_at: Callable[[float], float], target: float) -> float:
    """The least noise multiplier whose ε is at most `target`, to a millionth of its size."""
    from scipy.optimize import brentq

    epsilon_at = functools.cache(epsilon_at)
    low, high = _bracket(epsilon_at, target)
    noise = float(brentq(lambda noise: epsilon_at(noise) - target, low, high, rtol=1e-6))
    while epsilon_at(noise) > target:
        noise *= 1 + 1e-6
    return noise


@functools.lru_cache(64)
def noise_for(
    target: float, rate: float, rounds: int, delta: float, accountant: str = "rdp"
) -> float:
    """The least noise multiplier whose `epsilon` is at most `target`."""

    def epsilon_at(noise: float) -> float:
        return epsilon(rate, noise, rounds, delta, accountant)

    if accountant == "pld":
        return search(epsilon_at, target)
    bracket = _bracket(epsilon_at, target)
    with _library() as library:
        return float(
            library.calibrate_dp_mechanism(
                library.rdp.RdpAccountant,
                lambda noise: library.SelfComposedDpEvent(_round(library, rate, noise), rounds),
                target,
                delta,
                library.ExplicitBracketInterval(*bracket),
            )
        )
