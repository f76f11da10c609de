"""Who trains in each round, and how well."""

import math

import numpy as np

from fedopt import rng
from fedopt.errors import FlagError
from fedopt.flags.config import Config
from fedopt.records.metrics import Row
from fedopt.rounds.feed import Cohort, Feed, Visit

_MODULUS = 2**31 - 1
_MULTIPLIER = 16807


def uniform_cohort(population: int, size: int, seed: int, round_num: int) -> list[int]:
    """Clients without replacement: the very ones that TFF's sampler picks for this seed."""
    start = int(np.random.RandomState(seed).randint(1, _MODULUS - 1))
    round_seed = pow(_MULTIPLIER, round_num, _MODULUS) * start % _MODULUS
    return np.random.RandomState(round_seed).permutation(population)[:size].tolist()


def poisson_cohort(population: int, size: int, seed: int, round_num: int) -> list[int]:
    """Each client on its own, with the probability that gives `size` of them on average."""
    draws = rng.generator(seed, "sampling", round_num).random(population)
    return np.flatnonzero(draws < size / population).tolist()


def corrupted_clients(population: int, fraction: float, seed: int) -> np.ndarray:
    """A mask over the population. A larger fraction adds clients to a smaller one's."""
    count = math.floor(fraction * population + 0.5)
    if count == 0:
        raise FlagError(
            "corrupted_fraction", f"is {fraction}, which is none of {population} clients. Raise it."
        )
    return rng.generator(seed, "corruption").permutation(population) < count


class Cohorts:
    """Samples each round's clients, and decides what befalls them."""

    def __init__(self, config: Config, feed: Feed) -> None:
        self._training, self._behaviour, self._feed = config.training, config.behaviour, feed
        self._sample = uniform_cohort if config.privacy.flag is None else poisson_cohort
        self._corrupted = None
        if fraction := config.behaviour.corrupted_fraction:
            self._corrupted = corrupted_clients(len(feed.clients), fraction, config.training.seed)

    def draw(self, round_num: int) -> tuple[Cohort, Row]:
        """The cohort, and the columns that describe it."""
        training, behaviour = self._training, self._behaviour
        assert training.client_datasets_random_seed is not None
        clients = self._sample(
            len(self._feed.clients),
            training.clients_per_round,
            training.client_datasets_random_seed,
            round_num,
        )
        visits = [visit for visit in map(Visit, clients) if self._feed.size(visit)]
        row: Row = {}
        if behaviour.dropout_probability:
            sampled, chance = len(visits), behaviour.dropout_probability
            visits = [v for v in visits if self._uniform("dropout", round_num, v) >= chance]
            row["train/dropouts"] = sampled - len(visits)
        if behaviour.straggler_probability:
            visits = [self._slowed(round_num, visit) for visit in visits]
            row["train/stragglers"] = sum(visit.progress is not None for visit in visits)
        if (corrupted := self._corrupted) is not None:
            visits = [self._corrupt(v) if corrupted[v.client] else v for v in visits]
            row["train/corrupted_clients"] = sum(bool(corrupted[v.client]) for v in visits)
        return Cohort(round_num, visits), row | {"train/num_clients": len(visits)}

    def _uniform(self, purpose: str, round_num: int, visit: Visit) -> float:
        return rng.generator(self._training.seed, purpose, round_num, visit.client).random()

    def _slowed(self, round_num: int, visit: Visit) -> Visit:
        if self._uniform("straggler", round_num, visit) >= self._behaviour.straggler_probability:
            return visit
        return visit._replace(progress=self._uniform("progress", round_num, visit))

    def _corrupt(self, visit: Visit) -> Visit:
        behaviour = self._behaviour
        return visit._replace(
            update_scale=behaviour.update_scale, flips_labels=behaviour.flips_labels
        )
