"""DP-FedAvg (McMahan et al., 2018), with a fixed or an adaptive bound."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from fedopt import rng, trees, xp
from fedopt.aggregators.base import Aggregate, Aggregator
from fedopt.aggregators.clipping import Clipped, Clipping
from fedopt.backend import Params, Tensor, Tree
from fedopt.population.selection import Call, Selection, UniformFast
from fedopt.privacy import accounting
from fedopt.privacy.base import Privacy, Sampling, registry
from fedopt.rng import Stream

_CLIENTS_PER_COUNT_NOISE = 20


@dataclass(frozen=True)
class PrivateMean(Clipped):
    """The noised sum of the clipped updates, over a fixed denominator. `inner` is a `Mean`."""

    expected_clients: int
    noise_multiplier: float = field(compare=False)
    """It enters the graphs as state, so a resumed run keeps the noise that it was given."""

    def init(self, params: Params) -> Tree:
        noise = xp.asarray(self.noise_multiplier, xp.float64)
        return {**super().init(params), "noise_multiplier": noise}

    def lift(self, update: Params, weight: Tensor, state: Tree, key: Tensor) -> Tree:
        return super().lift(update, xp.ones([]), state, key)

    def correlated(self, fresh: Params, state: Tree) -> tuple[Params, Tree]:
        """The noise to add, given this round's standard normal draws, and the state after it."""
        return fresh, state

    def finish(self, partial: Tree, state: Tree, key: Tensor) -> Aggregate:
        bound, noise = state["bound"], xp.astype(state["noise_multiplier"], xp.float32)
        clipped, clients = xp.unstack(partial["counts"])
        next_bound = bound
        if self.clipping.clip_quantile is not None:
            # Andrew et al. (2021), theorem 1. Each client adds ±½ to the count, and the count
            # and the sum together cost what one release at `noise` does.
            count_noise = xp.maximum(self.expected_clients / _CLIENTS_PER_COUNT_NOISE, noise)
            noise = noise * xp.rsqrt(1 - xp.square(noise / (2 * count_noise)))
            count = (
                clipped
                - clients / 2
                + count_noise * xp.random.normal([], xp.random.fold_in(key, Stream.CLIPPED_COUNT))
            )
            next_bound = self.clipping.next_bound(bound, count / self.expected_clients + 0.5)
        total = partial["inner"]["sum"]
        fresh = {
            name: xp.random.normal(total[name].shape, xp.random.fold_in(key, i))
            for i, name in enumerate(sorted(total))
        }
        draws, state = self.correlated(fresh, state)
        noised = {name: total[name] + noise * bound * draws[name] for name in fresh}
        metrics = {
            "train/clip_norm": bound,
            "train/clipped_fraction": xp.divide_no_nan(clipped, clients),
            "privacy/noise_multiplier": state["noise_multiplier"],
            "privacy/noise_stddev": noise * bound / self.expected_clients,
        }
        update = trees.scale(noised, 1 / self.expected_clients)
        return Aggregate(update, {**state, "bound": next_bound}, metrics)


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
