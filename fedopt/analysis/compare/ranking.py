"""The metrics by which a scenario's methods are tuned and reported, and their figures."""

import dataclasses
import math
from collections.abc import Iterable, Sequence

from fedopt.analysis.compare.measures import SPLITS, CostToTarget, Measure, Peak, mean
from fedopt.analysis.compare.outcome import MethodResult
from fedopt.analysis.compare.rule import HEADLINES, Rule
from fedopt.analysis.compare.scenarios import Method, Scenario, eval_split_of
from fedopt.analysis.load.runs import Run
from fedopt.analysis.render.words import in_a_sentence, listed
from fedopt.errors import FlagError
from fedopt.metrics import direction

_TARGET_PROGRESS = 0.95


class Ranking:
    """The methods of one scenario, each at its best."""

    def __init__(self, scenario: Scenario, rule: Rule) -> None:
        asked = rule.asked
        self.scenario, self.window, self.cost, self._rule = scenario, asked.window, rule.cost, rule
        self.interpolate, self.baseline = asked.interpolate, asked.baseline
        self.substitutes: list[tuple[Measure, Measure]] = []
        """Each metric that was asked for and that these runs lack, with the one used instead."""
        self.eval_split = eval_split_of(scenario.runs)
        self._names = [*sorted({run.headline for run in scenario.runs if run.headline}), *HEADLINES]
        candidates = [candidate for method in scenario.methods for candidate in method.candidates]
        self.scored_runs = list({run: None for one in candidates for run in one.counted})
        sound = self.scored_runs or scenario.runs
        ours = [run for run in sound if not run.is_imported] or sound
        if rule.metric is None and all(run.is_imported for run in sound):
            self._rule = dataclasses.replace(rule, metric=common_metric(sound))
        self.select_by = self._selection(ours)
        by_target = self._by_target(sound) if asked.select_by == "target" else None
        self.outcomes = [self._outcome_of(method, by_target) for method in scenario.methods]
        self.select_by = by_target or self.select_by
        winners = [run for outcome in self.outcomes for run in outcome.runs] or sound
        self.metric = self._reported_metric(winners)
        self.curve = _curve_of(self.metric, winners)
        """What the learning curves show, and what has to reach the target."""
        if asked.best_round:
            self.metric = Peak(self.curve.column, self.curve.sign)
        shared = dataclasses.replace(self.metric, column=f"{self.metric.column}_global")
        for outcome in self.outcomes:
            outcome.finals = [self.metric.final(run, self.window) for run in outcome.runs]
            outcome.shared_finals = [shared.final(run, self.window) for run in outcome.runs]
        self.given_target = self._given_target(self.curve)
        self.set_target(self._default_target() if self.given_target is None else self.given_target)

    def _by_target(self, runs: list[Run]) -> CostToTarget:
        curve = _curve_of(self._reported_metric(runs), runs)
        if (target := self._given_target(curve)) is None:
            raise FlagError(
                "select_by", f"is target, but --target gives {self.scenario.name} none."
            )
        return CostToTarget(curve.column, -1, curve, target, self.cost, self.interpolate)

    def _available(self, asked: Measure | None, splits: Sequence[str], runs: list[Run]) -> Measure:
        usual = self._usual_measures(splits)
        similar = [asked, *map(asked.on, splits)] if asked else []
        found = _first_measured([*similar, *usual], runs) or asked or usual[-1]
        if asked and found != asked:
            self.substitutes.append((asked, found))
        return found

    def _usual_measures(self, splits: Sequence[str]) -> list[Measure]:
        return [
            Measure(f"{s}/{name}", direction(name) or 1) for name in self._names for s in splits
        ]

    def _selection(self, runs: list[Run], *, is_personal: bool = False) -> Measure:
        """Validation rows where there are any, and else training rows, unless the user has said."""
        asked, has_validation = self._rule.select_by, eval_split_of(runs) == "validation"
        splits = ("eval", "train") if has_validation else ("train",)
        # A training metric always favours a personal method's most local setting.
        is_open = not self._rule.names_split or (is_personal and asked and asked.split == "train")
        if asked and is_open:
            asked = asked.on(splits[0])
        return self._available(asked, splits, runs)

    def _outcome_of(self, method: Method, by_target: CostToTarget | None) -> MethodResult:
        if by_target:
            quickest = MethodResult(method, by_target, self.window, self.scenario.seed_key)
            if quickest.winner:  # If no setting gets there, the usual rule picks one.
                return quickest
        runs = [run for one in method.candidates for run in one.counted]
        select_by = self.select_by
        if runs:
            known = len(self.substitutes)
            select_by = self._selection(runs, is_personal=method.is_personal)
            if len(method.candidates) == 1:
                del self.substitutes[known:]
                # There is nothing to choose, so any figure shows that it has a result.
                others = self._usual_measures(SPLITS)
                others += map(self._rule.metric.on, SPLITS) if self._rule.metric else ()
                select_by = _first_in_all([select_by, *others], runs) or select_by
            elif select_by.split == "eval" and eval_split_of(runs) == "test":
                raise FlagError(
                    "select_by",
                    f"is {select_by.column}, which {method.name} measured on the test data of "
                    f"{self.scenario.name}. That would flatter its result. Drop it, or run again "
                    "with --validation_fraction.",
                )
        return MethodResult(method, select_by, self.window, self.scenario.seed_key)

    def _reported_metric(self, winners: list[Run]) -> Measure:
        splits = SPLITS[::-1]
        shared = None
        if self._rule.metric is None and any(run.is_imported for run in winners):
            # Another tool may not have logged our first choice, and would then have no figure.
            shared = _first_in_all(self._usual_measures(splits), winners)
        return shared or self._available(self._rule.metric, splits, winners)

    def _given_target(self, curve: Measure) -> float | None:
        targets, names = self._rule.asked.targets(), (self.scenario.name, self.scenario.task, "")
        target = next((targets[name] for name in names if name in targets), None)
        if target is not None and curve.is_share and not 0 <= target <= 1:
            raise FlagError(
                "target",
                f"is {target:g}, but {curve.column} of {self.scenario.name} lies between 0 "
                "and 1. Write 0.9 for 90%, and TASK=VALUE for one task.",
            )
        return target

    def _default_target(self) -> float | None:
        """A round number, most of the way from where the best method started to where it ended."""
        spans = []
        for outcome in self.outcomes:
            end = mean([self.curve.final(run, self.window) for run in outcome.runs])
            if math.isfinite(end):
                start = mean([float(run.curve(self.curve.column)[1][0]) for run in outcome.runs])
                spans.append((start, end))
        sign = self.curve.sign
        start, end = max(spans, key=lambda span: sign * span[1], default=(0, 0))
        if not sign * (end - start) > 0:
            return None
        digits = -math.floor(math.log10(abs(end - start) / 25))
        level = start + _TARGET_PROGRESS * (end - start)
        return sign * math.floor(sign * level * 10**digits) / 10**digits

    def set_target(self, target: float | None) -> None:
        self.target = target
        if target is None:
            return
        for outcome in self.outcomes:
            outcome.first_rounds = [
                self.curve.first_round_at(run, target, self.interpolate) for run in outcome.runs
            ]

    def costs_to_target(self, outcome: MethodResult) -> list[float]:
        """For each seed; NaN for one that never got there."""
        pairs = zip(outcome.runs, outcome.first_rounds, strict=False)
        return [float(self.cost.at(run, first)) for run, first in pairs]

    def speedup(self, outcome: MethodResult) -> float:
        """The baseline's mean cost to the target, divided by this method's. NaN without either."""
        baseline = [one for one in self.outcomes if one.method.name == self.baseline]
        own = mean(self.costs_to_target(outcome))
        return mean(self.costs_to_target(baseline[0])) / own if baseline and own else math.nan

    @property
    def finished(self) -> list[MethodResult]:
        """Those whose results can be compared."""
        return [o for o in self.outcomes if math.isfinite(o.result) and not o.is_provisional]

    @property
    def best(self) -> MethodResult | None:
        return max(self.finished, key=lambda one: self.metric.sign * one.result, default=None)

    def is_best(self, outcome: MethodResult) -> bool:
        """A method is not the best if it stands alone. Equal results are all the best."""
        others, best = self.finished, self.best
        return bool(
            best and len(others) > 1 and outcome in others and outcome.result == best.result
        )

    def label(self, measure: Measure) -> str:
        """A metric in words, such as `test accuracy`."""
        if isinstance(measure, CostToTarget):
            goal = measure.curve.with_unit(measure.target)
            return f"{self.cost.noun} to {goal} {self.label(measure.curve)}"
        words = {"train": "training", "eval": self.eval_split or "evaluation"}
        return f"{words.get(measure.split, measure.split)} {measure.name.replace('_', ' ')}"

    def heading(self, measure: Measure) -> str:
        """Such as `Test accuracy (%)`."""
        label = self.label(measure)
        unit = " (%)" if measure.is_share else ""
        return label[:1].upper() + label[1:] + unit


def _curve_of(metric: Measure, runs: Sequence[Run]) -> Measure:
    """The final test is measured once, so another split stands for it from round to round."""
    splits = ("eval", "train") if metric.split == "test" else ()
    return _first_measured(map(metric.on, splits), runs) or metric


def _first_in_all(measures: Iterable[Measure], runs: Sequence[Run]) -> Measure | None:
    return next((m for m in measures if all(map(m.is_measured_in, runs))), None)


def _first_measured(measures: Iterable[Measure], runs: Sequence[Run]) -> Measure | None:
    return next((m for m in measures if any(map(m.is_measured_in, runs))), None)


def common_metric(runs: Sequence[Run]) -> Measure | None:
    """Held-out rows come before training rows, and a score before a loss. None if all diverged."""
    sound = [run for run in runs if run.status != "diverged"]
    own = {run: [c for c in run.columns if len(run.curve(c)[0])] for run in sound or runs}
    shared = [c for c in next(iter(own.values())) if all(c in other for other in own.values())]
    measures = [Measure(column, sign) for column in shared if (sign := direction(column))]
    measures = [one for one in measures if "std" not in one.name.split("_")]
    if not measures and not sound:
        return None
    if not measures:
        kinds = {listed(columns) or "none": run.name for run, columns in own.items()}
        found = "; ".join(f"{name} has {columns}" for columns, name in list(kinds.items())[:5])
        raise FlagError(
            "metric",
            f"must name what to report, since no known metric is in all the runs: {found}. For one "
            "of your own, write --metric=max:NAME or --metric=min:NAME.",
        )
    best = min(map(_rank, measures))
    first, *rivals = (measure for measure in measures if _rank(measure) == best)
    if rivals:
        names = in_a_sentence([measure.column for measure in (first, *rivals)], "or")
        raise FlagError(
            "metric",
            f"must say whether to report {names} of {next(iter(own)).name}, as in "
            f"--metric={first.column}.",
        )
    return first


def _rank(measure: Measure) -> tuple[bool, bool, bool, int]:
    is_loss = "loss" in measure.name.split("_")
    is_unusual = measure.name not in HEADLINES
    return measure.split == "train", is_loss, is_unusual, -SPLITS.index(measure.split)
