"""Measures a client's move from where the server stands now, and not from where it began.

FedAsync mixes in the client's model, which needs that. So do a model's statistics under any
asynchronous protocol: stale drifts, added one after another, would take a variance below zero.
"""

from fedopt import trees, xp
from fedopt.backend import Params, Tensor, Tree
from fedopt.rounds.messages import Broadcast, Outcome, State
from fedopt.rounds.round_spec import RoundSpec


def totals(spec: RoundSpec, sent: Broadcast, outcome: Outcome, share: Tensor) -> Tree:
    """A client's part of the sums. `share` is its weight times its discount."""
    names = spec.roles.statistics + (spec.roles.params if spec.stale == "models" else ())
    starts = {name: xp.astype(sent.weights[name], xp.float32) for name in names}
    return {
        "statistics": trees.scale(outcome.buffer_delta, share),
        "starts": trees.scale(starts, share),
        "share": share,
    }


def caught_up(moves: Params, state: State, totals: Tree) -> Params:
    """From the mean of discount · (start − end) to that of discount · (now − end)."""

    def lag(name: str) -> Tensor:
        now = xp.astype(state.weights[name], xp.float32) * totals["share"]
        return xp.divide_no_nan(now - totals["starts"][name], totals["weight"])

    return {name: move + lag(name) for name, move in moves.items()}
