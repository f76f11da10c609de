"""Picks each method's best setting in a problem, and works out its figures."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from fedopt.analysis.grouping import Candidate, Method, Problem
from fedopt.analysis.measures import SPLITS, Measure, mean
from fedopt.analysis.runs import Run
from fedopt.errors import FlagError, did_you_mean
from fedopt.metrics import direction

_HEADLINES = ("accuracy", "recall_at_5", "loss")
_TARGET_PROGRESS = 0.95


@dataclass(frozen=True)
class Rule:
    """What the user asked for. What is None is chosen for each problem."""

    select_by: Measure | None = None
    metric: Measure | None = None
    window: int | None = None
    targets: Mapping[str, float] = field(default_factory=dict)
    """By the name of a problem or a task, or under "" for all."""

    def needs(self, column: str) -> bool:
        """Whether a report can show this column. The others need not stay in memory."""
        split, _, name = column.partition("/")
        asked = [measure.name for measure in (self.select_by, self.metric) if measure]
        return name in asked or (split in SPLITS and name in _HEADLINES)


def parse_measure(flag: str, text: str | None, split: str) -> Measure | None:
    """Reads `[min:|max:][SPLIT/]METRIC`."""
    if text is None:
        return None
    sign = {"min:": -1, "max:": 1}.get(text[:4])
    column = text[4:] if sign else text
    column = column if "/" in column else f"{split}/{column}"
    if not (sign := sign or direction(column)):
        hint = did_you_mean(column.partition("/")[2], _HEADLINES)
        raise FlagError(
            flag,
            f"is {text!r}, and its name does not tell whether more is better.{hint} "
            f"For a metric of your own, write min:{column} or max:{column}.",
        )
    return Measure(column, sign)


@dataclass(eq=False)
class Outcome:
    """How a method did. Without a winner, there are no runs and no figures."""

    method: Method
    winner: Candidate | None
    finals: list[float] = field(default_factory=list)
    """The reported metric, for each seed."""
    arrivals: list[int | None] = field(default_factory=list)
    """The first round at the target, for each seed."""

    @property
    def runs(self) -> list[Run]:
        return self.winner.counted if self.winner else []

    @property
    def is_provisional(self) -> bool:
        return self.winner is not None and self.winner.status != "done"

    @property
    def rounds_to_target(self) -> float:
        """The mean over the seeds, if all of them got there."""
        return mean([math.nan if first is None else first for first in self.arrivals])


class Contest:
    """One problem, judged."""

    def __init__(self, problem: Problem, rule: Rule) -> None:
        self.problem, self.window = problem, rule.window
        self.unmet: list[tuple[Measure, Measure]] = []
        """Each metric that was asked for and that these runs lack, with its stand-in."""
        candidates = [candidate for method in problem.methods for candidate in method.candidates]
        counted = [run for candidate in candidates for run in candidate.counted] or problem.runs
        self.select_by = self._measure(rule.select_by, ("train", "eval"), counted)
        self.scores = {
            candidate: mean([self.select_by.final(run, self.window) for run in candidate.counted])
            for candidate in candidates
        }
        self.outcomes = [
            Outcome(method, self.best(method.candidates)) for method in problem.methods
        ]
        winners = [run for outcome in self.outcomes for run in outcome.runs] or counted
        self.metric = self._measure(rule.metric, SPLITS[::-1], winners)
        splits = ("eval", "train") if self.metric.split == "test" else ()
        over_time = (self.metric.on(split) for split in splits)
        self.curve = _first_measured(over_time, winners) or self.metric
        """What the learning curves show, and what has to reach the target."""
        names = (name for name in (problem.name, problem.task, "") if name in rule.targets)
        name = next(names, None)
        self.target = self._default_target() if name is None else rule.targets[name]
        if self.curve.is_share and self.target is not None and not 0 <= self.target <= 1:
            raise FlagError(
                "target",
                f"is {self.target:g}, but {self.curve.column} of {problem.name} lies between 0 "
                "and 1. Write 0.9 for 90%, and TASK=VALUE for one task.",
            )
        for outcome in self.outcomes:
            outcome.finals = [self.metric.final(run, self.window) for run in outcome.runs]
            if self.target is not None:
                outcome.arrivals = [self.curve.first_round_at(r, self.target) for r in outcome.runs]

    def _measure(self, asked: Measure | None, splits: Sequence[str], runs: list[Run]) -> Measure:
        usual = [
            Measure(f"{split}/{name}", -1 if name == "loss" else 1)
            for name in _HEADLINES
            for split in splits
        ]
        akin = [asked, *(asked.on(split) for split in splits)] if asked else []
        found = _first_measured([*akin, *usual], runs) or asked or usual[-1]
        if asked and found != asked:
            self.unmet.append((asked, found))
        return found

    def best(self, candidates: Iterable[Candidate]) -> Candidate | None:
        """Finished settings come first. A tie goes to more seeds, then to the first run's name."""

        def rank(candidate: Candidate) -> tuple:
            score = self.select_by.sign * self.scores[candidate]
            seeds = candidate.counted
            return candidate.status != "done", -score, -len(seeds), seeds[0].name

        scored = (candidate for candidate in candidates if math.isfinite(self.scores[candidate]))
        return min(scored, key=rank, default=None)

    def _default_target(self) -> float | None:
        """A round number, most of the way from where the best method started to where it ended."""
        journeys = []
        for outcome in self.outcomes:
            end = mean([self.curve.final(run, self.window) for run in outcome.runs])
            if math.isfinite(end):
                start = mean([float(run.curve(self.curve.column)[1][0]) for run in outcome.runs])
                journeys.append((start, end))
        sign = self.curve.sign
        start, end = max(journeys, key=lambda journey: sign * journey[1], default=(0, 0))
        if not sign * (end - start) > 0:
            return None
        digits = -math.floor(math.log10(abs(end - start) / 25))
        level = start + _TARGET_PROGRESS * (end - start)
        return sign * math.floor(sign * level * 10**digits) / 10**digits

    @property
    def rivals(self) -> list[Run]:
        """The runs that make the scores."""
        return list({run: None for candidate in self.scores for run in candidate.counted})

    @property
    def evaluates_on(self) -> str | None:
        """What `eval/*` was measured on: validation or test, or None if that is not recorded."""
        splits = {str(run.data.get("eval_split")) for run in self.problem.runs}
        return next((split for split in ("test", "validation") if splits == {split}), None)

    def label(self, measure: Measure) -> str:
        """A metric in words, such as `Test accuracy`."""
        words = {"train": "training", "eval": self.evaluates_on or "evaluation"}
        name = measure.name.replace("_", " ")
        return f"{words.get(measure.split, measure.split).capitalize()} {name}"


def _first_measured(measures: Iterable[Measure], runs: Sequence[Run]) -> Measure | None:
    measured = (m for m in measures if any(len(run.curve(m.column)[1]) for run in runs))
    return next(measured, None)
