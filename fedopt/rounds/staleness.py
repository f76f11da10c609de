"""What becomes of an update that was made from an older model.

It is discounted, and some moves are measured from where the server stands now. FedAsync mixes in
the client's model, which needs that. So do a model's statistics under any asynchronous protocol:
stale drifts, added one after another, would take a variance below zero.
"""

from dataclasses import dataclass
from typing import NamedTuple

from fedopt import trees, xp
from fedopt.aggregators.base import Wrapper
from fedopt.backend import Params, Tensor, Tree
from fedopt.rounds.messages import State, Upload
from fedopt.rounds.round_spec import RoundSpec


class StaleWeight(NamedTuple):
    """Stands in for a client's weight, which compression and clipping pass on untouched."""

    weight: Tensor
    discount: Tensor


@dataclass(frozen=True)
class Discounted(Wrapper):
    """Shortens the update and leaves its weight, so a mean of K still divides by K."""

    def lift(self, update: Params, weight: StaleWeight, state: Tree, key: Tensor) -> Tree:
        return self.inner.lift(trees.scale(update, weight.discount), weight.weight, state, key)


def discount(spec: RoundSpec, upload: Upload) -> Upload:
    """Adds the client's start to the sums, by its weight times its discount."""
    share = upload.outcome.weight * upload.standing.staleness_weight
    names = spec.roles.statistics + (spec.roles.params if spec.stale == "models" else ())
    starts = {name: xp.astype(upload.sent.weights[name], xp.float32) for name in names}
    totals = {
        "statistics": trees.scale(upload.outcome.buffer_delta, share),
        "starts": trees.scale(starts, share),
        "share": share,
    }
    return upload._replace(totals=upload.totals | totals)


def caught_up(moves: Params, state: State, totals: Tree) -> Params:
    """From the mean of discount · (start − end) to that of discount · (now − end)."""

    def lag(name: str) -> Tensor:
        now = xp.astype(state.weights[name], xp.float32) * totals["share"]
        return xp.divide_no_nan(now - totals["starts"][name], totals["weight"])

    return {name: move + lag(name) for name, move in moves.items()}
