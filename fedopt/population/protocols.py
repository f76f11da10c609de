"""When the server steps: once its cohort has answered, or as updates arrive."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from fedopt.errors import FlagError
from fedopt.registry import Registry
from fedopt.settings import Settings, setting

_LEAST_USUAL_CONCURRENCY = 10


@dataclass(frozen=True)
class Protocol(Settings):
    """When the server steps. Derive from `FedBuff` or `FedAsync` to discount in your own way."""

    flag_defaults: ClassVar[Mapping[str, Any]] = {}
    """Flags whose defaults differ for this protocol."""


registry: Registry[Protocol] = Registry("protocol", Protocol, "fedopt.population")
get = registry.get
names = registry.names
register = registry.register


@register("sync")
@dataclass(frozen=True)
class Synchronous(Protocol):
    """A cohort starts together from one model, and the server waits for it."""

    over_selection: float = setting(
        1.0,
        "Start this many times the cohort, and keep the first to finish.",
        at_least=1,
        at_most=1000,
        flag="over_selection",
        role="method",
    )
    deadline_seconds: float | None = setting(
        None,
        "Stop waiting after this many simulated seconds.",
        above=0,
        flag="deadline_seconds",
        role="method",
    )

    def started(self, cohort: int, population: int) -> int:
        # In floating point, 1.1 × 50 lies just above 55.
        return min(math.ceil(round(self.over_selection * cohort, 6)), population)


@register("fedbuff")
@dataclass(frozen=True)
class FedBuff(Protocol):
    """FedBuff (Nguyen et al., 2022): the server steps on every --clients_per_round arrivals.

    A client that finishes is replaced at once. An update that is τ steps old is multiplied by
    s(τ), which is (1 + τ)^−a or else 1 / (1 + slope · max(τ − b, 0)).
    """

    concurrency: int | None = setting(
        None,
        "Clients at work; by default twice --clients_per_round, at least 10, at most all.",
        at_least=1,
        at_most=1_000_000,
        flag="concurrency",
    )
    weight: Literal["polynomial", "hinge"] = setting("polynomial", "The form of s(τ).")
    exponent: float = setting(0.5, "a; at 0, age does not count.", at_least=0, at_most=100)
    hinge_after: int = setting(4, "b, the greatest τ that has its full weight.", at_least=0)
    hinge_slope: float = setting(10.0, "How fast the weight falls after b.", at_least=0)

    mixes_models: ClassVar[bool] = False
    """Whether an update leads from the server's model to the client's, and not from its start."""
    flag_defaults: ClassVar[Mapping[str, Any]] = {
        "client_weighting": "uniform",
        "client_speeds": "lognormal",
    }

    def discount(self, staleness: int) -> float:
        """What an update is multiplied by, after this many server steps since its client began."""
        if self.weight == "hinge":
            return 1 / (1 + self.hinge_slope * max(staleness - self.hinge_after, 0))
        return (1 + staleness) ** -self.exponent

    def at_work(self, buffer: int, population: int) -> int:
        if self.concurrency is None:
            return min(max(2 * buffer, _LEAST_USUAL_CONCURRENCY), population)
        if self.concurrency > population:
            raise FlagError(
                "concurrency",
                f"is {self.concurrency}, but there are only {population} clients. Lower it.",
            )
        return self.concurrency


@register("fedasync")
@dataclass(frozen=True)
class FedAsync(FedBuff):
    """FedAsync (Xie et al., 2019): each arriving model wᵢ is mixed in, as w ← (1 − m)w + m·wᵢ.

    m is α · s(τ), with FedBuff's s. The server's optimizer is given m(w − wᵢ), so the default,
    sgd at a rate of 1, is the paper's rule. The paper's clients are --algorithm=fedprox.
    """

    alpha: float = setting(
        0.8, "α, the share of a fresh model.", above=0, at_most=1, flag="fedasync_alpha"
    )

    mixes_models: ClassVar[bool] = True

    def discount(self, staleness: int) -> float:
        return self.alpha * super().discount(staleness)
