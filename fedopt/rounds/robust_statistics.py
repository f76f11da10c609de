"""The median of the clients' batch statistics, which no minority can move far.

It serves beside every robust aggregator: it needs no setting, whatever a statistic's scale, and
it never takes a variance below zero.
"""

from fedopt import xp
from fedopt.aggregators.median import Median
from fedopt.backend import Params, Tree
from fedopt.rounds.messages import Broadcast, Outcome, State, is_used
from fedopt.rounds.round_spec import RoundSpec

_MEDIAN = Median()


def zero(spec: RoundSpec, statistics: Params) -> Tree:
    return _MEDIAN.zero(statistics) if spec.takes_median_of_statistics else ()


def lift(spec: RoundSpec, sent: Broadcast, outcome: Outcome) -> Tree:
    if not spec.takes_median_of_statistics:
        return ()
    ends = {n: xp.astype(sent.weights[n], xp.float32) - d for n, d in outcome.buffer_delta.items()}
    return _MEDIAN.lift(ends, outcome.weight, (), None)


def merge(first: Tree, second: Tree) -> Tree:
    return _MEDIAN.merge(first, second) if is_used(first) else ()


def buffer_deltas(state: State, partial: Tree, totals: Tree) -> Params:
    """From the median to where the server stands, less any discount for staleness."""
    ends = _MEDIAN.finish(partial, (), None).update
    share = xp.divide_no_nan(totals.get("share", totals["weight"]), totals["weight"])
    return {n: share * (xp.astype(state.weights[n], xp.float32) - end) for n, end in ends.items()}
