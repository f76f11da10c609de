"""DP-FTRL (Kairouz et al., 2021) with buffered linear Toeplitz noise (Dvijotham et al., 2024)."""

import collections
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fedopt import rng, xp
from fedopt.aggregators.base import Aggregator
from fedopt.aggregators.clipping import Clipping
from fedopt.backend import Params, Tree
from fedopt.errors import FlagError, SettingError
from fedopt.population.selection import Call, Selection, Urn
from fedopt.privacy import accounting
from fedopt.privacy.base import Privacy, Sampling, registry
from fedopt.privacy.gaussian import PrivateMean
from fedopt.settings import setting

# McMahan, Xu and Zhang (2024), for 4,000 rounds and a separation of 400.
_DECAYS = "0.9999999999921251,0.9944453083640997,0.8985923474607591,0.4912001418098778"
_SCALES = "0.0070314825502323835,0.10613806907600574,0.1898159060327625,0.1966594748073734"
_MOST_BUFFERS = 16


@dataclass(frozen=True)
class Toeplitz:
    """The lower-triangular matrix C whose first column is 1, then Σ ωⱼ θⱼ^(t − 1) for t ≥ 1."""

    decays: tuple[float, ...]
    scales: tuple[float, ...]

    def column(self, rounds: int) -> np.ndarray:
        powers = np.power(self.decays, np.arange(rounds - 1)[:, None])
        return np.append(1, (powers * self.scales).sum(1))

    def sensitivity(self, rounds: int, separation: int, turns: int) -> float:
        """The most that one client can change C times the updates, in units of the bound.

        As the column never rises, the worst client comes as early and as often as it may.
        """
        blocks = math.ceil(rounds / separation)
        width = min(separation, rounds)
        total = np.cumsum(self.column(blocks * width).reshape(blocks, width), 0)
        total[turns:] -= total[: max(blocks - turns, 0)].copy()
        return math.sqrt(np.square(total.ravel()[:rounds]).sum())


@dataclass(frozen=True)
class CorrelatedMean(PrivateMean):
    """Adds C⁻¹z in place of z, so that later rounds take back part of the earlier noise."""

    matrix: Toeplitz

    def init(self, params: Params) -> Tree:
        # In single precision, the first decay would be 1.
        zeros = {name: xp.zeros(param.shape, xp.float64) for name, param in params.items()}
        return {**super().init(params), "buffers": [zeros for _ in self.matrix.decays]}

    def correlated(self, fresh: Params, state: Tree) -> tuple[Params, Tree]:
        noise, buffers = {}, [dict(buffer) for buffer in state["buffers"]]
        for name, draws in fresh.items():
            value = xp.astype(draws, xp.float64)
            for scale, buffer in zip(self.matrix.scales, buffers, strict=True):
                value = value - scale * buffer[name]
            for decay, buffer in zip(self.matrix.decays, buffers, strict=True):
                buffer[name] = decay * buffer[name] + value
            noise[name] = xp.astype(value, xp.float32)
        return noise, {**state, "buffers": buffers}


class SeparatedCohorts:
    """Draws uniformly among the clients whose last turn is at least `separation` rounds ago.

    A cohort depends on all those before it, so a resumed run draws them again.
    """

    def __init__(self, sampling: Sampling, separation: int) -> None:
        self._sampling, self._separation = sampling, separation
        self._rewind()

    def _rewind(self) -> None:
        self._round_num, self._rested = 0, Urn(self._sampling.population)
        self._resting: collections.deque[list[int]] = collections.deque()

    def __call__(self, call: Call) -> list[int]:
        if call.round_num < self._round_num:
            self._rewind()
        while self._round_num < call.round_num:
            self._round_num += 1
            if len(self._resting) == self._separation:
                for client in self._resting.popleft():
                    self._rested.put_back(client)
            draws = rng.generator(call.population.seed, "sampling", self._round_num)
            self._resting.append([self._rested.draw(draws) for _ in range(self._sampling.cohort)])
        return self._resting[-1]


def _shares(name: str, text: str) -> tuple[float, ...]:
    try:
        numbers = tuple(map(float, text.split(",")))
    except ValueError:
        numbers = ()
    if not 0 < len(numbers) <= _MOST_BUFFERS or not all(0 <= number <= 1 for number in numbers):
        raise SettingError(
            name, f"must be up to {_MOST_BUFFERS} numbers from 0 to 1, with commas, not {text!r}."
        )
    return numbers


@registry.register("blt")
class BufferedToeplitz(Privacy):
    """DP-FTRL: noise that partly cancels over the rounds, and cohorts that keep turns apart.

    The whole run is one Gaussian mechanism, and its ε owes nothing to sampling.
    """

    min_separation: int | None = setting(
        None, "b, the fewest rounds between turns; by default population ÷ cohort.", at_least=1
    )
    blt_decays: str = setting(_DECAYS, "θ for each buffer, with commas between.")
    blt_scales: str = setting(_SCALES, "ω for each buffer, with commas between.")

    def validate(self) -> None:
        super().validate()
        matrix = self.matrix
        if len(matrix.scales) != len(matrix.decays):
            raise SettingError("blt_scales", "must have as many numbers as --dp_blt_decays.")
        if math.fsum(matrix.scales) > 1:
            raise SettingError("blt_scales", "must add up to at most 1, or ε would not hold.")

    @property
    def matrix(self) -> Toeplitz:
        decays = _shares("blt_decays", self.blt_decays)
        return Toeplitz(decays, _shares("blt_scales", self.blt_scales))

    def objection(self, clipping: Clipping) -> str | None:
        if clipping.clip_quantile is None:
            return None
        return "states ε for one bound in all rounds. Drop --clip_quantile."

    def separation(self, sampling: Sampling) -> int:
        most = sampling.population // sampling.cohort
        if (self.min_separation or most) > most:
            raise FlagError(
                "dp_min_separation",
                f"is {self.min_separation}, but {sampling.population} clients fill only {most} "
                f"cohorts of {sampling.cohort}. Lower it, or --clients_per_round.",
            )
        return self.min_separation or most

    def sampler(self, sampling: Sampling, selection: Selection) -> Callable[[Call], list[int]]:
        return SeparatedCohorts(sampling, self.separation(sampling))

    def noised(self, mean: Aggregator, clipping: Clipping, cohort: int, noise: float) -> Aggregator:
        return CorrelatedMean(mean, clipping, cohort, noise, self.matrix)

    def epsilon(self, sampling: Sampling, noise: float, rounds: int) -> float:
        separation = self.separation(sampling)
        sensitivity = self.matrix.sensitivity(rounds, separation, math.ceil(rounds / separation))
        return accounting.epsilon_of_one(
            noise / sensitivity, self.delta(sampling.population), self.accountant
        )

    def least_noise(self, sampling: Sampling, target: float, rounds: int) -> float:
        return accounting.search(lambda noise: self.epsilon(sampling, noise, rounds), target)
