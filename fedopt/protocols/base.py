"""The protocol interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from fedopt import trees
from fedopt.aggregators.base import Aggregator
from fedopt.algorithms.base import Algorithm
from fedopt.backend import Tree
from fedopt.population.corruption import Corruption
from fedopt.population.selection import Selection
from fedopt.protocols.cohorts import Cohorts
from fedopt.protocols.federation import Federation
from fedopt.registry import Registry
from fedopt.rounds.messages import State
from fedopt.settings import Settings


class Partners(NamedTuple):
    """The components that a protocol is to run with."""

    algorithm: Algorithm
    aggregator: Aggregator
    selection: Selection
    corruption: Corruption | None
    has_clock: bool
    uses_tff: bool
    flag: Callable[[str], str]
    """For messages: `flag("algorithm")` gives a text such as `--algorithm=scaffold`."""


@dataclass(frozen=True)
class Protocol(Settings, ABC):
    """Owns the round. Write `run_round`; its fields, made with `setting`, become flags.

    The class variables declare what it can do, so that other combinations are refused.
    """

    uses_clock: ClassVar[bool] = False
    """Whether it moves `fed.seconds`. If not, --client_speeds is refused."""
    steps_on_cohorts: ClassVar[bool] = False
    """Whether each server step has --clients_per_round updates, which a robust aggregator can
    compare and an attacker can see."""
    stale: ClassVar[Literal["updates", "models"] | None] = None
    """What clients send, if the server may step while they train."""
    averages_only: ClassVar[bool] = False
    """Whether `fed.apply` just subtracts the aggregate. See `fed.step_towards`."""
    is_serverless: ClassVar[bool] = False
    """Whether every client keeps a model, trains in every round, and is scored with that model."""
    flag_defaults: ClassVar[Mapping[str, Any]] = {}
    """Flags whose defaults differ for this protocol."""

    @abstractmethod
    def run_round(self, fed: Federation, state: State) -> State:
        """The server's state after one more round."""

    def init(self, fed: Federation, state: State) -> Tree:
        """The first value of `fed.kept`: any tree of arrays, whose shapes then stay the same."""
        return ()

    def saved(self, fed: Federation) -> Iterator[tuple[str, np.ndarray]]:
        """`fed.kept` as named arrays, for a checkpoint."""
        yield from trees.named_leaves(fed.engine.to_host(fed.kept), "protocol")

    def restored(self, fed: Federation, read: Callable[[str], np.ndarray]) -> Tree:
        """`fed.kept` from those arrays. It holds what `init` gave."""
        return fed.engine.to_device(trees.fill(fed.kept, "protocol", read))

    def selected(self, cohort: int, population: int) -> int:
        """How many clients `fed.select` asks for, given --clients_per_round."""
        return cohort

    def compared(self, cohort: int) -> int | None:
        """How many updates an aggregator gets at once, or None if the flags do not tell."""
        return cohort

    def planned_turns(self, cohorts: Cohorts, rounds: int) -> Mapping[int, int] | None:
        """The most turns that each client takes in so many rounds, if that is known in advance."""
        return None

    def fingerprint(self) -> str | None:
        """Of a file that it reads."""
        return None

    @classmethod
    def ignored_flags(cls, flags: Mapping[str, Any]) -> Mapping[str, str]:
        """The flags that it would not read. Each reason follows "--flag is set, but"."""
        return {} if cls.uses_clock else {"client_speeds": "this protocol has no clock. Drop it."}

    @classmethod
    def fixed_flags(cls) -> Mapping[str, Any]:
        """The values that hold for some of those all the same."""
        return {}

    def objection(self, run: Partners) -> str | None:
        """Why these components will not do, if so, to follow "--protocol is NAME, which"."""
        algorithm = run.flag("algorithm")
        if run.uses_tff:
            return "is more than one broadcast and one sum, unlike --engine=tff. Drop one."
        if not run.algorithm.uses_aggregator:
            return f"steps on clients' updates, and {algorithm} sends none. Use sync."
        if run.algorithm.preliminaries():
            return f"has one stage in a round, and {algorithm} has several stages. Use sync."
        if run.algorithm.has_server_rule:
            return (
                f"steps on clients' updates, and {algorithm} has a server rule of its own, for "
                "clients that start together. Use sync."
            )
        if self.averages_only and not run.algorithm.takes_local_steps:
            return f"averages clients' models, and {algorithm} trains none. Use sync."
        if self.steps_on_cohorts:
            return None
        if run.aggregator.holds_cohort:
            return f"takes updates singly, so {run.flag('aggregator')} cannot compare. Drop one."
        if run.corruption is not None and run.corruption.sees_honest_updates:
            return f"takes updates singly, so {run.flag('corruption')} sees no others. Drop one."
        return None

    def privacy_objection(self, flag: str) -> str | None:
        """Why ε would not hold, if so. `flag` is a text such as `--protocol=fedbuff`."""
        return (
            f"ε holds for one noised sum over the mechanism's own cohort, not for {flag}. Use sync."
        )


registry: Registry[Protocol] = Registry("protocol", Protocol, "fedopt.protocols")
