"""A method's best setting, and the others that score the same."""

import math
from collections.abc import Callable, Hashable, Iterable

from fedopt.analysis.compare.measures import Measure, are_tied, mean
from fedopt.analysis.compare.scenarios import Candidate, Method
from fedopt.analysis.load.runs import Run
from fedopt.analysis.render.words import assignments, natural_order


class MethodResult:
    """How a method did. Without a winner, there are no runs and no figures."""

    def __init__(
        self,
        method: Method,
        select_by: Measure,
        window: int | None,
        seed_of: Callable[[Run], Hashable],
    ) -> None:
        self.method, self.select_by = method, select_by
        self._window, self._seed_of = window, seed_of
        self._loss = Measure(f"{select_by.split}/loss", -1)
        self.scores = {one: self._score(select_by, one.counted) for one in method.candidates}
        self.winner = self.best(method.candidates)
        self.runs = self.winner.counted if self.winner else []
        self.tied = [one for one in self._in_order(method.candidates) if self._is_tied(one)]
        """The other settings with the winner's score."""
        self.finals: list[float] = []
        """The reported metric, for each seed."""
        self.shared_finals: list[float] = []
        """The same of the shared model, where clients have personal ones."""
        self.first_rounds: list[float] = []
        """The first round at the target, or NaN, for each seed."""

    def _score(self, measure: Measure, runs: Iterable[Run]) -> float:
        return mean([measure.final(run, self._window) for run in runs])

    def _lead(self, measure: Measure, one: Candidate, other: Candidate) -> float:
        """How far one setting is ahead: 0 in a tie, and NaN if either lacks the metric.

        Only the seeds that both have count, if any, since a seed may bring an easier split.
        """
        shared = set(map(self._seed_of, one.counted)) & set(map(self._seed_of, other.counted))
        own, theirs = (
            self._score(measure, [r for r in runs if not shared or self._seed_of(r) in shared])
            for runs in (one.counted, other.counted)
        )
        return 0 if are_tied(own, theirs) else measure.sign * (own - theirs)

    def _in_order(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        """Those that can win: first by their number of seeds, and then by their values."""
        scored = [one for one in candidates if math.isfinite(self.scores[one])]
        return sorted(
            [one for one in scored if one.status == "done"] or scored,
            key=lambda one: (-len(one.counted), natural_order(self.described(one))),
        )

    def best(self, candidates: Iterable[Candidate]) -> Candidate | None:
        """A tie goes to the lower loss on the same rows, and then to the first in order."""
        best = None
        for one in self._in_order(candidates):
            if (
                not best
                or (self._lead(self.select_by, one, best) or self._loss_lead(one, best)) > 0
            ):
                best = one
        return best

    def _loss_lead(self, one: Candidate, other: Candidate) -> float:
        return self._lead(self._loss, one, other)

    def _is_tied(self, one: Candidate) -> bool:
        winner = self.winner
        return bool(winner and one is not winner and self._lead(self.select_by, one, winner) == 0)

    @property
    def is_settled_by_loss(self) -> bool:
        """Whether the winner has a lower loss than all that tie with it."""
        return all(self.winner and self._loss_lead(self.winner, one) > 0 for one in self.tied)

    def described(self, candidate: Candidate) -> str:
        """What tells a setting from its rivals."""
        return assignments(candidate.settings, self.method.axes)

    @property
    def result(self) -> float:
        return mean(self.finals)

    @property
    def has_shared_result(self) -> bool:
        return math.isfinite(mean(self.shared_finals))

    @property
    def is_provisional(self) -> bool:
        return self.winner is not None and self.winner.status != "done"

    @property
    def has_open_rivals(self) -> bool:
        """Whether a setting that has yet to finish may take the winner's place."""
        rivals = (one for one in self.method.candidates if one is not self.winner)
        ended = ("done", "diverged", "stopped")
        return self.winner is not None and any(one.status not in ended for one in rivals)

    @property
    def is_tuned(self) -> bool:
        return len(self.method.candidates) > 1

    @property
    def failure(self) -> str | None:
        """Why there is no winner, such as `diverged`, if all settings ended alike."""
        statuses = {candidate.status for candidate in self.method.candidates}
        is_alike = self.winner is None and len(statuses) == 1 and "done" not in statuses
        return statuses.pop() if is_alike else None
