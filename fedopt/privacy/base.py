"""The interface of a privacy mechanism: its sampler, its noise, and the ε of the two together."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

from fedopt.aggregators.base import Aggregator
from fedopt.aggregators.clipping import Clipping
from fedopt.errors import FlagError, SettingError
from fedopt.population.selection import Call, Selection
from fedopt.registry import Registry
from fedopt.settings import Settings, setting

_LEAST_NOISE = 1e-100
_USUAL_DELTA = 1e-5
SWITCHES = ("dp_noise_multiplier", "dp_target_epsilon")


class Sampling(NamedTuple):
    """The numbers that ε takes as public."""

    population: int
    cohort: int


def is_on(flags: Mapping[str, Any]) -> bool:
    return any(flags.get(name) is not None for name in SWITCHES)


def unit_of(flags: Mapping[str, Any]) -> str | None:
    """What these flags protect, if anything: "client" or "example"."""
    return flags.get("dp_unit", "client") if is_on(flags) else None


@dataclass(frozen=True)
class Privacy(Settings, ABC):
    """A mechanism is off until it is given its noise, or an ε to meet."""

    dp_noise_multiplier: float | None = setting(
        None,
        "The noise on the sum of updates, or of a batch's gradients, in units of --clip_norm.",
        at_least=0,
        at_most=1e6,
        flag="dp_noise_multiplier",
    )
    dp_target_epsilon: float | None = setting(
        None,
        "Use the least noise that keeps ε this low over all rounds.",
        above=0,
        at_most=1e6,
        flag="dp_target_epsilon",
    )
    dp_unit: Literal["client", "example"] = setting(
        "client",
        "What ε protects: all of a client's data, or each example, by DP-SGD in every client.",
        flag="dp_unit",
    )
    dp_delta: float | None = setting(
        None,
        "The δ at which ε is stated; by default 1e-5, or a tenth of 1 / units if that is less.",
        above=0,
        below=1,
        flag="dp_delta",
    )
    dp_seed: int | None = setting(
        None,
        "Makes noise and sampling repeatable, and so known to anyone who has it; else a secret.",
        at_least=0,
        below=2**32,
        flag="dp_seed",
        role="seed",
    )
    dp_public_preprocessing: bool = setting(
        False,
        "States that the scales, categories or vocabulary fitted to the data are public.",
        flag="dp_public_preprocessing",
        role="ignored",
    )
    accountant: Literal["rdp", "pld"] = setting(
        "rdp", "Rényi divergences, or privacy loss distributions, which give a lower ε."
    )

    follows_uniform_fast: ClassVar[bool] = False
    """Whether its sampler has a quicker form for --selection=uniform_fast."""
    protects_examples: ClassVar[bool] = False
    """Whether it is the Gaussian noise on Poisson samples that --dp_unit=example adds."""

    def validate(self) -> None:
        if self.dp_noise_multiplier and self.dp_noise_multiplier < _LEAST_NOISE:
            raise SettingError(
                "dp_noise_multiplier",
                f"is {self.dp_noise_multiplier:g}, too little to account for. Give 0, or at least "
                f"{_LEAST_NOISE:g}.",
            )
        if self.dp_noise_multiplier is not None and self.dp_target_epsilon is not None:
            raise SettingError(
                "dp_target_epsilon", "finds the noise, but --dp_noise_multiplier sets it. Drop one."
            )

    @property
    def flag(self) -> str | None:
        """The flag that turns privacy on, or None if it is off."""
        values = zip(SWITCHES, (self.dp_noise_multiplier, self.dp_target_epsilon), strict=True)
        return next((name for name, value in values if value is not None), None)

    @property
    def per_client(self) -> bool:
        return self.flag is not None and self.dp_unit == "client"

    @property
    def per_example(self) -> bool:
        return self.flag is not None and self.dp_unit == "example"

    def delta(self, population: int) -> float:
        return min(_USUAL_DELTA, 0.1 / population) if self.dp_delta is None else self.dp_delta

    def fitted_to(self, population: int) -> "Privacy":
        """With its δ stated, for this many clients, or examples of the largest client."""
        if (delta := self.delta(population)) >= 1 / population:
            units = "examples" if self.per_example else "clients' data"
            raise FlagError(
                "dp_delta",
                f"is {delta:g}, which would allow publishing one of {population:,} {units} "
                f"outright. Drop it, or choose one well below {1 / population:.3g}.",
            )
        return dataclasses.replace(self, dp_delta=delta)

    def objection(self, clipping: Clipping) -> str | None:
        """Why this bound will not do, if so, to follow "--dp_mechanism is NAME, which"."""
        return None

    @abstractmethod
    def sampler(self, sampling: Sampling, selection: Selection) -> Callable[[Call], list[int]]:
        """Gives each round's whole cohort, by the law that `epsilon` assumes."""

    @abstractmethod
    def noised(self, mean: Aggregator, clipping: Clipping, cohort: int, noise: float) -> Aggregator:
        """The mean of the clipped updates, with noise of this multiplier."""

    @abstractmethod
    def epsilon(self, sampling: Sampling, noise: float, rounds: int) -> float:
        """After at least one round."""

    @abstractmethod
    def least_noise(self, sampling: Sampling, target: float, rounds: int) -> float:
        """The multiplier whose ε is just within the target."""

    def aggregator(
        self, mean: Aggregator, clipping: Clipping, sampling: Sampling, rounds: int
    ) -> Aggregator:
        noise = self.dp_noise_multiplier
        if noise is None:
            assert self.dp_target_epsilon is not None
            noise = self.least_noise(sampling, self.dp_target_epsilon, max(rounds, 1))
        return self.noised(mean, clipping, sampling.cohort, noise)


registry: Registry[Privacy] = Registry("mechanism", Privacy, "fedopt.privacy")
