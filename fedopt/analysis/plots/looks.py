"""A colour and a marker for each method. Within a figure, no two methods share either."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from fedopt.analysis.outcome import Outcome
from fedopt.analysis.ranking import Ranking

# Okabe and Ito's colours less the yellow, which colour-blind readers can tell apart, and five more.
_COLOURS = (
    *("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#333333"),
    *("#882255", "#999933", "#6A3DB8", "#8C510A", "#999999"),
)
_MARKERS = "os^DvPX<>*pd"
_FIRST_DASHED = 7
MOST_METHODS = len(_COLOURS)


class Look(NamedTuple):
    colour: str
    marker: str
    line: str

    def of_a_line(self, **changes: Any) -> dict[str, Any]:
        """Arguments for matplotlib's lines."""
        size = 4.5 if self.marker in "*PX" else 3.2
        line = {"color": self.colour, "linestyle": self.line, "linewidth": 1}
        return line | {"marker": self.marker, "markersize": size, "markeredgewidth": 0.3} | changes


class Looks:
    def __init__(self, methods: Sequence[str]) -> None:
        self._places = {name: place for place, name in enumerate(methods[:MOST_METHODS])}

    def among(self, names: Sequence[str]) -> list[Look]:
        """A report's first twelve methods always look the same. Others take what is left."""
        taken = {self._places.get(name) for name in names}
        free = (place for place in range(MOST_METHODS) if place not in taken)
        places = [self._places[name] if name in self._places else next(free) for name in names]
        return [Look(_COLOURS[i], _MARKERS[i], "-" if i < _FIRST_DASHED else "--") for i in places]

    def of(self, outcomes: Sequence[Outcome]) -> list[Look]:
        return self.among([outcome.method.name for outcome in outcomes])


def drawable(ranking: Ranking, outcomes: list[Outcome]) -> tuple[list[Outcome], str]:
    """As many methods as one figure can tell apart, and a sentence if that is not all."""

    def rank(outcome: Outcome) -> float:
        return math.inf if math.isnan(outcome.result) else -ranking.metric.sign * outcome.result

    best = sorted(outcomes, key=rank)[:MOST_METHODS]
    return [outcome for outcome in outcomes if outcome in best], omission_note(len(outcomes))


def omission_note(methods: int) -> str:
    if methods <= MOST_METHODS:
        return ""
    return f" Only the best {MOST_METHODS} of {methods} methods are drawn."
