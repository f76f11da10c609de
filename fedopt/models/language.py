"""Next-token prediction with LSTMs. Id 0 is padding."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from fedopt import xp
from fedopt.backend import Params, Tensor
from fedopt.models import initializers, layers
from fedopt.models.base import Arrays, Model, Score
from fedopt.models.layers import dense
from fedopt.xp.dispatch import for_accelerator
from fedopt.xp.nn import cross_entropy, is_top_class, rows_of


class LanguageModel(Model):
    """An embedding, LSTMs and a head. Outputs are logits [batch, length, vocabulary]."""

    lstm_names: tuple[str, ...]

    @abstractmethod
    def head(self, params: Params, states: Tensor) -> Tensor:
        """The logits for rows of LSTM outputs."""

    def accuracies(self) -> dict[str, tuple[int, ...]]:
        """Each accuracy's name, and the target ids that it skips."""
        return {"accuracy": (0,)}

    def apply(self, params: Params, x: Tensor, key: Tensor, training: bool) -> Tensor:
        # At padding an LSTM repeats its last state. So run it on the real tokens alone, moved to
        # the front, and look each position's state up afterwards: the loop needs no mask, and
        # ends with the longest row.
        seen = xp.cumulative_sum(xp.astype(xp.not_equal(x, 0), xp.int32), 1)
        rows, length = xp.rows(x), x.shape[1]
        order = xp.argsort(xp.astype(xp.equal(x, 0), xp.int32) * length + xp.arange(length), 1)
        tokens = xp.take_along_axis(x, order)
        if not for_accelerator.get():  # A GPU would have to stop and tell the length.
            tokens = tokens[:, : xp.maximum(xp.max(seen), 1)]
        states = rows_of(params["embedding/embeddings"], xp.permute_dims(tokens, [1, 0]))
        for name in self.lstm_names:
            states = layers.lstm(params, name, states)
        states = xp.concat([xp.zeros_like(states[:1]), states])
        from_start = xp.reshape(states, [-1, states.shape[2]])
        positions = xp.reshape(seen * rows + xp.arange(rows)[:, None], [-1])
        logits = self.head(params, rows_of(from_start, positions))
        return xp.reshape(logits, [-1, length, logits.shape[1]])

    def score(self, outputs: Tensor, y: Tensor, mask: Tensor) -> Score:
        logits, targets = xp.reshape(outputs, [-1, outputs.shape[2]]), xp.reshape(y, [-1])
        present = xp.reshape(xp.tile(mask[:, None], [1, y.shape[1]]), [-1])
        hits = is_top_class(logits, targets)

        def counted(skipped: tuple[int, ...]) -> Tensor:
            differs = xp.not_equal(targets[:, None], xp.asarray(skipped, targets.dtype))
            return present * xp.astype(xp.all(differs, 1), xp.float32)

        sums = {"num_tokens": (xp.sum(counted((0,))), None)}
        for name, skipped in self.accuracies().items():
            weights = counted(skipped)
            sums[name] = (xp.sum(hits * weights), xp.sum(weights))
        # The benchmark's loss is a mean over all positions, padding included.
        return Score(cross_entropy(logits, targets, present / xp.sum(present)), sums)


@dataclass(frozen=True)
class CharacterLSTM(LanguageModel):
    """The Shakespeare benchmark's model: an embedding of 8 and two LSTMs of 256."""

    vocabulary: int
    lstm_names = ("lstm_1", "lstm_2")

    def init(self, rng: np.random.Generator) -> Arrays:
        return (
            {"embedding/embeddings": initializers.uniform(rng, (self.vocabulary, 8), 0.05)}
            | layers.init(rng, "lstm_1", initializers.he_normal(rng, (8, 1024)))
            | layers.init(rng, "lstm_2", initializers.he_normal(rng, (256, 1024)))
            | initializers.layer(rng, "output", (256, self.vocabulary))
        )

    def head(self, params: Params, states: Tensor) -> Tensor:
        return dense(params, "output", states)
