"""Is a method really behind the best, or could the seeds have made the difference?"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from fedopt.analysis.compare.measures import mean, spread
from fedopt.analysis.compare.outcome import MethodResult
from fedopt.analysis.compare.ranking import Ranking
from fedopt.analysis.render.tables import TextTable, number_format
from fedopt.analysis.render.words import NOTHING, in_a_sentence


@dataclass(frozen=True)
class Difference:
    """A method's result less the best method's, with its 95% interval: NaN for a single seed."""

    outcome: MethodResult
    best: MethodResult
    mean: float
    low: float
    high: float
    pairs: int
    """The seeds that both have. With 0, the interval treats them as independent samples."""

    @property
    def is_tie(self) -> bool:
        return self.low <= 0 <= self.high


def differences_of(ranking: Ranking) -> list[Difference]:
    best = ranking.best
    return [_difference(ranking, one, best) for one in ranking.finished if best and one is not best]


def _by_seed(ranking: Ranking, outcome: MethodResult) -> dict[Hashable, float]:
    """Empty if its runs share a seed, as the reference's may."""
    results = dict(zip(map(ranking.scenario.seed_key, outcome.runs), outcome.finals, strict=True))
    return results if len(results) == len(outcome.runs) else {}


def _difference(ranking: Ranking, outcome: MethodResult, best: MethodResult) -> Difference:
    own, theirs = _by_seed(ranking, outcome), _by_seed(ranking, best)
    gaps = [own[seed] - theirs[seed] for seed in own if seed in theirs]
    if len(gaps) > 1:
        centre, margin = mean(gaps), _margin(gaps)
    else:
        gaps, centre = [], outcome.result - best.result
        margin = _margin(outcome.finals, best.finals)
    return Difference(outcome, best, centre, centre - margin, centre + margin, len(gaps))


def _margin(*samples: Sequence[float]) -> float:
    """Student's for one sample, and Welch's for two. SciPy's tests fail where seeds all agree."""
    from scipy.special import stdtrit

    errors = [spread(list(sample)) / math.sqrt(len(sample)) for sample in samples]
    if not (total := math.hypot(*errors)) > 0:
        return total
    shares = ((error / total) ** 4 / (len(s) - 1) for error, s in zip(errors, samples, strict=True))
    return float(stdtrit(1 / sum(shares), 0.975)) * total


def ties_sentence(differences: Sequence[Difference]) -> str:
    names = [one.outcome.method.name for one in differences if one.is_tie]
    if not names:
        return ""
    best = differences[0].best.method.name
    return (
        f"With these seeds, {best} is not significantly better than {in_a_sentence(names, 'or')}."
    )


def table_of(ranking: Ranking, differences: Sequence[Difference]) -> TextTable:
    best, metric = differences[0].best, ranking.metric
    plain = number_format(metric, best.result)

    def number(value: float) -> str:
        return plain(value).replace("-", "−", 1) if value < 0 else plain(value)

    rows = []
    for one in differences:
        interval, verdict = NOTHING, "one seed"
        if not math.isnan(one.low):
            interval = f"{number(one.low)} to {number(one.high)}"
            if one.is_tie:
                verdict = "not significant"
            else:
                # The seeds that both have may rank them otherwise than all seeds do.
                verdict = "better" if metric.sign * one.mean > 0 else "worse"
        pairs = str(one.pairs or NOTHING)
        rows.append([one.outcome.method.name, number(one.mean), interval, pairs, verdict])
    unit = ", in percentage points" if metric.is_share else ""
    sentences = [f"Each method's {ranking.label(metric)} minus that of {best.method.name}{unit}."]
    if any(one.pairs for one in differences):
        sentences.append("Runs are paired by their seed, and the interval is a t-interval.")
    if any(not one.pairs and not math.isnan(one.low) for one in differences):
        sentences.append("Where seeds cannot be paired, the interval is Welch's.")
    caption = " ".join([*sentences, ties_sentence(differences)]).strip()
    header = ["Method", "Difference", "95% interval", "Pairs", "Verdict"]
    return TextTable(ranking.scenario.name, caption, header, rows)


COLUMNS = ("task", "method", "best", "metric", "difference", "low", "high", "pairs", "distinct")


def record_of(ranking: Ranking, one: Difference) -> dict[str, Any]:
    names = ranking.scenario.name, one.outcome.method.name, one.best.method.name
    is_distinct = one.low > 0 or one.high < 0
    values = *names, ranking.metric.column, one.mean, one.low, one.high, one.pairs, is_distinct
    return dict(zip(COLUMNS, values, strict=True))
