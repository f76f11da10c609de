"""How often a backdoor works on the final model."""

import numpy as np

from fedopt.backend import Params
from fedopt.experiment.evaluation import Evaluator
from fedopt.models.probabilities import probabilities
from fedopt.population.corruption import Poison
from fedopt.records.metrics import Row
from fedopt.rounds.messages import Broadcast, RoundInputs, State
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
            evaluator.scoring.outputs(weights, sliced(x, start, start + batch))
            for start in range(0, len(labels), batch)
        ]
        predicted = probabilities(np.concatenate(outputs), gives_logits).argmax(1)
        is_relabelled = (targets != labels).ravel()
        is_hit = predicted == targets.ravel()
        return int(is_hit[is_relabelled].sum()), int(is_relabelled.sum())

    def own_counts(sent: Broadcast, index: int) -> tuple[int, int]:
        return counts(evaluator.own_weights(sent, inputs, split, index), index)

    if evaluator.personal:
        found = evaluator.scoring.map(own_counts, evaluator.sent(state, inputs), split.chosen)
    else:
        found = evaluator.scoring.map(counts, state.weights, split.chosen)
    hits, rows = np.sum(list(found), 0).tolist()
    return {"test/backdoor_accuracy": hits / rows} if rows else {}
