import itertools
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from fedopt import rng
from fedopt.aggregators.base import Aggregator
from fedopt.aggregators.clipping import Clipping
from fedopt.population.selection import Call, Selection, UniformFast
from fedopt.privacy import accounting
from fedopt.privacy.base import Privacy, Sampling, registry
from fedopt.privacy.mechanism import PrivateMean


def poisson_cohort(population: int, size: int, seed: int, round_num: int) -> list[int]:
    """Each client on its own, with the probability that gives `size` of them on average."""
    draws = rng.generator(seed, "sampling", round_num).random(population)
    return np.flatnonzero(draws < size / population).tolist()


@registry.register("gaussian")
class Gaussian(Privacy):
    """DP-FedAvg (McMahan et al., 2018): Poisson sampling, and fresh noise in each round."""

    follows_uniform_fast: ClassVar[bool] = True
    protects_examples: ClassVar[bool] = True

    def sampler(self, sampling: Sampling, selection: Selection) -> Callable[[Call], list[int]]:
        population, cohort = sampling

        def by_client(call: Call) -> list[int]:
            return poisson_cohort(population, cohort, call.population.seed, call.round_num)

        def by_count(call: Call) -> list[int]:
            """The same law: a binomial number of clients, all equally likely."""
            draws = rng.generator(call.population.seed, "sampling", call.round_num)
            count = draws.binomial(population, cohort / population)
            return list(itertools.islice(selection.order(call), count))

        return by_count if isinstance(selection, UniformFast) else by_client

    def noised(self, mean: Aggregator, clipping: Clipping, cohort: int, noise: float) -> Aggregator:
        return PrivateMean(mean, clipping, cohort, noise)

    def epsilon(self, sampling: Sampling, noise: float, rounds: int) -> float:
        rate = sampling.cohort / sampling.population
        return accounting.epsilon(
            rate, noise, rounds, self.delta(sampling.population), self.accountant
        )

    def least_noise(self, sampling: Sampling, target: float, rounds: int) -> float:
        rate = sampling.cohort / sampling.population
        return accounting.noise_for(
            target, rate, rounds, self.delta(sampling.population), self.accountant
        )
