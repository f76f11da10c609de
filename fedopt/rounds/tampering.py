"""How a corrupted client changes its update, and what it is shown of the honest ones.

Honest clients add their updates and squares to the partial. The attackers train afterwards, and
get those sums with the broadcast.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from fedopt import trees, xp
from fedopt.backend import Params, Tree
from fedopt.errors import FlagError
from fedopt.population.corruption import Honest
from fedopt.rng import Stream
from fedopt.rounds.loader import Job
from fedopt.rounds.messages import Accumulator, Broadcast, Upload
from fedopt.rounds.round_spec import RoundSpec

_UNSEEN = Honest({}, {}, None, None)


def in_order(spec: RoundSpec, jobs: Sequence[Job]) -> tuple[Sequence[Job], Sequence[Job]]:
    """Those that can train at once, and those that wait to see their updates."""
    if not spec.shows_honest_updates:
        return jobs, []
    return [v for v in jobs if not v.is_corrupted], [v for v in jobs if v.is_corrupted]


def nothing_seen(spec: RoundSpec, weights: Params) -> Tree:
    """What `Broadcast.honest` holds until the honest clients have trained."""
    if not spec.shows_honest_updates:
        return ()
    zeros = {name: xp.zeros(weights[name].shape, xp.float64) for name in spec.roles.params}
    none = xp.zeros([], xp.float64)
    return {"sums": zeros, "squares": zeros, "count": none, "attackers": none}


def count(spec: RoundSpec, upload: Upload) -> Upload:
    corrupted = xp.asarray(upload.standing.corrupted, xp.float32)
    return upload._replace(totals=upload.totals | {"corrupted": corrupted})


def observe(spec: RoundSpec, upload: Upload) -> Upload:
    """Adds an honest update to the sums. In single precision, a small deviation would drown."""
    sent, update, is_corrupted = upload.sent, upload.update, upload.standing.corrupted > 0
    own = {
        name: xp.where(is_corrupted, zero, xp.astype(update.get(name, zero), xp.float64))
        for name, zero in trees.zeros_like(sent.honest["sums"]).items()
    }
    count = 1 - xp.astype(is_corrupted, xp.float64)
    seen = {"sums": own, "squares": trees.map_leaves(xp.square, own), "count": count}
    return upload._replace(totals=upload.totals | {"honest": seen})


def informed(sent: Broadcast, honest: Accumulator, attackers: int) -> Broadcast:
    if "honest" not in honest.totals:  # This exchange carries no update.
        return sent
    return sent._replace(honest={**honest.totals["honest"], "attackers": np.float64(attackers)})


def _moments(shown: Tree, names: Sequence[str]) -> Honest:
    count, mean, deviation = shown["count"], {}, {}
    for name in names:
        total = shown["sums"][name]
        mean[name] = xp.divide_no_nan(total, count)
        spread = xp.maximum(shown["squares"][name] - total * mean[name], 0)
        deviation[name] = xp.sqrt(spread / xp.maximum(count - 1, 1))
    return Honest(mean, deviation, count, xp.asarray(shown["attackers"]))


def tamper(spec: RoundSpec, upload: Upload) -> Upload:
    corruption, sent, key = spec.corruption, upload.sent, upload.key
    assert corruption is not None

    def forge(own: Params) -> Params:
        honest = _moments(sent.honest, list(own)) if corruption.sees_honest_updates else _UNSEEN
        forged = corruption.tamper(own, honest, xp.random.fold_in(key, Stream.ATTACK))
        fits = isinstance(forged, Mapping) and forged.keys() == own.keys()
        if not fits or not all(xp.has_shape(xp.asarray(forged[n]), own[n].shape) for n in own):
            raise FlagError(
                "corruption", "has a `tamper` whose result lacks the update's names and shapes."
            )
        return {name: xp.astype(forged[name], own[name].dtype) for name in own}

    return upload._replace(update=xp.when(upload.standing.corrupted > 0, forge, upload.update))
