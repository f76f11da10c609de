"""Rules for which clients are asked to train."""

import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fedopt import rng
from fedopt.data.clients import ClientData
from fedopt.errors import FlagError
from fedopt.registry import Registry
from fedopt.settings import Settings, setting

_MODULUS = 2**31 - 1
_MULTIPLIER = 16807
_MOST_SIZES = 10_000_000


@dataclass(frozen=True)
class Population:
    """The training clients, known by their places from 0."""

    clients: ClientData
    seed: int

    def __len__(self) -> int:
        return len(self.clients)

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        """Each client's number of records."""
        return self.clients.sizes()

    @functools.cached_property
    def shuffled(self) -> np.ndarray:
        """All clients, in a random order that lasts for the whole run."""
        return rng.generator(self.seed, "turns").permutation(len(self))


@dataclass(frozen=True)
class Call:
    """What a selection knows when a round needs clients."""

    population: Population
    round_num: int
    wanted: int
    """How many clients the round expects to take."""
    taken: int
    """How many all earlier rounds have taken."""
    losses: Callable[[Sequence[int]], np.ndarray]
    """The model's loss on each of these clients' training rows. Set `uses_losses` to call it."""

    def generator(self) -> np.random.Generator:
        """Random draws that depend on the seed and the round alone."""
        return rng.generator(self.population.seed, "selection", self.round_num)


@dataclass(frozen=True)
class Selection(Settings, ABC):
    """Puts clients in order, and a round takes as many as it needs from the front.

    A selection keeps no state, so that a resumed run picks the same clients:

        @selection.register("largest")
        class Largest(selection.Selection):
            def order(self, call):
                return np.argsort(-call.population.sizes, kind="stable")
    """

    uses_losses: ClassVar[bool] = False
    """Whether it calls `call.losses`, which only a synchronous round can wait for."""
    flag_defaults: ClassVar[Mapping[str, Any]] = {}
    """Flags whose defaults differ for this selection."""

    @property
    def is_default(self) -> bool:
        """Whether it is `uniform` itself. A subclass may favour some clients."""
        return type(self) is Uniform

    @property
    def is_uniform(self) -> bool:
        """Whether every client is known to have the same chance."""
        return type(self) in (Uniform, UniformFast)

    @abstractmethod
    def order(self, call: Call) -> Iterable[int]:
        """Clients without repeats, the most wanted first. It may be lazy, and leave some out."""

    def check(self, population: int, wanted: int) -> None:
        """Raises an `InputError` if it cannot serve these numbers."""


registry: Registry[Selection] = Registry("selection", Selection, "fedopt.population")
get = registry.get
names = registry.names
register = registry.register


def _tff_order(population: int, seed: int, round_num: int) -> np.ndarray:
    start = int(np.random.RandomState(seed).randint(1, _MODULUS - 1))
    round_seed = pow(_MULTIPLIER, round_num, _MODULUS) * start % _MODULUS
    return np.random.RandomState(round_seed).permutation(population)


def uniform_cohort(population: int, size: int, seed: int, round_num: int) -> list[int]:
    """Clients without replacement: the very ones that TFF's sampler picks for this seed."""
    return _tff_order(population, seed, round_num)[:size].tolist()


class Urn:
    """The numbers below `size`, to draw without replacement. It stores only those that moved."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._moved: dict[int, int] = {}

    def __len__(self) -> int:
        return self._size

    def draw(self, draws: np.random.Generator) -> int:
        """One step of Fisher and Yates's shuffle: the last number fills the gap."""
        place, last = int(draws.integers(self._size)), self._size - 1
        number = self._moved.get(place, place)
        self._moved[place] = self._moved.get(last, last)
        self._moved.pop(last, None)
        self._size = last
        return number

    def put_back(self, number: int) -> None:
        self._moved[self._size] = number
        self._size += 1


@register("uniform")
class Uniform(Selection):
    """All clients are equally likely. The cohorts are those of TFF's sampler for the same seed."""

    def order(self, call: Call) -> Iterable[int]:
        return _tff_order(len(call.population), call.population.seed, call.round_num)


@register("uniform_fast")
class UniformFast(Selection):
    """As uniform, but with other cohorts, whose cost does not grow with the population."""

    def order(self, call: Call) -> Iterator[int]:
        urn, draws = Urn(len(call.population)), call.generator()
        while urn:
            yield urn.draw(draws)


@register("round_robin")
class RoundRobin(Selection):
    """Clients take turns, in an order that is shuffled once."""

    def order(self, call: Call) -> Iterable[int]:
        ring = call.population.shuffled
        start = call.taken % len(ring)
        return itertools.chain(ring[start:], ring[:start])


@register("by_size")
class BySize(Selection):
    """Each draw picks one of the remaining clients, with a chance in proportion to its size."""

    # Weights by size would count it a second time.
    flag_defaults: ClassVar[Mapping[str, Any]] = {"client_weighting": "uniform"}

    def check(self, population: int, wanted: int) -> None:
        if population > _MOST_SIZES:
            raise FlagError(
                "selection",
                f"needs the size of every client, and takes at most {_MOST_SIZES:,} of them, not "
                f"{population:,}. Use uniform_fast.",
            )

    def order(self, call: Call) -> Iterable[int]:
        # Exponential waits at these rates end in the order of successive weighted draws.
        sizes = call.population.sizes
        present = np.flatnonzero(sizes)
        return present[np.argsort(call.generator().exponential(1 / sizes[present]))]


@register("power_of_choice")
class PowerOfChoice(BySize):
    """Of d candidates drawn by size, those with the highest loss train (Cho et al., 2022)."""

    candidates: int | None = setting(
        None, "d; by default three times the cohort, or else all.", at_least=1, at_most=_MOST_SIZES
    )

    uses_losses: ClassVar[bool] = True

    def check(self, population: int, wanted: int) -> None:
        super().check(population, wanted)
        if self.candidates is not None and not wanted <= self.candidates <= population:
            raise FlagError(
                "power_of_choice_candidates",
                f"is {self.candidates}, but must lie between the {wanted} clients that a round "
                f"starts and the {population} that there are.",
            )

    def order(self, call: Call) -> Iterable[int]:
        drawn = itertools.islice(super().order(call), self.candidates or 3 * call.wanted)
        # A draw by size puts large clients first, and so would favour them in a tie.
        candidates = rng.generator(call.population.seed, "ties", call.round_num).permutation(
            list(drawn)
        )
        return candidates[np.argsort(-call.losses(candidates.tolist()), kind="stable")]
