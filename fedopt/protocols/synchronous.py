"""Federated averaging's round (McMahan et al., 2017)."""

import math
from collections.abc import Mapping

from fedopt.protocols.base import Partners, Protocol, registry
from fedopt.protocols.cohorts import Cohorts
from fedopt.protocols.federation import Federation
from fedopt.rounds.loader import Job
from fedopt.rounds.messages import State
from fedopt.settings import setting


@registry.register("sync")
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

    uses_clock = True
    steps_on_cohorts = True

    def run_round(self, fed: Federation, state: State) -> State:
        cohort = fed.select(state)
        if fed.has_clock:
            cohort = self._in_time(fed, cohort)
        for exchange in fed.exchanges:
            sent = fed.broadcast(state, exchange)
            replies = fed.train(sent, cohort, exchange)
            state = fed.apply(state, replies, exchange)
        return state

    def _in_time(self, fed: Federation, started: list[Job]) -> list[Job]:
        """Those that the server waits for. In a tie, the first selected wins."""
        seconds = {job: fed.duration(job) for job in started}
        awaited = sorted(started, key=seconds.__getitem__)
        if self.over_selection > 1:
            del awaited[fed.cohort_size :]
        deadline = self.deadline_seconds or math.inf
        in_time = {job for job in awaited if seconds[job] <= deadline}
        if started and not in_time:
            fed.warn_once(
                "In round %d nobody met --deadline_seconds=%g. The fastest client needed %.3g s.",
                *(fed.round_num, deadline, min(seconds.values())),
            )
        fed.seconds += min(seconds[awaited[-1]], deadline) if awaited else 0.0
        late = [job.client for job in started if job not in in_time]
        fed.count(started=late)
        fed.log("late_clients", len(late))
        return [job for job in started if job in in_time]

    def selected(self, cohort: int, population: int) -> int:
        # In floating point, 1.1 × 50 lies just above 55.
        return min(math.ceil(round(self.over_selection * cohort, 6)), population)

    def planned_turns(self, cohorts: Cohorts, rounds: int) -> Mapping[int, int]:
        return cohorts.turns(rounds)

    def objection(self, run: Partners) -> str | None:
        return None

    def privacy_objection(self, flag: str) -> str | None:
        if self.over_selection == 1:
            return None
        return (
            "with --over_selection one client can push another out of the cohort, which ε would "
            "not cover. Use --deadline_seconds."
        )
