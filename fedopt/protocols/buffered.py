"""Rounds in which the server steps on the first updates to arrive: FedBuff and FedAsync."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from fedopt import trees
from fedopt.errors import FlagError
from fedopt.protocols.base import Partners, Protocol, registry
from fedopt.protocols.buffers import Arrival, Buffers
from fedopt.protocols.federation import Federation
from fedopt.protocols.timeline import Flight, Moment, ServerStep, Timeline
from fedopt.rounds.messages import Broadcast, State
from fedopt.settings import setting

_LEAST_USUAL_CONCURRENCY = 10
_CLIENTS_PER_THREAD = 4


class _AtWork(NamedTuple):
    moment: Moment
    versions: dict[int, Broadcast]
    """What the clients at work were sent, by the round in which they began."""
    buffers: Buffers
    planned: list[tuple[ServerStep, list[Arrival]]]
    """The next steps. No model has a say in who arrives when, so they are known in advance."""


def _versions_in_use(moment: Moment) -> list[int]:
    """The rounds whose broadcasts some client has yet to train on."""
    return sorted({flight.round_num for flight in moment.flights if flight.reports})


@registry.register("fedbuff")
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
    weight: Literal["polynomial", "hinge"] = setting(
        "polynomial", "The form of s(τ).", flag="staleness_weight"
    )
    exponent: float = setting(
        0.5, "a; at 0, age does not count.", at_least=0, at_most=100, flag="staleness_exponent"
    )
    hinge_after: int = setting(
        4, "b, the greatest τ that has its full weight.", at_least=0, flag="staleness_hinge_after"
    )
    hinge_slope: float = setting(
        10.0, "How fast the weight falls after b.", at_least=0, flag="staleness_hinge_slope"
    )

    uses_clock = True
    steps_on_cohorts = True
    stale: ClassVar[Literal["updates", "models"]] = "updates"
    flag_defaults: ClassVar[Mapping[str, Any]] = {
        "client_weighting": "uniform",
        "client_speeds": "lognormal",
    }

    def run_round(self, fed: Federation, state: State) -> State:
        planned = self._planned(fed)
        step, arrivals = planned[0]
        sent = fed.broadcast(state)
        versions = {r: v._replace(honest=sent.honest) for r, v in fed.kept.versions.items()}
        versions[fed.round_num] = sent
        replies = fed.kept.buffers.replies(fed.round_num, [due for _, due in planned], versions)
        state = fed.apply(state, replies)

        in_use = {r: versions[r]._replace(honest=()) for r in _versions_in_use(step.after)}
        fed.kept = fed.kept._replace(moment=step.after, versions=in_use, planned=planned[1:])
        fed.seconds, fed.tally.dropouts = step.after.seconds, step.dropouts
        fed.count(started=step.starts, replied=[arrival.job for arrival in arrivals])
        fed.log("staleness", sum(fed.round_num - a.began for a in arrivals) / len(arrivals))
        return state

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

    def _planned(self, fed: Federation) -> list[tuple[ServerStep, list[Arrival]]]:
        """This round's step, and as many more as it takes to keep the threads busy."""
        cohorts, clock, planned = fed.resources.cohorts, fed.resources.clock, [*fed.kept.planned]

        def work(round_num: int, client: int, turn: int) -> tuple[float, bool] | None:
            if clock is None or not fed.engine.setup.loader.clients.size(client):
                return None
            job = cohorts.job(round_num, client, turn)
            return clock.seconds(round_num, job), not cohorts.drops_out(round_num, job)

        def arrival(flight: Flight, round_num: int) -> Arrival:
            job = cohorts.job(flight.round_num, flight.client, flight.turn)
            discount = self.discount(round_num - flight.round_num)
            return Arrival(flight.round_num, job._replace(discount=discount))

        concurrency = self.at_work(fed.cohort_size, fed.population)
        timeline = Timeline(concurrency, fed.cohort_size, cohorts.order, work)
        ahead = min(_CLIENTS_PER_THREAD * fed.engine.parallelism, concurrency) // fed.cohort_size
        while len(planned) <= ahead:
            step = timeline.step(planned[-1][0].after if planned else fed.kept.moment)
            planned.append((step, [arrival(f, step.after.round_num) for f in step.arrivals]))
        return planned

    def init(self, fed: Federation, state: State) -> _AtWork:
        self.at_work(fed.cohort_size, fed.population)
        return _AtWork(Moment(), {}, Buffers(fed.engine, fed.resources.store), [])

    def saved(self, fed: Federation) -> Iterator[tuple[str, np.ndarray]]:
        yield from fed.kept.moment.arrays()
        for began, sent in fed.kept.versions.items():
            yield from trees.named_leaves(fed.engine.to_host(sent), f"versions/{began}")

    def restored(self, fed: Federation, read: Callable[[str], np.ndarray]) -> _AtWork:
        moment = Moment.restored(read, fed.round_num, fed.seconds)
        template = fed.broadcast(fed.engine.setup.state)._replace(honest=())
        versions = {
            began: fed.engine.to_device(trees.fill(template, f"versions/{began}", read))
            for began in _versions_in_use(moment)
        }
        return fed.kept._replace(moment=moment, versions=versions)

    @classmethod
    def ignored_flags(cls, flags: Mapping[str, Any]) -> Mapping[str, str]:
        if flags.get("staleness_weight") == "hinge":
            return {"staleness_exponent": "--staleness_weight is hinge. Drop one."}
        reason = "the discount is polynomial. Set --staleness_weight=hinge too."
        return dict.fromkeys(("staleness_hinge_after", "staleness_hinge_slope"), reason)

    def objection(self, run: Partners) -> str | None:
        if not run.has_clock:
            return "needs --client_speeds."
        if run.selection.uses_losses:
            return (
                f"waits for nobody, and {run.flag('selection')} for candidates' losses. Drop one."
            )
        return super().objection(run)

    def privacy_objection(self, flag: str) -> str | None:
        return (
            f"with {flag} speed decides how often a client counts, and ε holds only for the "
            "mechanism's own sampler. Use sync."
        )


@registry.register("fedasync")
class FedAsync(FedBuff):
    """FedAsync (Xie et al., 2019): each arriving model wᵢ is mixed in, as w ← (1 − m)w + m·wᵢ.

    m is α · s(τ), with FedBuff's s. The server's optimizer is given m(w − wᵢ), so the default,
    sgd at a rate of 1, is the paper's rule. The paper's clients are --algorithm=fedprox.
    """

    alpha: float = setting(0.8, "α, the share of a fresh model.", above=0, at_most=1)

    steps_on_cohorts = False
    stale = "models"

    def discount(self, staleness: int) -> float:
        return self.alpha * super().discount(staleness)

    @classmethod
    def fixed_flags(cls) -> Mapping[str, Any]:
        return {"clients_per_round": 1, "client_weighting": "uniform"}

    @classmethod
    def ignored_flags(cls, flags: Mapping[str, Any]) -> Mapping[str, str]:
        reason = "--protocol=fedasync steps on each single arrival. Drop it."
        return {**super().ignored_flags(flags), **dict.fromkeys(cls.fixed_flags(), reason)}

    def objection(self, run: Partners) -> str | None:
        if (objection := super().objection(run)) or run.algorithm.takes_local_steps:
            return objection
        return f"mixes in clients' models, and {run.flag('algorithm')} trains none. Use fedbuff."
