"""The model that one client would use."""

import dataclasses

from fedopt import xp
from fedopt.algorithms.fedavg import FedAvg
from fedopt.backend import Params
from fedopt.rounds.client import ClientSide
from fedopt.rounds.messages import Broadcast, Memory, Work
from fedopt.rounds.recipe import Recipe, Roles
from fedopt.rounds.scoring import Scorer


def personal_weights(
    recipe: Recipe, scorer: Scorer, sent: Broadcast, work: Work, memory: Memory
) -> Params:
    """The weights in which it differs from `sent`'s. `work` has the rows to fine-tune on."""
    client = ClientSide(recipe, recipe.algorithm, scorer).client(sent, work, memory)
    own = {**memory.personal, **recipe.algorithm.scored_params(client)}
    if not recipe.finetunes:
        return own
    return _finetuned(recipe, scorer, sent._replace(weights={**sent.weights, **own}), work)


def _finetuned(recipe: Recipe, scorer: Scorer, sent: Broadcast, work: Work) -> Params:
    """After plain steps of the client's optimizer, on shared and personal weights alike."""
    if recipe.finetune_rate is not None:
        sent = sent._replace(lr=xp.asarray(recipe.finetune_rate, xp.float32))
    roles = recipe.roles
    everything = Roles(
        params=tuple(sorted(roles.params + roles.personal_params)),
        statistics=tuple(sorted(roles.statistics + roles.personal_statistics)),
    )
    plain = dataclasses.replace(recipe, algorithm=FedAvg(), roles=everything)
    side, nothing = ClientSide(plain, plain.algorithm, scorer), Memory((), {})
    progress = side.steps(sent, side.client(sent, work, nothing), work, nothing)
    return {**progress.local.params, **progress.statistics}
