"""The model that one client would use."""

import dataclasses
import functools

from fedopt import trees, xp
from fedopt.backend import Params, Tensor, Tree
from fedopt.rounds.client import ClientSide, plainly_trained
from fedopt.rounds.messages import Broadcast, ClientState, JobData
from fedopt.rounds.round_spec import Roles, RoundSpec
from fedopt.rounds.scoring import Scorer, full_mask


def personal_weights(
    spec: RoundSpec, scorer: Scorer, sent: Broadcast, work: JobData, memory: ClientState
) -> Params:
    """The weights in which it differs from `sent`'s. `work` has the rows to fine-tune on."""
    mixed = memory.node.weights if memory.node else {}
    sent = sent._replace(weights={**sent.weights, **mixed})
    client = ClientSide(spec, spec.algorithm, scorer).client(sent, work, memory)
    if spec.algorithm.scores_on_rows:
        weights = {**sent.weights, **memory.personal}
        client = client.replace(gradient=functools.partial(_gradient, spec, weights, work))
    own = {**mixed, **memory.personal, **spec.algorithm.scored_params(client)}
    if not spec.finetunes:
        return own
    return _finetuned(spec, scorer, sent._replace(weights={**sent.weights, **own}), work)


def _gradient(spec: RoundSpec, weights: Params, work: JobData, params: Params) -> Params:
    """Of the mean loss over the work's rows and the model's penalty, without dropout."""
    model, rows = spec.model, xp.astype(xp.rows(work.y), xp.float32)

    def add_batch(_: Tensor, batch: Tree, total: Params) -> Params:
        x, y, mask = batch

        def share_of_loss(watched: Params) -> tuple[Tensor, Tree]:
            whole = {**weights, **watched}
            loss = model.score(model.apply(whole, x, work.key, False), y, mask).loss
            if (penalty := model.penalty(whole)) is not None:
                loss = loss + penalty
            return loss * xp.astype(xp.rows(mask), xp.float32) / rows, ()

        return trees.add(total, xp.gradient(share_of_loss, dict(params))[0])

    size = max(spec.batch_size, model.fewest_rows_at_once)
    every = (work.x, work.y, full_mask(work.y))
    return model.fold_batches(add_batch, trees.zeros_like(params), every, size)


def _finetuned(spec: RoundSpec, scorer: Scorer, sent: Broadcast, work: JobData) -> Params:
    """After plain steps of the client's optimizer, on shared and personal weights alike."""
    if spec.finetune_rate is not None:
        sent = sent._replace(lr=xp.asarray(spec.finetune_rate, xp.float32))
    roles = spec.roles
    everything = Roles(
        params=tuple(sorted(roles.params + roles.personal_params + roles.finetuned)),
        statistics=tuple(sorted(roles.statistics + roles.personal_statistics)),
    )
    progress = plainly_trained(dataclasses.replace(spec, roles=everything), scorer, sent, work)
    return {**progress.local.params, **progress.statistics}
