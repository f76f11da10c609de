"""Successive halving: at set rounds, only each method's best settings go on.

A verdict rests on the rows up to its round alone, so a sweep that is run again reaches the same.
"""

import csv
import json
import math
import statistics
from collections.abc import Container, Hashable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from fedopt.errors import InputError, did_you_mean
from fedopt.records.manifest import Manifest
from fedopt.sweep.grid import Grid
from fedopt.sweep.points import Point

_LONGEST_WINDOW = 100
_BEFORE_EVALUATION = "starts before the first evaluation. Lower --rounds_per_eval."

Setting = list[Point]
"""Runs that differ only in their seeds."""


@dataclass
class Verdict:
    survivors: set[Point] = field(default_factory=set)
    stopped: dict[Point, str] = field(default_factory=dict)
    """Each with the metric that it was ranked by."""
    warnings: list[str] = field(default_factory=list)


class SuccessiveHalving:
    """Settings compete where a report would make rivals of them: in one method and scenario."""

    def __init__(self, grid: Grid, points: Sequence[Point]) -> None:
        self._grid, self._halving = grid, grid.halving
        self._groups: list[list[Setting]] = []
        if self._halving.rungs:
            self._check(points)
            self._groups = _rival_settings(points)

    def _check(self, points: Sequence[Point]) -> None:
        last, longest = self._halving.rungs[-1], max(point.total_rounds for point in points)
        if last >= longest:
            problem = f"has round {last}, but no run goes beyond round {longest}. Lower it."
            raise self._grid.option_error("halving_rounds", problem)
        if any(point.config.monitoring.metrics_format != "fedopt" for point in points):
            problem = "is set, but halving reads our own columns. Drop --metrics_format."
            raise self._grid.option_error("halving_rounds", problem)
        self._check_evaluated(points, self._halving.metric or "")

    def _check_evaluated(self, points: Sequence[Point], metric: str) -> None:
        rarest = max(point.config.monitoring.rounds_per_eval for point in points)
        if metric.startswith("eval/") and rarest > self._halving.rungs[0]:
            raise self._grid.option_error("halving_rounds", _BEFORE_EVALUATION)

    def test_data_warning(self) -> str | None:
        """What to tell the user if the data has no validation rows."""
        metric = self._halving.metric or ""
        if not (self._halving.rungs and metric.startswith("eval/")):
            return None
        return (
            f"Halving ranks on test data, which flatters the results: {metric} is measured on "
            "it. Set --validation_fraction, or rank by a train/ metric."
        )

    def halve(self, rung: int, failed: Container[Point]) -> Verdict:
        """Ranks the settings at this round. Every run has reached it, diverged or failed."""
        verdict, remaining = Verdict(), []
        for group in self._groups:
            entrants = [setting for setting in group if setting[0].total_rounds > rung]
            ranked = [point for setting in entrants for point in setting if point not in failed]
            if not ranked:
                continue
            metric = self._metric(ranked, verdict.warnings if len(entrants) > 1 else [])
            remaining.append(best := self._best(entrants, metric, rung, failed))
            verdict.survivors.update(point for setting in best for point in setting)
            verdict.stopped |= dict.fromkeys(ranked, metric)
        self._groups = remaining
        for point in verdict.survivors:
            del verdict.stopped[point]
        return verdict

    def _metric(self, points: Sequence[Point], warnings: list[str]) -> str:
        """Personal models are ranked on validation rows, unless the user has chosen otherwise."""
        facts = [Manifest.read(point.config.files.manifest).data for point in points]
        is_personal = any(data.get("personal") for data in facts)
        has_validation = all(data.get("eval_split") == "validation" for data in facts)
        usual = "eval/loss" if is_personal and has_validation else "train/loss"
        metric = self._halving.metric or usual
        self._check_evaluated(points, metric)
        if is_personal and metric.startswith("train/"):
            advice = "Drop --halving_metric" if has_validation else "Set --validation_fraction"
            warnings.append(
                f"Halving ranks personal models by {metric}, which always favours the most local "
                f"setting. {advice}, to rank them on validation rows."
            )
        return metric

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
                tie_break = min(point.config.digest for point in setting)
                ranked.append((sign * statistics.fmean(scores), tie_break, setting))
        ranked.sort(key=lambda entry: entry[:2])
        return [setting for *_, setting in ranked[:places]]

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
        window = min(max(len(values) // 10, 1), _LONGEST_WINDOW)
        return sum(values[-window:]) / window if values else math.nan


def _rival_settings(points: Sequence[Point]) -> list[list[Setting]]:
    groups: dict[Hashable, dict[str, Setting]] = {}
    for point in points:
        conditions = point.flags_in_role("scenario", "method")
        # A report may pool partition seeds, and then needs a setting that went on with all of them.
        seeds = [*point.flags_in_role("seed"), "partition_seed"]
        conditions.pop("partition_seed", None)
        scenario = point.config.data.data_path, json.dumps(conditions)
        setting = point.apart_from(seeds)
        for method in point.methods:
            groups.setdefault((method, scenario), {}).setdefault(setting, []).append(point)
    return [list(group.values()) for group in groups.values()]
