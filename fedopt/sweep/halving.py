"""Successive halving: at set rounds, only each method's best settings go on.

A verdict rests on the rows up to its round alone, so a sweep that is run again reaches the same.
"""

import csv
import math
import statistics
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from fedopt.analysis.compare.measures import are_tied
from fedopt.errors import InputError, did_you_mean
from fedopt.records.manifest import Manifest
from fedopt.sweep.grid import Grid
from fedopt.sweep.points import Point, Setting, contests

_LONGEST_WINDOW = 100
_BEFORE_EVALUATION = "starts before the first evaluation. Lower --rounds_per_eval."
_ON_TEST_DATA = (
    "which is measured on the test data, as there are no validation rows. "
    "Set validation_fraction above 0, or rank by a train/ metric."
)
_TOO_LOCAL = (
    "which always favours a personal method's most local setting. "
    "Drop it, to rank on validation rows."
)


@dataclass
class Verdict:
    survivors: set[Point] = field(default_factory=set)
    stopped: dict[Point, str] = field(default_factory=dict)
    """Each with the metric that it was ranked by."""


class SuccessiveHalving:
    """Settings compete where a report would make rivals of them: in one method and scenario."""

    def __init__(self, grid: Grid, points: Sequence[Point]) -> None:
        self._grid, self._halving = grid, grid.halving
        self._groups: list[list[Setting]] = []
        if self._halving.rungs:
            self._check(points)
            self._groups = contests(points)

    def _check(self, points: Sequence[Point]) -> None:
        last, longest = self._halving.rungs[-1], max(point.total_rounds for point in points)
        if last >= longest:
            problem = f"has round {last}, but no run goes beyond round {longest}. Lower it."
            raise self._grid.option_error("halving_rounds", problem)
        if any(point.config.monitoring.metrics_format != "fedopt" for point in points):
            problem = "is set, but halving reads our own columns. Drop --metrics_format."
            raise self._grid.option_error("halving_rounds", problem)

    def check_against_data(self, validated: Container[Point]) -> None:
        """Refuses a ranking that would mislead. `validated` are the points with validation rows."""
        for group in self._groups:
            points = [point for setting in group for point in setting]
            has_validation = all(point in validated for point in points)
            metric = self._metric(has_validation)
            rarest = max(point.config.monitoring.rounds_per_eval for point in points)
            if metric.startswith("eval/") and rarest > self._halving.rungs[0]:
                raise self._grid.option_error("halving_rounds", _BEFORE_EVALUATION)
            if len(group) == 1:
                continue
            if metric.startswith("eval/") and not has_validation:
                raise self._grid.option_error("halving_metric", f"is {metric}, {_ON_TEST_DATA}")
            if metric.startswith("train/") and any(point.config.is_personal for point in points):
                raise self._grid.option_error("halving_metric", f"is {metric}, {_TOO_LOCAL}")

    def halve(self, rung: int, failed: Container[Point]) -> Verdict:
        """Ranks the settings at this round. Every run has reached it, diverged or failed."""
        verdict, remaining = Verdict(), []
        for group in self._groups:
            entrants = [setting for setting in group if setting[0].total_rounds > rung]
            ranked = [point for setting in entrants for point in setting if point not in failed]
            if not ranked:
                continue
            metric = self._metric(all(map(_has_validation, ranked)))
            remaining.append(best := self._best(entrants, metric, rung, failed))
            verdict.survivors.update(point for setting in best for point in setting)
            verdict.stopped |= dict.fromkeys(ranked, metric)
        self._groups = remaining
        for point in verdict.survivors:
            del verdict.stopped[point]
        return verdict

    def _metric(self, has_validation: bool) -> str:
        return self._halving.metric or ("eval/loss" if has_validation else "train/loss")

    def _best(
        self, entrants: list[Setting], metric: str, rung: int, failed: Container[Point]
    ) -> list[Setting]:
        # In floats, 0.1 × 30 is above 3.
        places = math.ceil(Fraction(repr(self._halving.keep)) * len(entrants))
        sign = 1 if self._halving.lower_is_better else -1
        ranked = []
        for setting in entrants:
            scores = [math.nan if p in failed else self._score(p, metric, rung) for p in setting]
            if all(map(math.isfinite, scores)):
                ranked.append((sign * statistics.fmean(scores), setting))
        cut = max(sorted(score for score, _ in ranked)[:places], default=math.nan)
        # Nothing tells those that tie for the last place apart, so they all go on.
        return [setting for score, setting in ranked if score < cut or are_tied(score, cut)]

    def _score(self, point: Point, metric: str, rung: int) -> float:
        """The mean of the last tenth of the values up to the rung; NaN if it diverged by then."""
        files = point.config.files
        manifest = Manifest.read(files.manifest)
        if manifest.status == "diverged" and manifest.round_num < rung:
            return math.nan
        try:
            with files.metrics.open(newline="", encoding="utf-8-sig") as file:
                reader = csv.DictReader(file)
                rows = [row for row in reader if 0 < float(row["round_num"]) <= rung]
                values = [float(row[metric]) for row in rows if row.get(metric)]
        except (OSError, KeyError, TypeError, ValueError, csv.Error) as error:
            raise InputError(
                f"{files.metrics} cannot be ranked ({error!r}). "
                "Remove it, and the same command writes it again."
            ) from error
        if metric not in (columns := reader.fieldnames or ()):
            problem = f"is {metric}, which {point.name} lacks.{did_you_mean(metric, columns)}"
            raise self._grid.option_error("halving_metric", problem)
        if point.config.monitoring.keep_best and metric.startswith("eval/") and values:
            return min(values) if self._halving.lower_is_better else max(values)
        window = min(max(len(values) // 10, 1), _LONGEST_WINDOW)
        return sum(values[-window:]) / window if values else math.nan


def _has_validation(point: Point) -> bool:
    return Manifest.read(point.config.files.manifest).data.get("eval_split") == "validation"
