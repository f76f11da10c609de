"""Who trains in each round, and how well."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fedopt import rng
from fedopt.errors import FlagError
from fedopt.population.selection import Call, Population, Selection
from fedopt.rounds.loader import Job
from fedopt.settings import Settings, setting

Losses = Callable[[Sequence[int]], np.ndarray]


@dataclass(frozen=True)
class Behaviour(Settings):
    dropout_probability: float = setting(
        0.0, "Chance that a sampled client does not take part.", at_least=0, below=1, role="method"
    )
    straggler_probability: float = setting(
        0.0,
        "Chance that a client finishes only some of its steps.",
        at_least=0,
        at_most=1,
        role="method",
    )
    corrupted_fraction: float = setting(
        0.0, "Share of the population that is corrupted, for the whole run.", at_least=0, at_most=1
    )
    score_corrupted_clients: bool = setting(
        False, "Count the attackers' own models too in a personal method's eval/* and test/*."
    )


def corrupted_clients(population: int, fraction: float, seed: int) -> np.ndarray:
    """A mask over the population. A larger fraction adds clients to a smaller one's."""
    count = math.floor(fraction * population + 0.5)
    if count == 0:
        raise FlagError(
            "corrupted_fraction", f"is {fraction}, which is none of {population} clients. Raise it."
        )
    return rng.generator(seed, "corruption").permutation(population) < count


def _no_losses(clients: Sequence[int]) -> np.ndarray:
    raise FlagError("selection", "calls call.losses, so it must set uses_losses.")


class Cohorts:
    """Samples each round's clients, and decides which straggle, drop out or are corrupted."""

    def __init__(
        self,
        population: Population,
        selection: Selection,
        wanted: int,
        behaviour: Behaviour,
        seed: int,
        private_sampler: Callable[[Call], Iterable[int]] | None = None,
        secret: int | None = None,
    ) -> None:
        """`secret` seeds the batches and the noise of example-level privacy."""
        self._secret, self.population = secret, len(population)
        selection.check(len(population), wanted)
        self._population, self._selection, self._wanted = population, selection, wanted
        self.behaviour, self._seed, self._private_sampler = behaviour, seed, private_sampler
        self._corrupted = None
        if fraction := behaviour.corrupted_fraction:
            self._corrupted = corrupted_clients(len(population), fraction, seed)

    def order(self, round_num: int, taken: int) -> Iterator[int]:
        """The clients that the selection wants in this round, the most wanted first."""
        call = Call(self._population, round_num, self._wanted, taken, _no_losses)
        return self._checked(self._selection.order(call))

    def _checked(self, order: Iterable[int]) -> Iterator[int]:
        named, population = set(), len(self._population)
        for client in order:
            if not isinstance(client, int | np.integer) or not 0 <= client < population:
                raise FlagError(
                    "selection", f"names {client!r}, but clients are 0 to {population - 1}."
                )
            if client in named:
                raise FlagError("selection", f"names client {client} twice in one order.")
            named.add(client)
            yield int(client)

    def draw(self, round_num: int, losses: Losses = _no_losses) -> Iterable[int]:
        """The clients that are asked to train in a synchronous round."""
        taken = (round_num - 1) * self._wanted
        losses = losses if self._selection.uses_losses else _no_losses
        call = Call(self._population, round_num, self._wanted, taken, losses)
        if self._private_sampler is not None:
            return self._private_sampler(call)
        return itertools.islice(self._checked(self._selection.order(call)), self._wanted)

    def turns(self, draws: int) -> Counter[int]:
        """How often each client is asked to train in so many draws."""
        return Counter(client for number in range(draws) for client in self.draw(number + 1))

    def job(self, round_num: int, client: int, turn: int = 0) -> Job:
        job = Job(client, self.is_corrupted(client), turn=turn, secret=self._secret)
        if self._happens("straggler", self.behaviour.straggler_probability, round_num, job):
            return job._replace(progress=self._uniform("progress", round_num, job))
        return job

    def is_corrupted(self, client: int) -> bool:
        return self._corrupted is not None and bool(self._corrupted[client])

    def drops_out(self, round_num: int, job: Job) -> bool:
        return self._happens("dropout", self.behaviour.dropout_probability, round_num, job)

    def _happens(self, purpose: str, chance: float, round_num: int, job: Job) -> bool:
        return chance > 0 and self._uniform(purpose, round_num, job) < chance

    def _uniform(self, purpose: str, round_num: int, job: Job) -> float:
        return rng.generator(self._seed, purpose, *job.address(round_num)).random()
