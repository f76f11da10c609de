"""How often a backdoor works on the final model."""

import numpy as np

from fedopt.backend import Params
from fedopt.experiment.evaluation import Evaluator
from fedopt.models.probabilities import probabilities
from fedopt.population.corruption import Poison
from fedopt.records.metrics import Row
from fedopt.rounds.messages import Broadcast, Controls, State
from fedopt.rounds.rows import sliced


def success(
    evaluator: Evaluator, trigger: Poison, gives_logits: bool, state: State, controls: Controls
) -> Row:
    """Of the test rows whose class the trigger would change, the share for which it does."""
    split, batch = evaluator.test, evaluator.batch_size

    def counts(weights: Params, index: int) -> tuple[int, int]:
        inputs, own = split.examples(index)
        x, hoped = trigger(inputs, own)
        outputs = [
            evaluator.scoring.outputs(weights, sliced(x, start, start + batch))
            for start in range(0, len(own), batch)
        ]
        answers = probabilities(np.concatenate(outputs), gives_logits).argmax(1)
        is_other = (hoped != own).ravel()
        return int((answers == hoped.ravel())[is_other].sum()), int(is_other.sum())

    def own_counts(sent: Broadcast, index: int) -> tuple[int, int]:
        return counts(evaluator.own_weights(sent, controls, split, index), index)

    if evaluator.personal:
        found = evaluator.scoring.map(own_counts, evaluator.sent(state, controls), split.chosen)
    else:
        found = evaluator.scoring.map(counts, state.weights, split.chosen)
    fooled, rows = np.sum(list(found), 0).tolist()
    return {"test/backdoor_accuracy": fooled / rows} if rows else {}
