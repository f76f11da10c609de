"""The `Batch` that an algorithm is given, and what its first gradient leaves behind."""

import contextlib
import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

from fedopt import xp
from fedopt.algorithms.base import Batch, Forward
from fedopt.backend import Params, Tensor, Tree
from fedopt.errors import FlagError
from fedopt.models.base import Regularized, Score
from fedopt.models.features import noting_features
from fedopt.models.turn import Turn
from fedopt.rng import Stream
from fedopt.rounds.round_spec import RoundSpec
from fedopt.rounds.scoring import Scorer

Loss = Callable[[Forward], Tree]


class FirstPass(NamedTuple):
    statistics: Params
    metrics: Tensor
    personal_grads: Params


class BatchPasses:
    """The model's passes over one batch. `weights` are those that the algorithm does not give."""

    def __init__(
        self,
        spec: RoundSpec,
        scorer: Scorer,
        weights: Params,
        personal: Params,
        rows: tuple[Tree, Tensor, Tensor],
        key: Tensor,
        turn: Turn,
    ) -> None:
        """`personal` are those among the weights that the first pass differentiates too."""
        self._model, self._scorer, self._key = spec.model, scorer, key
        self._weights, self._personal = weights, personal
        self._uses_features = spec.algorithm.uses_features
        self._x, self._y, self._mask = rows
        self._rows = xp.sum(self._mask)
        self._scope = xp.control.scope()
        self._turn, self._numbers = turn, itertools.count()
        self.first: FirstPass | None = None

    def batch(self, x: Tree = None, y: Tensor = None) -> Batch:
        """With the batch's own inputs and targets, unless others are given."""
        x, y = self._x if x is None else x, self._y if y is None else y

        return Batch(
            gradient=functools.partial(self._gradient, x, y),
            rows=self._rows,
            x=x,
            y=y,
            mask=self._mask,
            key=xp.random.fold_in(self._key, Stream.BATCH),
            forward=functools.partial(self._evaluated, x, y),
            loss_of=lambda outputs: self._score(outputs, y).loss,
            on=lambda x=x, y=y: self.batch(x, y),
        )

    def _gradient(
        self, x: Tree, y: Tensor, params: Params, loss: Loss | None = None, has_aux: bool = False
    ) -> Tree:
        is_first = self.first is None
        if is_first and xp.control.scope() != self._scope:
            raise FlagError(
                "algorithm",
                "first calls batch.gradient inside a loop or branch. A step's first call gives "
                "its metrics, so make that one before the loop.",
            )

        def objective(watched: Params, others: Params) -> tuple[Tensor, Tree]:
            weights = {**others, **watched}
            with self._noting() as noted:
                outputs, statistics = self._model.forward(weights, x, self._key)
            outputs, added = outputs if isinstance(outputs, Regularized) else (outputs, None)
            score = self._score(outputs, y)
            total, aux = score.loss, ()
            if loss is not None:
                own = loss(Forward(watched, outputs, score.loss, self._features(noted)))
                total, aux = own if has_aux else (own, ())
            for term in (added, self._model.penalty(weights)):
                total = total if term is None else total + term
            noted_first = (statistics, self._scorer.pack(score, self._rows)) if is_first else ()
            return total, (noted_first, aux)

        watched = {**params, **self._personal} if is_first else dict(params)
        number = next(self._numbers)
        grads, (first, aux) = self._turn.gradient(number, objective, watched, self._weights)
        if is_first:
            statistics, metrics = first
            self.first = FirstPass(statistics, metrics, {n: grads.pop(n) for n in self._personal})
        return (grads, aux) if has_aux else grads

    def _evaluated(self, x: Tree, y: Tensor, params: Params) -> Forward:
        with self._noting() as noted:
            outputs = self._model.apply({**self._weights, **params}, x, self._key, False)
        return Forward(params, outputs, self._score(outputs, y).loss, self._features(noted))

    def _score(self, outputs: Tensor, y: Tensor) -> Score:
        return self._model.score(outputs, y, self._mask)

    def _noting(self) -> contextlib.AbstractContextManager[list[Tensor]]:
        return noting_features() if self._uses_features else contextlib.nullcontext([])

    def _features(self, noted: list[Tensor]) -> Tensor:
        if not self._uses_features:
            return None
        if not noted:
            raise FlagError(
                "algorithm",
                "reads the features before the last layer, but the model has no dense layer. "
                "A model of your own can name them with fedopt.models.note_features.",
            )
        examples = xp.rows(self._mask)
        return xp.reshape(xp.astype(noted[0], xp.float32), [examples, -1])
