"""Fits a run's corruption to its task, and scores a backdoor on the final model."""

import numpy as np

from fedopt.backend import Params
from fedopt.data.clients import FederatedData
from fedopt.errors import FlagError
from fedopt.experiment.evaluation.evaluator import Evaluator
from fedopt.flags.config import Config
from fedopt.models.probabilities import probabilities
from fedopt.population.corruption import Poison, Victim
from fedopt.records.metrics import Row
from fedopt.rounds.loader import ClientLoader
from fedopt.rounds.messages import Broadcast, JobData, RoundInputs, State
from fedopt.rounds.rows import sliced


def success(
    evaluator: Evaluator,
    trigger: Poison,
    gives_logits: bool | None,
    state: State,
    inputs: RoundInputs,
) -> Row:
    """Of the test rows whose class the trigger would change, the share for which it does."""
    split, batch = evaluator.test, evaluator.batch_size

    def counts(weights: Params, index: int) -> tuple[int, int]:
        inputs, labels = split.examples(index)
        x, targets = trigger(inputs, labels)
        outputs = [
            evaluator.of_client(split, index).scoring.outputs(
                weights, sliced(x, start, start + batch)
            )
            for start in range(0, len(labels), batch)
        ]
        predicted = probabilities(np.concatenate(outputs), gives_logits).argmax(1)
        is_relabelled = (targets != labels).ravel()
        is_hit = predicted == targets.ravel()
        return int(is_hit[is_relabelled].sum()), int(is_relabelled.sum())

    def own_counts(sent: Broadcast, index: int) -> tuple[int, int]:
        return counts(
            evaluator.of_client(split, index).own_weights(sent, inputs, split, index), index
        )

    if evaluator.personal:
        found = evaluator.scoring.map(own_counts, evaluator.sent(state, inputs), split.chosen)
    else:
        found = evaluator.scoring.map(counts, state.weights, split.chosen)
    hits, rows = np.sum(list(found), 0).tolist()
    return {"test/backdoor_accuracy": hits / rows} if rows else {}


def _victim(data: FederatedData, loader: ClientLoader, sample: JobData) -> Victim:
    stored = loader.clients[int(sample.client)].get("x")
    # A table of 64 columns is no image of 8 by 8.
    shape = stored.shape[1:] if isinstance(stored, np.ndarray) and not data.input_names else None
    return Victim(sample.x, loader.classes, shape)


def poison(
    config: Config, data: FederatedData, loader: ClientLoader, sample: JobData
) -> Poison | None:
    """What corrupted clients do to their rows, if anything."""
    if config.attack is None:
        return None
    clients = config.training.clients_per_round
    attackers = max(round(clients * config.behaviour.corrupted_fraction), 1)
    if objection := config.attack.objection(clients, attackers):
        raise FlagError(
            "corruption", f"is {config.resolved.selected['corruption']}, which {objection}"
        )
    return config.attack.poison(_victim(data, loader, sample))


def trigger(
    config: Config, data: FederatedData, loader: ClientLoader, sample: JobData
) -> Poison | None:
    return None if config.attack is None else config.attack.trigger(_victim(data, loader, sample))
